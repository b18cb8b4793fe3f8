"""Naming the cause of a hang: each class is tried in turn, and the first that fits is it."""

import math
from collections.abc import Callable, Iterator

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.report.model import Finding, Skip
from ringdoctor.rules.hang import forming, gpu, links, mismatch, presence, waiting
from ringdoctor.rules.hang.case import Case
from ringdoctor.rules.messages import read_texts

# From the causes that can be seen directly to those that are inferred from who waits.
_CLASSES: tuple[Callable[[Case], Finding | None], ...] = (
    presence.stopped,
    forming.disagreement,
    forming.never_formed,
    links.lost_connection,
    presence.died,
    links.lost_worker,
    links.silent_link,
    gpu.fence_deadlock,
    gpu.cuda_event,
    waiting.swallowed_exception,
    waiting.straggler,
    mismatch.closed_cycle,
    waiting.undecided,
)
# In the log of a ring that has formed, these are from an earlier run or were survived.
_OF_START_UP = (
    "rank-startup-failed",
    "ring-bind-failed",
    "ring-connect-refused",
    "ring-connect-timeout",
    "ring-no-route",
    "ring-init-stuck",
    "hostfile-invalid",
    "hostfile-disagreement",
    "world-size-one",
)


def hung_jobs(facts: Facts) -> Iterator[Finding | Skip]:
    if facts.examination is None:
        return
    yield from forming.lone_ranks(facts)
    for job in facts.jobs:
        if job.live and not job.moved:
            case = Case(job, facts, facts.examination.stall_seconds)
            found = classify(case)
            if found:
                yield found
            yield from read_texts(case.texts, ignoring=() if job.is_joining else _OF_START_UP)
            if not (found and found.severity == "error"):
                yield from _limits(job)


def classify(case: Case) -> Finding | None:
    return next(filter(None, (fits(case) for fits in _CLASSES)), None)


def is_beyond_hope(job: Job, facts: Facts) -> bool:
    """Whether it has a fault that is an error however short the stall."""
    found = None if job.moved or not job.live else classify(Case(job, facts, math.inf))
    return found is not None and found.severity == "error"


def _limits(job: Job) -> Iterator[Skip]:
    for rank in job.doing(Activity.UNKNOWN):
        yield Skip("ranks", rank.host, f"the threads of {rank.label} could not be read", vital=True)
    if job.quiet_s is None and job.size > 1 and not job.is_joining:
        if job.backend in ("jaccl", "nccl"):
            reason = (
                f"{job.backend.upper()} traffic passes no TCP counter and no log grew, so whether "
                "the job moves cannot be judged: pass --log with a log that shows its progress"
            )
        else:
            reason = "the ring's sockets or their byte counters could not be read"
        yield Skip("progress", "", reason, vital=True)
