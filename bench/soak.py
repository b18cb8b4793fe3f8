"""`diagnose` and `watch` against stalled, healthy jobs, with accidents: is any rank harmed?"""

import sys
from itertools import count, product

from tests.lab import soak
from tests.lab.cluster import Lab

_RUNS_PER_JOB = 10


def table(first_seed: int, runs: int) -> str:
    cases = list(product(soak.SAMPLERS, soak.STALLS))
    seeds = count(first_seed)
    lines = [
        "| Sampler | Ranks | Runs | Struck in mid-attach | With stacks | Harmed | Jobs right |",
        "|---|---|---|---|---|---|---|",
    ]
    for position, (sampler, stall) in enumerate(cases):
        left, outcomes = len(range(position, runs, len(cases))), []
        with Lab(3, samplers=sampler) as lab:
            while left:
                outcomes.append(soak.soak(lab, stall, next(seeds), min(left, _RUNS_PER_JOB)))
                left -= outcomes[-1].runs
                print(sampler, stall, outcomes[-1], file=sys.stderr, flush=True)
                lab.reset()
        totals = [
            sum(outcome.runs for outcome in outcomes),
            sum(outcome.in_mid_attach for outcome in outcomes),
            sum(outcome.with_stacks for outcome in outcomes),
            sum(bool(outcome.harm) for outcome in outcomes),
            f"{sum(outcome.finished_rightly for outcome in outcomes)} of {len(outcomes)}",
        ]
        lines.append(f"| {' | '.join(map(str, [sampler, stall, *totals]))} |")
    return "\n".join(lines)
