"""Whether what the polls show is worth a full examination."""

import time
from collections.abc import Callable, Sequence

from ringdoctor.analysis.health import UNCLEAR
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import BLOCKED, Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.hang.case import Case, RankRef
from ringdoctor.hang.classes import classify
from ringdoctor.hang.mismatch import stuck_s
from ringdoctor.hang.policy import stacks_would_settle
from ringdoctor.hang.presence import RANK_STOPPED
from ringdoctor.remote.node import clock_s
from ringdoctor.watching.schedule import waited_s
from ringdoctor.watching.wrapped import Wrapped

# What polls cannot see is looked for this many times less often than a stall is waited for.
_RECHECK_FACTOR = 10


class Suspicion:
    def __init__(
        self, stall_seconds: float, wrapped: Wrapped | None, tell: Callable[[str], None]
    ) -> None:
        # When no rank was last seen to wait.
        self.calm_s: float | None = None
        self._stall_seconds = stall_seconds
        self._wrapped = wrapped
        self._tell = tell
        # When the jobs were last known to be well, and whether stacks have shown ranks to wait
        # that polls take for idle.
        self._sure_s = clock_s()
        self._waits_unseen = False
        self._unclear = False
        self._next_early_look_s = 0.0
        # When each rank that is stopped or gone was first seen so, by its label.
        self._lost_since: dict[str, float] = {}

    def note_poll(self, jobs: Sequence[Job], facts: Facts) -> None:
        """What one poll cannot tell is how long things have been as they are."""
        now_s = clock_s()
        if not any(_hides_waits(job, facts) for job in jobs):
            self._sure_s, self._waits_unseen = now_s, False
        if all(_is_calm(job, facts) for job in jobs) and not self._waits_unseen:
            # A job that has moved since the last poll may have begun to wait before this one.
            ages_s = (waited_s(job) or 0.0 for job in jobs if job.moved)
            self.calm_s = max(now_s - max(ages_s, default=0.0), self.calm_s or 0.0)
        lost = [r.label for job in jobs for r in job.doing(Activity.STOPPED)]
        lost += [absent.label for job in jobs for absent in job.gone]
        unclear = any(job.unclear_s >= self._stall_seconds for job in jobs)
        if unclear and not self._unclear:
            self._tell(UNCLEAR)
        self._unclear = unclear
        self._lost_since = {label: self._lost_since.get(label, now_s) for label in lost}

    def is_suspicious(self, job: Job, facts: Facts) -> bool:
        stall_seconds = self._stall_seconds
        if self._has_logged_its_failure(job):
            return True
        if _hides_waits(job, facts):
            unsure_s = clock_s() - self._sure_s
            if unsure_s >= stall_seconds * (_RECHECK_FACTOR if job.moved else 1):
                return True
        if job.moved:
            if any(stuck_s(rank) >= stall_seconds for rank in job.out_of_step):
                return True
            # Another rank's progress, or a log that grows, does not bring these back.
            refs: list[RankRef] = [*job.gone, *job.doing(Activity.STOPPED)]
            return any(clock_s() - self._lost_since[ref.label] >= stall_seconds for ref in refs)
        found = classify(Case(job, facts, stall_seconds))
        if found and found.severity == "error":
            # A rank that is stopped for a moment, as by a profiler, is no alarm yet.
            return found.id != RANK_STOPPED.id or (job.quiet_s or stall_seconds) >= stall_seconds
        # Counters cannot tell a fence spin from computing, or a lost worker from an idle rank.
        unexplained = found is not None or len(job.doing(Activity.IDLE)) < len(job.live)
        lost = any(rank.lost_sides for rank in job.live)
        return (unexplained or lost) and (job.quiet_s or 0) >= stall_seconds

    def _has_logged_its_failure(self, job: Job) -> bool:
        """A rank that has lost its peer, or its generation thread, may then wait for nobody."""
        if not (self._wrapped and (job.gone or job.is_stalled)):
            return False
        log = self._wrapped.parsed_log()
        return log.has_echo or bool(job.gone and log.thread_death)

    def looks_early(self, jobs: Sequence[Job], facts: Facts) -> bool:
        """Seldom, since the job may be healthy and a sampler costs it a pause."""
        now_s = time.monotonic()
        if now_s < self._next_early_look_s or not any(stacks_would_settle(j, facts) for j in jobs):
            return False
        self._next_early_look_s = now_s + _RECHECK_FACTOR * self._stall_seconds
        return True

    def note_examination(self, examined: Facts) -> None:
        self._waits_unseen = any(job.doing(*BLOCKED) and not job.moved for job in examined.jobs)
        if not self._waits_unseen:
            rest_s = (_RECHECK_FACTOR - 1) * self._stall_seconds
            self._sure_s = clock_s() + rest_s


def _hides_waits(job: Job, facts: Facts) -> bool:
    """Whether polls alone could take its hang for health.

    A rank that waits for its GPU uses no CPU, and on a Mac a busy loader passes for progress.
    """
    if job.size == 1 or not (facts.has_metal(job) or job.backend.waits_on_gpu):
        return False
    if job.moved:
        return job.is_coarse and not job.moves_on_main_threads
    return job.is_coarse or len(job.doing(Activity.IDLE)) == len(job.live)


def _is_calm(job: Job, facts: Facts) -> bool:
    """Whether no rank waits. On a Mac, one that seems to compute may be in a fence."""
    on_metal = facts.has_metal(job)
    calm = job.doing(Activity.IDLE) if on_metal else job.doing(Activity.IDLE, Activity.COMPUTING)
    return job.moved or (len(calm) == len(job.live) and not job.is_joining)
