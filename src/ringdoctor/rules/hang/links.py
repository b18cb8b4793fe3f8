"""Connections that are gone or silent, and socket workers that have ended."""

from collections.abc import Sequence

from ringdoctor.facts.ranks import Activity, End, Rank
from ringdoctor.parse.sockets import CLOSE_WAIT, ESTABLISHED
from ringdoctor.report.model import Confidence, Finding
from ringdoctor.rules.common import quote
from ringdoctor.rules.hang.case import ASK_FOR_LOG, Case, Party, agreeing, names, socket_quotes

_ABANDONED = "ring-abandoned-promises"
_LINK_ERRORS = ("ring-connection-reset", "ring-peer-unreachable")
_MEMORY_ERRORS = ("ring-efault", "ring-oversize-transfer", "ring-socket-error")


def _culprits(pairs: Sequence[tuple[Party, ...]]) -> list[Party]:
    """Links that all fail at one rank are that rank's fault."""
    distinct = {frozenset(map(id, pair)) for pair in pairs}
    common = frozenset.intersection(*distinct) if len(distinct) > 1 else frozenset()
    parties = list({id(party): party for pair in pairs for party in pair}.values())
    return [party for party in parties if id(party) in common] or parties


def _link(case: Case, rank: Rank, number: int | None) -> tuple[Party, ...]:
    others: list[Party] = [a for a in case.job.absent if a.number == number]
    return (rank, *([case.job.by_number[number]] if number in case.job.by_number else others))


def _lacks_worker(case: Case, rank: Rank) -> bool:
    if rank.dump and rank.dump.whole:
        return rank.activity is Activity.ABANDONED or rank.dump.workers % 2 == 1
    return rank.activity is Activity.ABANDONED or len(rank.threads) < case.usual_threads(rank)


def lost_connection(case: Case) -> Finding | None:
    """Both ranks live, so only the path between them can have closed it."""
    job = case.job
    if job.backend != "ring" or job.is_joining or any(a.searched for a in job.absent):
        return None
    lost = [(rank, side) for rank in job.live for side in rank.lost_sides]
    # A rank that has left the group in good order has closed everything.
    leaving = any(end.socket.state == CLOSE_WAIT for rank in job.live for end in rank.ends)
    if not lost or not (case.blocked or case.logged(lost[0][0], *_LINK_ERRORS)):
        return None
    ranks = list(dict.fromkeys(rank for rank, _ in lost))
    culprits = _culprits([_link(case, rank, rank.neighbour(side)) for rank, side in lost])
    evidence = [quote(r.host, "sockets", f"{r.label} has lost a {s} connection") for r, s in lost]
    place = f"between {names(culprits)}" if len(culprits) > 1 else f"at {names(culprits)}"
    fix = "" if job.is_whole else case.whole_cluster_command
    if id := next(filter(None, (case.logged(rank, *_LINK_ERRORS) for rank in ranks)), ""):
        how = "was reset" if id == _LINK_ERRORS[0] else "timed out"
        confidence: Confidence = "confirmed" if job.is_whole and not leaving else "likely"
        return case.verdict(
            id, f"the connection {place} {how}", culprits, "error", confidence, evidence, fix
        )
    summary = (
        f"{agreeing(ranks, 'has', 'have')} lost a ring connection and cannot go on. That suggests "
        + (f"a reset {place}" if job.is_whole else "a reset, or the death of that peer")
    )
    id = _ABANDONED if any(_lacks_worker(case, rank) for rank in ranks) else _LINK_ERRORS[0]
    return case.verdict(id, summary, culprits, "error", "likely", evidence, f"{ASK_FOR_LOG}\n{fix}")


def lost_worker(case: Case) -> Finding | None:
    job = case.job
    if job.backend != "ring":
        return None
    said = [r for r in job.live if any(t.log.has(*_MEMORY_ERRORS) for t in case.texts_by(r))]
    seen = [r for r in job.doing(Activity.ABANDONED) if job.is_stalled or r.dump]
    # With neither stacks nor system calls, a missing thread and unread bytes are all there is.
    inferred = [
        rank
        for rank in (job.live if job.is_stalled else ())
        if not (rank.dump and rank.dump.whole)
        and rank.awaited_futures != 0
        and rank.unread_bytes
        and (rank.main_thread_blocked or rank.activity is Activity.WAITING)
        and len(rank.threads) < case.usual_threads(rank)
    ]
    ranks = said or seen or inferred
    if not ranks or any(absent.searched for absent in job.absent):
        return None
    id = case.logged(ranks[0], *_MEMORY_ERRORS)
    proven = bool(said or (seen and all(rank.dump for rank in seen)))
    hint = (
        ""
        if id
        else ". Its sockets are still open, which suggests a fault on its side, such as EFAULT"
    )
    return case.verdict(
        id or _ABANDONED,
        f"{agreeing(ranks, 'has', 'have')} lost a socket worker and will wait for ever{hint}",
        ranks,
        "error" if said or seen or id else case.severity(),
        "confirmed" if proven and len(ranks) == 1 else "likely",
        socket_quotes(ranks),
        "" if id else ASK_FOR_LOG,
    )


def _is_silent(case: Case, rank: Rank, end: End) -> bool:
    """A slow reader also leaves a Send-Q, but then the bytes wait in its own Recv-Q."""
    socket, far = end.socket, case.job.far_socket(rank, end)
    if socket.state != ESTABLISHED or not socket.send_queue:
        return False
    if far is not None and far.state == ESTABLISHED and not far.recv_queue:
        return True
    return socket.retransmits > 1 or bool(socket.peer_window_open and far is None)


def silent_link(case: Case) -> Finding | None:
    job = case.job
    silent = [(r, end) for r in job.live for end in r.ends if _is_silent(case, r, end)]
    if not (silent and job.is_stalled):
        return None
    pairs = [
        (rank, peer)
        if (peer := job.peer(rank, end))
        else _link(case, rank, rank.neighbour(end.side))
        for rank, end in silent
    ]
    culprits = _culprits(pairs)
    rank, end = silent[0]
    if len(culprits) == 1 and len(pairs[0]) == 2:
        summary = f"nothing has reached or left {names(culprits)}{case.for_how_long}"
    else:
        to = (
            f"{pairs[0][-1].label} ({end.socket.peer.address})"
            if pairs[0][1:]
            else end.socket.peer.address
        )
        summary = f"what {rank.label} sends to {to} has not arrived{case.for_how_long}"
    both_seen = all(job.far_socket(rank, end) for rank, end in silent)
    return case.verdict(
        "ring-peer-unreachable",
        summary,
        culprits,
        case.severity(),
        "confirmed" if both_seen else "likely",
        (quote(rank.host, "sockets", str(end.socket)) for rank, end in silent),
        "" if job.is_whole else case.whole_cluster_command,
    )
