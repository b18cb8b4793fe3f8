"""Naming the cause of a hang: each class is tried in turn, and the first that fits is it."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.ranks import Activity
from ringdoctor.hang import forming, gpu, links, mismatch, presence, waiting, workers
from ringdoctor.hang.case import Case
from ringdoctor.hang.logs import OF_START_UP, read_texts
from ringdoctor.isolation import bug_skip
from ringdoctor.knowledge.ring import SWALLOWED_EXCEPTION
from ringdoctor.report.model import Finding, Skip

_Class = Callable[[Case], Finding | None]

# From the causes that can be seen directly to those that are inferred from who waits.
_CLASSES: tuple[_Class, ...] = (
    presence.stopped,
    forming.disagreement,
    forming.never_formed,
    links.lost_connection,
    presence.died,
    workers.lost_worker,
    links.silent_link,
    gpu.fence_deadlock,
    gpu.cuda_event,
    waiting.swallowed_exception,
    waiting.straggler,
    mismatch.closed_cycle,
    waiting.undecided,
)
# The other ranks' progress hides neither of these.
_DESPITE_PROGRESS: tuple[_Class, ...] = (presence.stopped, presence.died)


def classify(case: Case) -> Finding | None:
    return next((found for found in _tried(case) if isinstance(found, Finding)), None)


def _tried(case: Case) -> Iterator[Finding | Skip]:
    """The first class that fits, after a skip for each that raised."""
    sure = True
    for fits in _DESPITE_PROGRESS if case.job.moved else _CLASSES:
        try:
            found = fits(case)
        except Exception as error:
            sure = False
            yield bug_skip(f"the rule {fits.__name__}", error)
            continue
        if found:
            # Each class assumes that those before it were ruled out.
            yield found if sure else replace(found, confidence="possible")
            return


def diagnose_jobs(facts: Facts) -> Iterator[Finding | Skip]:
    if facts.settings is None:
        return
    yield from forming.lone_ranks(facts)
    for job in facts.jobs:
        if job.live:
            yield from _diagnose(Case(job, facts, facts.settings.stall_seconds))


def _diagnose(case: Case) -> Iterator[Finding | Skip]:
    job, outcomes = case.job, list(_tried(case))
    yield from outcomes
    found = [one for one in outcomes if isinstance(one, Finding)]
    if job.doing(Activity.STOPPED):
        # Resuming it would not bring a dead rank back.
        yield from filter(None, [presence.died(case)])
    # Moving counters outweigh a log. A growing log does not: it may be growing by errors.
    if job.moved and job.backend.has_socket_ring and not found:
        return
    # With every rank there and none waiting, a fatal line may be of an earlier run.
    unharmed = not found and job.is_whole and (job.moved or job.quiet_s is not None)
    for said in read_texts(case.texts, ignoring=() if job.is_joining else OF_START_UP):
        old = unharmed and said.id != SWALLOWED_EXCEPTION.id
        yield replace(said, severity="warning", confidence="possible") if old else said
