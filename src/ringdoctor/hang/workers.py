"""Socket workers that have ended, which leaves their rank waiting forever."""

from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.hang.case import Case, socket_quotes, subject_and_verb
from ringdoctor.knowledge.ring import RING_ABANDONED_PROMISES, RING_EFAULT, RING_OVERSIZE_TRANSFER
from ringdoctor.report.model import Finding

MEMORY_ERRORS = (RING_EFAULT, RING_OVERSIZE_TRANSFER)
_SUSPECTED_EFAULT = (
    ". Its sockets are still open, which suggests a fault on its side, such as EFAULT"
)


def lost_worker(case: Case) -> Finding | None:
    job = case.job
    if not job.backend.has_socket_ring or job.gone:
        return None
    if ranks := [rank for rank in job.live if _logged_a_bad_buffer(case, rank)]:
        own_log = any(text.log.tells_of(*MEMORY_ERRORS) for text in case.texts_by(ranks[0]))
        return _verdict(case, ranks, proven=own_log or all(map(lacks_worker, ranks)))
    if ranks := [rank for rank in job.doing(Activity.ABANDONED) if job.is_stalled or rank.dump]:
        return _verdict(case, ranks, proven=all(rank.dump for rank in ranks))
    # From MLX 0.32.1 it raises instead of waiting, and a server outlives that.
    outside = job.doing(Activity.IDLE, Activity.COMPUTING)
    if ranks := [rank for rank in outside if job.is_stalled and lacks_worker(rank)]:
        return _verdict(case, ranks, proven=False)
    unsampled = [rank for rank in outside if rank.unread_bytes and not rank.is_sampled]
    if job.is_stalled and len(unsampled) == 1 and _outlived_a_bad_buffer(case, unsampled[0]):
        return _verdict(case, unsampled, proven=False)
    return None


def _outlived_a_bad_buffer(case: Case, rank: Rank) -> bool:
    logs = (text.log for text in case.texts if text.rank in (None, rank.number))
    return any(log.tells_of(*MEMORY_ERRORS) and log.threads_died_of_echoes for log in logs)


def lacks_worker(rank: Rank) -> bool:
    uneven = rank.dump is not None and rank.is_sampled and rank.dump.workers % 2 == 1
    return rank.activity is Activity.ABANDONED or uneven


def _logged_a_bad_buffer(case: Case, rank: Rank) -> bool:
    """A log may go back to an earlier run, so the rank must also look the part."""
    if not may_lack_worker(rank):
        return False
    if any(text.log.tells_of(*MEMORY_ERRORS) for text in case.texts_by(rank)):
        return True
    # A log that all ranks share does not say who wrote a line.
    alone = case.job.is_stalled and sum(map(may_lack_worker, case.job.live)) == 1
    return alone and case.logged(rank, *MEMORY_ERRORS) is not None


def may_lack_worker(rank: Rank) -> bool:
    """Whether it is in a collective, as far as can be seen, and yet leaves data unread."""
    if rank.is_sampled or rank.activity is Activity.ABANDONED:
        return lacks_worker(rank)
    asleep_in_eval = rank.activity is Activity.IDLE and rank.awaited_futures is None
    waits = rank.activity is Activity.WAITING or (asleep_in_eval and not rank.sleeps_on_a_timer)
    return waits and rank.leaves_data_unread


def _verdict(case: Case, ranks: list[Rank], *, proven: bool) -> Finding:
    kind = case.logged(ranks[0], *MEMORY_ERRORS)
    summary = f"{subject_and_verb(ranks, 'has', 'have')} lost a socket worker and cannot go on"
    return case.verdict(
        kind or RING_ABANDONED_PROMISES,
        summary if kind else summary + _SUSPECTED_EFAULT,
        ranks,
        "error",
        "confirmed" if proven and len(ranks) == 1 else "likely",
        socket_quotes(ranks),
        "" if kind else case.ask_for_log,
    )
