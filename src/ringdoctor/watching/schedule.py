"""When to poll next: early where a verdict is near, and otherwise at the usual interval."""

from collections.abc import Sequence

from ringdoctor.facts.jobs import BLOCKED, STALL_PROOF_S, Job

_SOON_S = 0.3
# Ranks that die before they were seen connected leave nothing to tell who went first.
_START_UP_S = 15.0


class Schedule:
    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._losses: set[str] = set()
        self._has_moved = False

    def pause_s(self, jobs: Sequence[Job], command_age_s: float | None) -> float:
        """`jobs` are the live ones at the last poll. The age is None without a command."""
        self._has_moved = self._has_moved or any(job.moved for job in jobs)
        starting = not self._has_moved and command_age_s is not None and command_age_s < _START_UP_S
        before, self._losses = self._losses, {label for job in jobs for label in _losses(job)}
        # The last interval began before the loss, so it shows the others still at work.
        if starting or self._losses - before:
            return min(self._interval_s, _SOON_S * (2 if starting else 1))
        return min([self._interval_s, *filter(None, map(_until_proof_s, jobs))])


def _losses(job: Job) -> list[str]:
    cut = [] if job.is_joining else [rank.label for rank in job.live if rank.lost_sides]
    return [*cut, *(absent.label for absent in job.gone)]


def waited_s(job: Job) -> float | None:
    """The age of the wait that the last poll saw, if that is known. Only Linux dates a socket."""
    if not job.doing(*BLOCKED):
        return None
    if not job.backend.has_socket_ring:
        return job.stall_s if job.gone else None
    ages_s = [end.socket.since_received_s for rank in job.live for end in rank.ends]
    return None if None in ages_s else min((age_s or 0.0 for age_s in ages_s), default=None)


def _until_proof_s(job: Job) -> float | None:
    """When that wait would count as a stall."""
    age_s = waited_s(job)
    if age_s is None or age_s >= STALL_PROOF_S:
        return None
    return max(STALL_PROOF_S - age_s + 0.05, _SOON_S)
