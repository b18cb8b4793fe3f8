"""What a job as a whole is doing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ringdoctor.backends.backend import Backend
from ringdoctor.cluster.model import Cluster, Endpoint, is_loopback
from ringdoctor.environment import PROBE_RING
from ringdoctor.evidence import NO_HOST
from ringdoctor.facts.examination import DiagnoseSettings
from ringdoctor.facts.ranks import LEFT, RIGHT, Activity, End, Rank
from ringdoctor.facts.sides import SocketKey, socket_key
from ringdoctor.parse.sockets import ESTABLISHED, Socket

# Ranks that wait this long with nothing moving are stalled, not merely between messages.
STALL_PROOF_S = 2.0
# What a rank does when it wants to go on and cannot.
BLOCKED = (Activity.WAITING, Activity.ABANDONED, Activity.FENCE, Activity.GPU_WAIT)


@dataclass(frozen=True)
class Absent:
    """A rank of the job that has no live process in view."""

    number: int
    # Empty if it is on none of the nodes that were given.
    host: str
    address: str
    # Whether its node was searched, so that its absence means something.
    searched: bool

    @property
    def label(self) -> str:
        place = self.host or self.address
        return f"rank {self.number}" + (f" on {place}" if place else "")


@dataclass(frozen=True)
class ClusterContext:
    """What the nodes know beyond their MLX processes."""

    cluster: Cluster | None
    host_of_address: Mapping[str, str]
    # Each searched node's newest socket table.
    tables: Mapping[str, Sequence[Socket]]
    growing_logs: frozenset[tuple[str, str]]
    settings: DiagnoseSettings

    @cached_property
    def sockets(self) -> dict[SocketKey, Socket]:
        return {
            socket_key(host, socket.local, socket.peer): socket
            for host, table in self.tables.items()
            for socket in table
        }


@dataclass(frozen=True, eq=False)
class Job:
    """The ranks of one group that are in view."""

    ranks: Sequence[Rank]
    context: ClusterContext

    @cached_property
    def _owners(self) -> Mapping[SocketKey, tuple[Rank, Socket]]:
        return {
            socket_key(rank.host, end.socket.local, end.socket.peer): (rank, end.socket)
            for rank in self.ranks
            for end in rank.ends
        }

    @cached_property
    def live(self) -> list[Rank]:
        return [rank for rank in self.ranks if rank.alive]

    @cached_property
    def by_number(self) -> dict[int | None, Rank]:
        return {rank.number: rank for rank in self.live if rank.number is not None}

    @cached_property
    def size(self) -> int:
        return max(rank.size or len(self.ranks) for rank in self.ranks)

    @property
    def known_stall_s(self) -> float:
        return self.context.settings.known_stall_s

    @property
    def backend(self) -> Backend:
        return self.ranks[0].backend

    @property
    def is_probe(self) -> bool:
        return PROBE_RING in self.ranks[0].process.env

    @property
    def is_distributed(self) -> bool:
        return any(r.number is not None or r.inferred_sides or r.is_exo for r in self.ranks)

    @cached_property
    def is_whole(self) -> bool:
        """Whether every rank is in view."""
        open_ends = any(self.peer(rank, end) is None for rank in self.live for end in rank.ends)
        return not self.absent and (bool(self.by_number and self.ranks[0].size) or not open_ends)

    @property
    def first_port(self) -> int | None:
        """Where rank 0 listens, as far as that is known."""
        if self.entries.get(0):
            return self.entries[0][0].port
        return self.backend.coordinator_port(self.ranks[0].process.env)

    def doing(self, *activities: Activity) -> list[Rank]:
        return [rank for rank in self.live if rank.activity in activities]

    def peer(self, rank: Rank, end: End) -> Rank | None:
        found = self._owners.get(socket_key(rank.host, end.socket.peer, end.socket.local))
        return found[0] if found else self.by_number.get(rank.neighbour(end.side))

    def far_socket(self, rank: Rank, end: End) -> Socket | None:
        key = socket_key(rank.host, end.socket.peer, end.socket.local)
        return self._owners[key][1] if key in self._owners else self.context.sockets.get(key)

    @cached_property
    def entries(self) -> dict[int, tuple[Endpoint, ...]]:
        """Each rank's endpoints, as its left neighbour dials them or as anyone lists them."""
        found: dict[int, tuple[Endpoint, ...]] = {}
        rings = {id(rank.ring): rank.ring for rank in self.ranks if rank.ring}
        for ring in rings.values():
            found |= {n: entry for n, entry in enumerate(ring) if entry and entry[0].is_real}
        for rank in self.ranks:
            if (ahead := rank.neighbour(RIGHT)) is not None and rank.entry(ahead):
                found[ahead] = rank.entry(ahead)
        return found

    @cached_property
    def absent(self) -> list[Absent]:
        if not any(rank.number is not None for rank in self.ranks):
            return []
        hosts = {rank.number: rank.host for rank in self.ranks}
        # Another user's rank cannot be seen as a process, but its sockets can.
        hidden = {
            rank.neighbour(end.side)
            for rank in self.live
            for end in rank.ends
            if (far := self.far_socket(rank, end))
            and (far.inode or far.pid)
            and far.state == ESTABLISHED
        }
        missing = []
        for number in range(self.size):
            if number not in self.by_number:
                address = "".join(e.address for e in self.entries.get(number, ())[:1])
                host = hosts.get(number) or self._host_of(number, address)
                searched = host in self.context.tables and (number in hosts or number not in hidden)
                missing.append(Absent(number, host, address, searched))
        return missing

    @cached_property
    def gone(self) -> list[Absent]:
        """The absent ranks that are known not to be running."""
        return [absent for absent in self.absent if absent.searched]

    @property
    def is_running(self) -> bool:
        """Whether it moves, with no rank dead or stopped."""
        return self.moved and not (self.gone or self.doing(Activity.STOPPED))

    def _host_of(self, number: int, address: str) -> str:
        if address:
            owner = self.context.host_of_address.get(address, "")
            return self.ranks[0].host if is_loopback(address) else owner
        return self._hosts_in_order[number] if self._hosts_in_order else ""

    @cached_property
    def _hosts_in_order(self) -> list[str]:
        """The user's hosts, if the ranks in view sit where that list puts them."""
        cluster = self.context.cluster
        hosts = [member.host for member in cluster.members] if cluster else []
        if len(hosts) != self.size:
            return []
        placed = {rank.number: rank.host for rank in self.ranks if rank.number is not None}
        if all(number < self.size and hosts[number] == host for number, host in placed.items()):
            return hosts
        spare = set(hosts) - set(placed.values())
        if len(spare) == 1 == self.size - len(placed):
            return [placed.get(number, min(spare)) for number in range(self.size)]
        return []

    @cached_property
    def is_joining(self) -> bool:
        if self.doing(Activity.JOINING):
            return True
        # Between MLX's attempts to connect, a rank only sleeps.
        never_connected = not any(rank.ends_at(r) for rank in self.ranks for r in rank.readings)
        has_ring = self.size > 1 and all(rank.ring for rank in self.ranks)
        # A ring that has formed leaves each rank with a stream thread and a pool.
        unthreaded = bool(self.live) and all(0 < len(rank.threads) < 3 for rank in self.live)
        return (
            bool(self.absent)
            and has_ring
            and never_connected
            and unthreaded
            and self._sockets_known
        )

    @property
    def _sockets_known(self) -> bool:
        return all(rank.readings and rank.readings[-1].sockets is not None for rank in self.live)

    @cached_property
    def moved(self) -> bool:
        if self.backend.has_socket_ring:
            return any(rank.moved for rank in self.live)
        # RDMA and NCCL traffic passes no counter of ours, so only a log can show progress.
        logs = {(NO_HOST, ""), *((rank.host, str(rank.process.pid)) for rank in self.live)}
        return not logs.isdisjoint(self.context.growing_logs)

    @cached_property
    def quiet_s(self) -> float | None:
        """How long no ring byte has moved. None if that cannot be told."""
        if self.known_stall_s:
            return self.known_stall_s
        ages = [rank.quiet_s for rank in self.live if rank.ends]
        if not self.backend.has_socket_ring:
            return self.context.settings.log_quiet_s
        if not ages or None in ages:
            return None
        return min(age for age in ages if age is not None)

    @cached_property
    def seen_s(self) -> float:
        """How long we ourselves have seen it as it is now."""
        timed = [rank for rank in self.live if rank.readings]
        calm_s = self.context.settings.calm_s
        return min(
            (
                r.readings[-1].time_s - max(r.readings[r.frozen_since].time_s, calm_s or 0)
                for r in timed
            ),
            default=0.0,
        )

    @cached_property
    def stall_s(self) -> float:
        """How long ranks have waited. A job may have idled long before they began to."""
        if self.known_stall_s:
            return self.known_stall_s
        if self.is_joining:
            # A rank may have loaded for long and only just begun to join, so that must be seen.
            age_s = min(rank.process.age_s for rank in self.live)
            unseen = self.seen_s >= STALL_PROOF_S and self.context.settings.calm_s is None
            return self.seen_s + age_s * unseen
        polled = [t.runnable_s or math.inf for rank in self.live for t in rank.polling_threads]
        return min(self.quiet_s or 0.0, max(polled, default=math.inf), self._since_calm_s)

    @property
    def _since_calm_s(self) -> float:
        calm_s = self.context.settings.calm_s
        now_s = max((rank.readings[-1].time_s for rank in self.live if rank.readings), default=0.0)
        return math.inf if calm_s is None else max(now_s - calm_s, 0.0)

    @cached_property
    def is_stalled(self) -> bool:
        proven = self.stall_s >= STALL_PROOF_S or bool(self.known_stall_s)
        return proven and not self.moved and bool(self.doing(*BLOCKED) or self.is_joining)

    def waits_for(self, rank: Rank) -> list[End]:
        """The connections that a waiting rank may be blocked on."""
        if rank.activity is not Activity.WAITING:
            return []
        if rank.dump and rank.dump.whole and rank.dump.workers == len(rank.ends):
            # The workers start in order: the right sockets' first (ring.cpp, RingGroup).
            half = len(rank.ends) // 2
            sides = {RIGHT if index < half else LEFT for index in rank.dump.polling_workers}
            return [end for end in rank.ends if end.side in sides]
        unsent = [end for end in rank.ends if end.socket.send_queue]
        drained = [e for e in rank.ends if e.socket.received_bytes and not e.socket.recv_queue]
        return unsent or drained or rank.ends
