"""What the evidence so far permits: to stop watching, to pause a rank, to put work on its GPU."""

import math

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import BLOCKED, STALL_PROOF_S, Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.facts.traffic import BACKLOG_BYTES
from ringdoctor.hang.case import Case
from ringdoctor.hang.classes import classify
from ringdoctor.hang.waiting import OUTSIDE, STRAGGLER
from ringdoctor.hang.workers import may_lack_worker
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH, RANK_DIED
from ringdoctor.sources.processes import NATIVE_STACKS

# Where a stall's age is known, we wait this long at most for it to reach --stall-seconds.
_PATIENCE_S = 7.0
# Only a ring on Linux gives one. Any other stall has to be watched, for this long at most.
_UNDATED_PATIENCE_S = 60.0
_WATCHDOG_S = 5.0
_START_UP_S = 12.0


def has_failed(job: Job, facts: Facts, stall_seconds: float) -> bool:
    found = None if job.moved or not job.live else classify(Case(job, facts, stall_seconds))
    return found is not None and found.severity == "error"


def is_beyond_hope(job: Job, facts: Facts) -> bool:
    """Whether it has a fault that is an error however short the stall."""
    return has_failed(job, facts, math.inf)


def is_clear(job: Job, facts: Facts, watched_s: float, stall_seconds: float) -> bool:
    """Whether more readings would not change the verdict, or not soon."""
    if job.known_stall_s or not job.live:
        return True
    if is_beyond_hope(job, facts):
        # A rank that stays outside the collective may be a second fault, or the first.
        return not job.doing(*OUTSIDE) or job.is_stalled or watched_s > 1.5 * STALL_PROOF_S
    if wants_stacks(job, facts):
        return watched_s >= STALL_PROOF_S
    if job.may_be_starting and not (job.is_joining or job.is_stalled):
        return watched_s >= _START_UP_S
    if job.moved:
        return _keeps_moving(job, watched_s)
    # With no counter to give its age, a state must be seen to last.
    ageless = job.quiet_s is None or job.is_joining or job.gone
    if ageless and watched_s < STALL_PROOF_S + 0.1:
        return False
    if not job.is_joining:
        if job.quiet_s is None:
            return True
        proof_s = job.proof_s if job.doing(*BLOCKED) else STALL_PROOF_S
        if job.quiet_s < proof_s and watched_s < 2 * (proof_s + STALL_PROOF_S):
            # On a Mac, an idle server's ranks seldom show a step at the same reading.
            return job.is_coarse and all(r.times_moved > 1 for r in job.doing(*BLOCKED) or job.live)
    return _is_no_use_waiting(job, facts, watched_s, stall_seconds)


def wants_stacks(job: Job, facts: Facts) -> bool:
    """Whether only `sample` can tell which thread evaluates, and it has not been tried."""
    tried = any(
        facts.nodes[r.host].captures.get(NATIVE_STACKS, str(r.process.pid)) for r in job.live
    )
    return job.is_coarse and facts.has_metal(job) and not (tried or job.moves_on_main_threads)


def stacks_would_settle(job: Job, facts: Facts) -> bool:
    """Whether nothing could end its stall, if the threads that seem to poll really do."""
    # macOS's `sample` needs no leave to pause.
    on_macs = all(platform.has_metal for platform in facts.platforms_of(job))
    may_sample = job.is_stalled and (on_macs or may_pause(job, facts, math.inf))
    found = classify(Case(job, facts, math.inf)) if may_sample else None
    if found is None or (found.severity, found.confidence) != ("warning", "possible"):
        return False
    # Off the ring, a long step on every rank's CPU passes for a mismatch, and is too common.
    is_cycle = found.id == COLLECTIVE_MISMATCH.id and job.backend.has_socket_ring
    return is_cycle or found.id == RANK_DIED.id


def plain_victims(job: Job, facts: Facts, stall_seconds: float) -> list[Rank]:
    """The ranks that /proc shows to wait for a proven straggler. Their stacks add nothing."""
    found = classify(Case(job, facts, stall_seconds)) if job.live and job.is_whole else None
    if found is None or (found.id, found.severity) != (STRAGGLER.id, "error"):
        return []
    waiting = (rank for rank in job.doing(Activity.WAITING) if rank.surely_waits)
    return [rank for rank in waiting if not (rank.also_computes or may_lack_worker(rank))]


def _keeps_moving(job: Job, watched_s: float) -> bool:
    # The part of a ring that has formed starts to send while the rest is still joining.
    if job.is_joining:
        return watched_s >= _START_UP_S
    if job.out_of_step:
        return watched_s >= _PATIENCE_S
    # A job that has just begun to hang still drains its buffers, and may log why.
    take_part = (rank.times_moved > 1 and not rank.leaves_data_unread for rank in job.live)
    lasting = not job.backend.has_socket_ring or all(take_part)
    return (lasting and job.is_running and not _has_backlog(job)) or watched_s >= 2 * STALL_PROOF_S


def _has_backlog(job: Job) -> bool:
    """Large messages keep every rank busy for seconds after a fault has struck."""
    if not job.backend.has_socket_ring:
        return False
    sockets = (e.socket for rank in job.live for r in rank.readings for e in rank.ends_at(r))
    return any(socket.send_queue + socket.recv_queue >= BACKLOG_BYTES for socket in sockets)


def _is_no_use_waiting(job: Job, facts: Facts, watched_s: float, stall_seconds: float) -> bool:
    """Whether no stall could reach --stall-seconds within our patience, or one already has."""
    # Under Metal a fence spin looks like computing until it is sampled.
    suspects = [Activity.WAITING, *([Activity.COMPUTING] if facts.has_metal(job) else [])]
    dated = job.backend.has_socket_ring and all(p.dates_sockets for p in facts.platforms_of(job))
    stall_s = job.stall_s
    if job.is_joining and stall_s >= stall_seconds and not has_failed(job, facts, stall_seconds):
        # A rank is late, and the job's age does not tell how long the others have waited for it.
        stall_s, dated = job.seen_s, False
    remaining_s = max(stall_seconds, STALL_PROOF_S) - stall_s
    too_far = remaining_s + watched_s > (_PATIENCE_S if dated else _UNDATED_PATIENCE_S)
    return not (job.is_stalled or job.doing(*suspects)) or remaining_s <= 0 or too_far


def may_pause(job: Job, facts: Facts, stall_seconds: float) -> bool:
    """Only a proven stall may be paused, and not one that a pause could push past a watchdog."""
    if is_beyond_hope(job, facts) or job.known_stall_s:
        return True
    if not job.is_stalled:
        return False
    in_view = job.is_whole or (bool(job.gone) and job.gone == job.absent)
    no_watchdog = in_view and not facts.has_metal(job)
    if computing := job.doing(Activity.COMPUTING):
        # It may be working for real, or napping in a CUDA event wait. Only its stack tells.
        dated = any(rank.unread_bytes for rank in computing) or job.seen_s > _WATCHDOG_S
        return dated and job.stall_s >= max(stall_seconds, _WATCHDOG_S)
    return no_watchdog or job.stall_s > _WATCHDOG_S
