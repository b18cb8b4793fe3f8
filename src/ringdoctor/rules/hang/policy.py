"""What the evidence so far permits: to stop watching, to pause a rank, to put work on its GPU."""

import math

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import STALL_PROOF_S, Job
from ringdoctor.facts.ranks import Activity
from ringdoctor.rules.hang import classify
from ringdoctor.rules.hang.case import Case

# Where a stall's age is known, we wait this long at most for it to reach --stall-seconds.
_PATIENCE_S = 7.0
# macOS gives no age, so there the stall has to be watched, for this long at most.
_MAC_PATIENCE_S = 60.0
_WATCHDOG_S = 5.0


def has_failed(job: Job, facts: Facts, stall_seconds: float) -> bool:
    found = None if job.moved or not job.live else classify(Case(job, facts, stall_seconds))
    return found is not None and found.severity == "error"


def is_beyond_hope(job: Job, facts: Facts) -> bool:
    """Whether it has a fault that is an error however short the stall."""
    return has_failed(job, facts, math.inf)


def is_clear(job: Job, facts: Facts, watched_s: float, stall_seconds: float) -> bool:
    """Whether more readings would not change the verdict, or not soon."""
    if job.known_stall_s or not job.live or is_beyond_hope(job, facts):
        return True
    if job.moved:
        # A job that has just begun to hang still drains its buffers.
        lasting = job.backend != "ring" or all(rank.times_moved > 1 for rank in job.live)
        # The part of a ring that has formed starts to send while the rest is still joining.
        if job.is_joining:
            return watched_s >= 6 * STALL_PROOF_S
        return lasting or watched_s >= 2 * STALL_PROOF_S
    # With no counter to give its age, a state must be seen to last.
    ageless = job.quiet_s is None or job.is_joining or job.gone
    if ageless and watched_s < STALL_PROOF_S + 0.1:
        return False
    if job.quiet_s is None and not job.is_joining:
        return True
    if not job.is_joining and (job.quiet_s or 0) < STALL_PROOF_S and watched_s < 4 * STALL_PROOF_S:
        return False
    on_mac = facts.has_a_mac(job)
    # On a Mac a fence spin looks like computing until it is sampled.
    suspects = (Activity.WAITING, Activity.COMPUTING) if on_mac else (Activity.WAITING,)
    remaining_s = max(stall_seconds, STALL_PROOF_S) - job.stall_s
    too_far = remaining_s + watched_s > (_MAC_PATIENCE_S if on_mac else _PATIENCE_S)
    return not (job.is_stalled or job.doing(*suspects)) or remaining_s <= 0 or too_far


def may_pause(job: Job, facts: Facts, stall_seconds: float) -> bool:
    """Only a proven stall may be paused, and not one that a pause could push past a watchdog."""
    if is_beyond_hope(job, facts) or job.known_stall_s:
        return True
    if not job.is_stalled:
        return False
    all_linux = job.is_whole and not facts.has_a_mac(job)
    if computing := job.doing(Activity.COMPUTING):
        # It may be working for real, or napping in a CUDA event wait. Only its stack tells.
        dated = any(rank.unread_bytes for rank in computing) or job.seen_s > _WATCHDOG_S
        return dated and job.stall_s >= max(stall_seconds, _WATCHDOG_S)
    return all_linux or job.stall_s > _WATCHDOG_S
