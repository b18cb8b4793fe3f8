"""Socket workers that have ended, which leaves their rank waiting forever."""

from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.hang.case import ASK_FOR_LOG, Case, socket_quotes, subject_and_verb
from ringdoctor.knowledge.ring import RING_ABANDONED_PROMISES, RING_EFAULT, RING_OVERSIZE_TRANSFER
from ringdoctor.report.model import Finding, Severity

MEMORY_ERRORS = (RING_EFAULT, RING_OVERSIZE_TRANSFER)
_SUSPECTED_EFAULT = (
    ". Its sockets are still open, which suggests a fault on its side, such as EFAULT"
)


def lost_worker(case: Case) -> Finding | None:
    job = case.job
    if not job.backend.has_socket_ring or job.gone:
        return None
    if ranks := [rank for rank in job.live if _logged_a_bad_buffer(case, rank)]:
        return _verdict(case, ranks, "error", proven=True)
    if ranks := [rank for rank in job.doing(Activity.ABANDONED) if job.is_stalled or rank.dump]:
        return _verdict(case, ranks, "error", proven=all(rank.dump for rank in ranks))
    if job.is_stalled and (ranks := [r for r in job.live if _is_a_thread_short(case, r)]):
        severity = "error" if case.logged(ranks[0], *MEMORY_ERRORS) else case.severity()
        return _verdict(case, ranks, severity, proven=False)
    return None


def lacks_worker(case: Case, rank: Rank) -> bool:
    if rank.dump and rank.dump.whole:
        return rank.activity is Activity.ABANDONED or rank.dump.workers % 2 == 1
    return rank.activity is Activity.ABANDONED or len(rank.threads) < case.usual_threads(rank)


def _logged_a_bad_buffer(case: Case, rank: Rank) -> bool:
    # A log may go back to an earlier run.
    is_stuck = case.job.is_stalled or bool(rank.unread_bytes)
    return is_stuck and any(text.log.tells_of(*MEMORY_ERRORS) for text in case.texts_by(rank))


def _is_a_thread_short(case: Case, rank: Rank) -> bool:
    """With neither stacks nor system calls, a missing thread and unread bytes are all there is."""
    unseen = not (rank.dump and rank.dump.whole) and rank.awaited_futures != 0
    waits = rank.main_thread_blocked or rank.activity is Activity.WAITING
    return (
        unseen
        and waits
        and bool(rank.unread_bytes)
        and len(rank.threads) < case.usual_threads(rank)
    )


def _verdict(case: Case, ranks: list[Rank], severity: Severity, *, proven: bool) -> Finding:
    kind = case.logged(ranks[0], *MEMORY_ERRORS)
    summary = f"{subject_and_verb(ranks, 'has', 'have')} lost a socket worker and will wait forever"
    return case.verdict(
        kind or RING_ABANDONED_PROMISES,
        summary if kind else summary + _SUSPECTED_EFAULT,
        ranks,
        severity,
        "confirmed" if proven and len(ranks) == 1 else "likely",
        socket_quotes(ranks),
        "" if kind else ASK_FOR_LOG,
    )
