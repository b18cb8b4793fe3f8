"""Naming the cause of a hang: each class is tried in turn, and the first that fits is it."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.report.model import Finding, Skip
from ringdoctor.rules.hang import forming, gpu, links, mismatch, presence, waiting
from ringdoctor.rules.hang.case import Case
from ringdoctor.rules.isolation import bug_skip
from ringdoctor.rules.messages import OF_START_UP, read_texts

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


def hung_jobs(facts: Facts) -> Iterator[Finding | Skip]:
    if facts.examination is None:
        return
    yield from forming.lone_ranks(facts)
    for job in facts.jobs:
        if job.live and not job.moved:
            case = Case(job, facts, facts.examination.stall_seconds)
            found = classify(case)
            yield from case.bugs
            if found:
                yield found
            for said in read_texts(case.texts, ignoring=() if job.is_joining else OF_START_UP):
                # With every rank there and none waiting, a fatal line is of an earlier run.
                unharmed = not found and job.is_whole and job.quiet_s is not None
                old = unharmed and said.id != "swallowed-exception"
                yield replace(said, severity="warning", confidence="possible") if old else said
            if not (found and found.severity == "error"):
                yield from _limits(job)


def classify(case: Case) -> Finding | None:
    for fits in _CLASSES:
        try:
            found = fits(case)
        except Exception as error:
            case.bugs.append(bug_skip(f"the rule {fits.__name__}", error))
            continue
        if found:
            # Each class assumes that those before it were ruled out.
            return replace(found, confidence="possible") if case.bugs else found
    return None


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
            reason = "no ring connection exists yet, or its byte counters could not be read"
        yield Skip("progress", "", reason, vital=True)
