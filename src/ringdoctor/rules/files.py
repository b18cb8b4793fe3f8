"""Files that were given with no live job to set them against."""

from collections.abc import Iterator

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.identity import is_exo
from ringdoctor.facts.processes import may_be_rank
from ringdoctor.report.model import Finding, Skip
from ringdoctor.rules.common import finding, quote
from ringdoctor.rules.dumps import read_dumps
from ringdoctor.rules.messages import read_texts
from ringdoctor.text import listing


def given_files(facts: Facts) -> Iterator[Finding | Skip]:
    found = [*read_texts(facts.files), *read_dumps(facts.files)]
    yield from found
    unknown = [
        text.name
        for text in facts.files
        if not (text.log.hits or text.log.exits or text.crash or any(d.is_mlx for d in text.dumps))
    ]
    if unknown:
        reason = f"nothing in {listing(unknown)} is a known sign of failure, which proves no health"
        yield Skip("files", "", reason, vital=not found and facts.cluster is None)
    for text in facts.files:
        if any(placed.fast_synch for placed in text.log.placements):
            evidence = [quote(text.host, text.name, "Fast synch flag: 1")]
            yield finding(
                "fast-synch-enabled", "exo ran with fast synch", "info", evidence=evidence
            )
    if facts.files and not found and not facts.hostfiles and not unknown:
        yield Skip("files", "", "no failure of MLX is recorded in these files", vital=True)


def unreadable_targets(facts: Facts) -> Iterator[Skip]:
    for node in facts.reached if facts.examination else ():
        if node.host not in facts.processes:
            yield Skip("ranks", node.host, f"the processes of {node.host} are unknown", vital=True)
    for host, pids in facts.examination.pids.items() if facts.examination else ():
        listed = {process.pid: process for process in facts.processes.get(host, ())}
        for pid in pids if host in facts.processes else ():
            if pid not in listed:
                yield Skip("ranks", host, f"pid {pid} is gone", vital=not facts.jobs)
            elif not may_be_rank(listed[pid]) and not is_exo(listed[pid]):
                reason = f"pid {pid} is not an MLX process: it has not loaded libmlx"
                yield Skip("ranks", host, reason, vital=not facts.jobs)
