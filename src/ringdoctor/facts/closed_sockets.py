"""What the sockets of ranks that have ended still tell, for the minute that they linger."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ringdoctor.cluster.model import Endpoint
from ringdoctor.facts.context import ClusterContext
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.sides import socket_key
from ringdoctor.parse.sockets import CLOSED_FIRST, UNANSWERED, Socket


@dataclass(frozen=True)
class ClosedSocket:
    """One end of a ring connection that has ended."""

    host: str
    socket: Socket
    # The rank that it belonged to, and the rank at its other end.
    rank: int
    peer: int


@dataclass(frozen=True)
class ClosedSockets:
    """Those of one ring, on every node that was searched."""

    sockets: tuple[ClosedSocket, ...]
    # Whether they can be of one run only. An earlier run on the same ports leaves its own.
    of_one_run: bool
    context: ClusterContext

    @property
    def followers(self) -> set[int]:
        """Ranks that outlived a neighbour: the end that closes first is left with TIME_WAIT."""
        closed_first = (one for one in self.sockets if one.socket.state in CLOSED_FIRST)
        return {one.peer for one in closed_first} if self.of_one_run else set()

    @property
    def cut_off(self) -> list[ClosedSocket]:
        """Those that still send to an end that is no more, and get no reset for it."""
        return [
            one
            for one in self.sockets
            if one.socket.state in UNANSWERED
            # macOS counts none, but a node that is there would have answered at once.
            and (one.socket.retransmits > 0 or _is_of_macos(one.socket))
            and socket_key(one.host, one.socket.peer, one.socket.local) not in self.context.sockets
        ]


def find_closed_sockets(
    entries: Mapping[int, Sequence[Endpoint]], context: ClusterContext, age_s: float | None = None
) -> ClosedSockets:
    """`entries` has what each rank of the ring listened on, and `age_s` is that of the run."""
    size = len(entries)
    listeners = {endpoint: number for number, entry in entries.items() for endpoint in entry}
    found: dict[ClosedSocket, Endpoint] = {}
    for host, table in context.tables.items():
        for socket in table:
            if socket.state in (*CLOSED_FIRST, *UNANSWERED):
                if (rank := listeners.get(socket.local)) is not None:
                    found[ClosedSocket(host, socket, rank, (rank - 1) % size)] = socket.local
                elif (peer := listeners.get(socket.peer)) is not None:
                    found[ClosedSocket(host, socket, (peer - 1) % size, peer)] = socket.peer
    # All or none: one of an earlier run that stayed behind alone would pass for this run's.
    if age_s is not None and all(one.socket.is_dated for one in found):
        found = {one: at for one, at in found.items() if one.socket.closed_within_s <= age_s}
    of_one_run = max(Counter(found.values()).values(), default=0) == 1
    return ClosedSockets(tuple(found), of_one_run, context)


def was_torn_down(job: Job) -> bool:
    """Ranks that finish have read all that was sent, so a connection rarely ends in a reset."""
    known = job.context.sockets
    listed = {host for host, table in job.context.tables.items() if table}
    searched = {rank.host for rank in job.ranks} <= listed - job.context.partial_tables
    return (
        searched
        and job.backend.has_socket_ring
        and any(
            socket_key(rank.host, end.socket.local, end.socket.peer) not in known
            and socket_key(rank.host, end.socket.peer, end.socket.local) not in known
            for rank in job.ranks
            for reading in rank.readings
            for end in rank.ends_at(reading)
            if len(job.ranks) == job.size
        )
    )


def _is_of_macos(socket: Socket) -> bool:
    return socket.received_bytes is not None and not socket.counts_payload
