"""Jobs started at seeded moments during `check`, and the table of what became of them."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from tests.lab.cluster import Lab
from tests.lab.collisions import Collider, Outcome, draw

_COLUMNS: dict[str, Callable[[Outcome], bool]] = {
    "Trials": lambda outcome: True,
    "Job seen": lambda outcome: outcome.reported,
    "Job broken": lambda outcome: not outcome.job_ran,
    "Broken and not seen": lambda outcome: not (outcome.job_ran or outcome.reported),
    "Cluster blamed": lambda outcome: outcome.blamed_the_cluster,
    "Tick beside a broken job": lambda outcome: outcome.tick_beside_a_broken_job,
}
_ROWS: dict[str, Callable[[Outcome], bool]] = {
    "open": lambda outcome: not outcome.trial.spare_firewalled,
    "firewalled": lambda outcome: outcome.trial.spare_firewalled,
}


def table(seeds: Iterable[int], program: Path) -> str:
    outcomes = []
    with Lab(3) as lab:
        collider = Collider(lab, program)
        for seed in seeds:
            outcome = collider.run(draw(seed))
            outcomes.append(outcome)
            print(outcome, file=sys.stderr, flush=True)
    rows = [["Spare network", *_COLUMNS], ["---"] * (len(_COLUMNS) + 1)]
    for name, belongs in _ROWS.items():
        some = list(filter(belongs, outcomes))
        rows.append([name, *(str(sum(map(holds, some))) for holds in _COLUMNS.values())])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
