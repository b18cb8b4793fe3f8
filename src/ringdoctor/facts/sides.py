"""Telling a rank's ring sockets by where they lead, when its hostfile is unknown."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ringdoctor.backends import RING
from ringdoctor.cluster.model import Endpoint, is_loopback
from ringdoctor.facts.ranks import LEFT, RIGHT, Rank
from ringdoctor.parse.sockets import ESTABLISHED, LISTEN, Socket

# A launcher numbers its ports upwards, so a rank's own port is near its neighbour's.
_NEAR_PORTS = 256

SocketKey = tuple[str, Endpoint, Endpoint]


def socket_key(host: str, local: Endpoint, peer: Endpoint) -> SocketKey:
    return host if is_loopback(local.address) else "", local, peer


def with_inferred_sides(ranks: Sequence[Rank]) -> list[Rank]:
    seen = {
        rank: {(s.local, s.peer): s for reading in rank.readings for s in reading.sockets or ()}
        for rank in ranks
    }
    owners = {socket_key(rank.host, *ends): rank for rank in ranks for ends in seen[rank]}
    unknown = {rank for rank in ranks if rank.ring is None and not rank.backend.has_coordinator}
    uses = Counter(local.port for rank in unknown for local, _ in seen[rank])

    def inferred(rank: Rank) -> Rank:
        serving = {socket.local.port for socket in seen[rank].values() if socket.state == LISTEN}
        sockets = [s for s in seen[rank].values() if s.peer.port and s.local.port not in serving]
        sides = _sides_by_ports(sockets)
        for socket in sockets:
            other = owners.get(socket_key(rank.host, socket.peer, socket.local))
            if other and other is not rank and not _serves(other, socket.peer.port):
                # exo gives all ranks one port; elsewhere the listening port is the lower one.
                mine, theirs = socket.local.port, socket.peer.port
                accepted = (uses[mine], -mine) > (uses[theirs], -theirs)
                sides[socket.local, socket.peer] = LEFT if accepted else RIGHT
        return replace(rank, inferred_sides=sides, backend=RING) if sides else rank

    return [inferred(rank) if rank in unknown else rank for rank in ranks]


def _serves(rank: Rank, port: int) -> bool:
    return any(socket.state == LISTEN and socket.local.port == port for socket in rank.sockets)


def _sides_by_ports(sockets: list[Socket]) -> dict[tuple[Endpoint, Endpoint], str]:
    live = [s for s in sockets if min(s.local.port, s.peer.port) > 1024 or s.state != ESTABLISHED]
    pairs = [
        (left, right)
        for left in live[:64]
        for right in live[:64]
        if left is not right and abs(left.local.port - right.peer.port) <= _NEAR_PORTS
    ]
    if not pairs:
        return {}
    left, right = min(pairs, key=lambda p: (p[0].local.port != p[1].peer.port, p[0].local.port))
    return {(left.local, left.peer): LEFT, (right.local, right.peer): RIGHT}
