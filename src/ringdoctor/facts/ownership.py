"""Which ranks belong with the command that `watch` started."""

from collections.abc import Sequence

from ringdoctor.evidence import Capture
from ringdoctor.facts.ranks import Rank
from ringdoctor.facts.sides import socket_key
from ringdoctor.sources.captures import Captures
from ringdoctor.sources.processes import OWN_RANKS


def ownership_capture(host: str, pids: Sequence[int]) -> Capture:
    return Capture(host, OWN_RANKS.name(), text=" ".join(map(str, sorted(pids))))


def find_own(ranks: Sequence[Rank], captures: Captures) -> list[Rank]:
    """Those that the command is known to have started."""
    pids = {capture.host: capture.text.split() for capture in captures.all(OWN_RANKS)}
    return [rank for rank in ranks if str(rank.process.pid) in pids.get(rank.host, ())]


def with_peers(own: Sequence[Rank], ranks: Sequence[Rank]) -> set[Rank]:
    """They, and the ranks that they are connected to, whoever started those."""
    ends = {
        rank: {(s.local, s.peer) for reading in rank.readings for s in reading.sockets or ()}
        for rank in ranks
    }
    holders = {socket_key(rank.host, *pair): rank for rank in ranks for pair in ends[rank]}
    found, unvisited = set(own), list(own)
    while unvisited:
        rank = unvisited.pop()
        for local, peer in ends[rank]:
            other = holders.get(socket_key(rank.host, peer, local))
            if other and other not in found:
                found.add(other)
                unvisited.append(other)
    return found
