"""Ranks that `check` or `stress` finds already there."""

from collections.abc import Iterator

from ringdoctor.checks import check
from ringdoctor.evidence import JOB_STARTED
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.hang.case import subject_and_verb
from ringdoctor.knowledge.setup import STALE_RANKS
from ringdoctor.report.model import Finding
from ringdoctor.sources.processes import PROCESSES
from ringdoctor.sources.run import VITAL_SKIPS
from ringdoctor.sources.threads import READING, SOCKET_COUNTERS

# Longer than any model takes to load.
_STALE_AFTER_S = 600


@check("ranks", needs=[PROCESSES], uses=[*READING, SOCKET_COUNTERS])
def stale_ranks(facts: Facts) -> Iterator[Finding]:
    # A job that was listed in mid-start looks like one that has lost a rank.
    if facts.captures.run.get(VITAL_SKIPS, JOB_STARTED):
        return
    for job in facts.jobs:
        why = _why_stale(job)
        if why and not job.is_probe:
            ranks = job.live
            yield finding(
                STALE_RANKS,
                f"{subject_and_verb(ranks, 'is', 'are')} still running, from an earlier job {why}",
                "warning",
                "likely",
                hosts=(rank.host for rank in ranks),
                ranks=(rank.number for rank in ranks),
                evidence=(
                    quote(r.host, "processes", f"pid {r.process.pid}: {r.process.command}")
                    for r in ranks
                ),
                fix="\n".join(
                    [
                        "`ringdoctor diagnose` tells what became of it. If it is not wanted:",
                        *(on_host(r.host, "kill", str(r.process.pid)) for r in ranks[:4]),
                    ]
                ),
            )


def _why_stale(job: Job) -> str:
    if job.moved or not job.live:
        return ""
    if job.doing(Activity.STOPPED):
        return "that is stopped"
    if job.is_joining:
        # A rank that was started by hand, with nohup, may be meant to wait.
        return "that never started" if job.stall_s > _STALE_AFTER_S else ""
    if job.gone:
        return "that has lost a rank"
    if job.is_stalled and job.stall_s > _STALE_AFTER_S:
        return "that hangs"
    orphaned = all(rank.process.parent == 1 and not rank.sockets for rank in job.live)
    return "whose launcher is gone" if orphaned else ""
