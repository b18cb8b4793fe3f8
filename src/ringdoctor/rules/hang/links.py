"""Connections that are gone or silent, and socket workers that have ended."""

from collections.abc import Sequence

from ringdoctor.facts.ranks import Activity, End, Rank
from ringdoctor.facts.remains import find_remains
from ringdoctor.parse.sockets import CLOSE_WAIT, ESTABLISHED, Socket
from ringdoctor.report.model import Confidence, Finding, Quote
from ringdoctor.rules.common import quote
from ringdoctor.rules.hang.case import ASK_FOR_LOG, Case, Party, agreeing, names, socket_quotes

_ABANDONED = "ring-abandoned-promises"
_LINK_ERRORS = ("ring-connection-reset", "ring-peer-unreachable")
_MEMORY_ERRORS = ("ring-efault", "ring-oversize-transfer")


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


def _cut_links(case: Case) -> list[tuple[tuple[Party, ...], Quote]]:
    """A process's end closes its sockets. An end that never heard of that was cut off before."""
    job = case.job
    cuts: list[tuple[tuple[Party, ...], str, Socket]] = []
    known: list[Party] = [*job.by_number.values(), *job.gone]
    parties = {party.number: party for party in known}
    for rank in job.live:
        for end in rank.ends:
            peer = parties.get(rank.neighbour(end.side))
            unaware = end.socket.state == ESTABLISHED and not job.far_socket(rank, end)
            # Behind NAT the far end is there, under another address.
            lost = not isinstance(peer, Rank) or peer.lost_sides
            if (
                peer
                and unaware
                and lost
                and job.around.tables.get(peer.host)
                and (rank.quiet_s or 0) > 1
            ):
                cuts.append(((rank, peer), rank.host, end.socket))
    for one in find_remains(job.entries, job.around).cut_off if job.gone else ():
        if one.rank in parties and one.peer in parties:
            cuts.append(((parties[one.rank], parties[one.peer]), one.host, one.socket))
    return [
        (pair, quote(host, "sockets", f"{socket}; the far end is gone"))
        for pair, host, socket in cuts
    ]


def _lost_at_both_ends(case: Case) -> list[tuple[tuple[Party, ...], Quote]]:
    """With every rank alive and none leaving, only the path can have closed a connection."""
    job = case.job
    leaving = any(end.socket.state == CLOSE_WAIT for rank in job.live for end in rank.ends)
    if leaving or job.gone:
        return []
    return [
        (
            _link(case, rank, rank.neighbour(side)),
            quote(rank.host, "sockets", f"{rank.label} has lost its {side} connection"),
        )
        for rank in job.live
        for side in rank.lost_sides
    ]


def lost_connection(case: Case) -> Finding | None:
    job = case.job
    if job.backend != "ring" or job.is_joining:
        return None
    links = _cut_links(case) or _lost_at_both_ends(case)
    ends = [party for pair, _ in links for party in pair]
    logged = next(filter(None, (case.logged(party, *_LINK_ERRORS) for party in ends)), "")
    if (
        not links
        or not (case.blocked or logged)
        or any(case.logged(p, *_MEMORY_ERRORS) for p in ends)
    ):
        return None
    culprits = _culprits([pair for pair, _ in links])
    evidence = [found for _, found in links]
    place = f"between {names(culprits)}" if len(culprits) > 1 else f"at {names(culprits)}"
    fix = "" if all(absent.searched for absent in job.absent) else case.whole_cluster_command
    if logged:
        how = "was reset" if logged == _LINK_ERRORS[0] else "timed out"
        sure = (
            job.is_whole and len(culprits) == 2 and all(r.ends or job.size == 2 for r in job.live)
        )
        confidence: Confidence = "confirmed" if sure else "likely"
        summary = f"the connection {place} {how}"
        return case.verdict(logged, summary, culprits, "error", confidence, evidence, fix)
    # Without the errno, the lost worker is the one thing that is known.
    abandoned = [r for r in ends if isinstance(r, Rank) and r.lost_sides and _lacks_worker(case, r)]
    what = (
        f"{abandoned[0].label} has lost a socket and its worker"
        if abandoned
        else "a connection is gone"
    )
    guess = f"a reset {place}" + (", or the death of that peer" if fix else "")
    id = _ABANDONED if abandoned else _LINK_ERRORS[0]
    summary, fix = f"{what}, which suggests {guess}", f"{ASK_FOR_LOG}\n{fix}"
    return case.verdict(id, summary, culprits, "error", "likely", evidence, fix)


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
    # A log may go back to an earlier run.
    said = [rank for rank in said if job.is_stalled or rank.unread_bytes]
    ranks = said or seen or inferred
    if not ranks or job.gone:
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
