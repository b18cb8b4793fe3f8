"""One rank: its place in the group, its connections, and what it is doing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import pairwise

from ringdoctor.backends import NO_BACKEND
from ringdoctor.backends.backend import Backend
from ringdoctor.cluster.model import Endpoint, Ring, is_loopback
from ringdoctor.facts import traffic
from ringdoctor.facts.threads import Interval, Progress
from ringdoctor.knowledge.frames import JOINING, Doing
from ringdoctor.parse.processes import Process, Thread
from ringdoctor.parse.sockets import CLOSED, LISTEN, SYN_SENT, Socket
from ringdoctor.parse.stacks import Dump
from ringdoctor.platforms.platform import Reading

LEFT = "left"
RIGHT = "right"
# Of a connection to another rank, where ranks form no ring of sockets.
PEER = "peer"
# A healthy rank passes through a fence all the time; a wedged one never leaves it.
_CONSTANT_SHARE = 0.95
_RECENT_S = 2.0
# ps gives ages in whole seconds.
AGE_ROUNDING_S = 1.5


class Activity(str, Enum):
    """What a rank as a whole does. `Doing` is what one of its threads does."""

    WORKING = "working"
    WAITING = "waiting"
    JOINING = "joining"
    COMPUTING = "computing"
    IDLE = "idle"
    STOPPED = "stopped"
    GONE = "gone"
    FENCE = "in a fence"
    GPU_WAIT = "waiting for its GPU"
    # Its collective waits for a socket worker that has ended.
    ABANDONED = "abandoned"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class End:
    """A rank's end of a connection. On a ring the left one was accepted, the right one dialled."""

    side: str
    socket: Socket


@dataclass(frozen=True, eq=False)
class Rank:
    """One MLX process, over the readings that were taken of it."""

    host: str
    process: Process
    readings: Sequence[Reading]
    # On the controller's clock.
    started_s: float
    number: int | None = None
    size: int | None = None
    ring: Ring | None = None
    backend: Backend = NO_BACKEND
    fast_synch: bool | None = None
    is_exo: bool = False
    exo_state: str = ""
    coordinator: Endpoint | None = None
    # Its RDMA devices towards each rank.
    devices: Sequence[Sequence[str]] = ()
    gpu_is_saturated: bool = False
    # Sides worked out from the sockets themselves, where no hostfile could be read.
    inferred_sides: Mapping[tuple[Endpoint, Endpoint], str] = field(default_factory=dict)
    dump: Dump | None = None
    python_line: str = ""
    # Whether some rank of its job is seen to await a socket worker, so that this one would be too.
    waits_are_visible: bool = False

    @property
    def key(self) -> tuple[str, int]:
        return self.host, self.process.pid

    @property
    def label(self) -> str:
        name = f"pid {self.process.pid}" if self.number is None else f"rank {self.number}"
        return f"{name} on {self.host}"

    @property
    def alive(self) -> bool:
        return not self.readings or self.readings[-1].state is not None

    @property
    def readings_alive(self) -> list[Reading]:
        return [reading for reading in self.readings if reading.state]

    @property
    def threads(self) -> tuple[Thread, ...]:
        state = self.readings[-1].state if self.readings else None
        return state.threads if state else ()

    @property
    def sockets(self) -> tuple[Socket, ...]:
        return (self.readings[-1].sockets if self.readings else None) or ()

    @property
    def sockets_are_known(self) -> bool:
        return bool(self.readings) and self.readings[-1].sockets is not None

    @property
    def watched_s(self) -> float:
        return self.readings[-1].time_s - self.readings[0].time_s if self.readings else 0.0

    def neighbour(self, side: str) -> int | None:
        if self.number is None or not self.size or side == PEER:
            return None
        return (self.number + (1 if side == RIGHT else -1)) % self.size

    def entry(self, number: int | None) -> tuple[Endpoint, ...]:
        """What this rank's hostfile lists for a rank."""
        ring = self.ring or ()
        return ring[number] if number is not None and number < len(ring) else ()

    def side_of(self, socket: Socket) -> str | None:
        if self._meets(socket):
            return PEER
        if self.ring is None:
            return self.inferred_sides.get((socket.local, socket.peer))
        if any(socket.local.port == own.port for own in self.entry(self.number)):
            return LEFT
        ahead = self.entry(self.neighbour(RIGHT))
        return RIGHT if any(socket.peer.port == other.port for other in ahead) else None

    def _meets(self, socket: Socket) -> bool:
        """Whether it is a socket of the coordinator, which is rank 0."""
        end = socket.local if self.number == 0 else socket.peer
        return self.coordinator is not None and end.port == self.coordinator.port

    def ends_at(self, reading: Reading) -> list[End]:
        connected = (s for s in reading.sockets or () if s.state not in (LISTEN, SYN_SENT, CLOSED))
        return [End(side, socket) for socket in connected if (side := self.side_of(socket))]

    @cached_property
    def ends(self) -> list[End]:
        return self.ends_at(self.readings[-1]) if self.readings else []

    @cached_property
    def handshakes(self) -> list[Socket]:
        """Its listener for the group or its unanswered dial. A formed group has neither."""
        opening = (socket for socket in self.sockets if socket.state in (LISTEN, SYN_SENT))
        return [s for s in opening if self._meets(s) or self.side_of(s) in (LEFT, RIGHT)]

    @property
    def unread_bytes(self) -> int:
        # In CLOSE_WAIT, Linux counts the peer's FIN as one byte.
        queues = (end.socket.recv_queue for end in self.ends if self.backend.sends_over_tcp)
        return sum(queue for queue in queues if queue > 1)

    def _sockets_at(self, index: int) -> list[Socket]:
        return [end.socket for end in self.ends_at(self.readings[index])]

    @cached_property
    def intervals(self) -> list[Interval]:
        return [Interval.between(*pair) for pair in pairwise(self.readings)]

    @cached_property
    def last_interval(self) -> Interval:
        return Interval.between(*self.readings[-2:]) if len(self.readings) > 1 else Interval()

    @cached_property
    def evaluator(self) -> int | None:
        """The thread that waits in eval, by number. `sample` and ps list them in one order."""
        stacks = [t for t in self.dump.threads if t.number] if self.dump else []
        rows = [row for row, stack in enumerate(stacks) if stack.doing is Doing.EVAL_WAIT]
        if len(rows) == 1 and self.threads and (rows == [0] or len(stacks) == len(self.threads)):
            return self.threads[rows[0]].number
        return None

    @cached_property
    def transfers(self) -> list[bool]:
        """For each interval between its readings, whether its sockets moved data."""
        judge = traffic.moved if self.backend.has_socket_ring else traffic.transferred
        sockets = map(self._sockets_at, range(len(self.readings)))
        spans = (second.time_s - first.time_s for first, second in pairwise(self.readings))
        return [judge(*pair, span_s) for pair, span_s in zip(pairwise(sockets), spans, strict=True)]

    @cached_property
    def progress(self) -> list[Progress]:
        """For each interval. Off the ring a transfer counts too: a long one wakes no thread."""
        if self.backend.has_socket_ring:
            return [Progress.YES if moved else Progress.NO for moved in self.transfers]
        return [
            Progress.YES if moved else interval.progress(self.evaluator)
            for moved, interval in zip(self.transfers, self.intervals, strict=True)
        ]

    @property
    def times_moved(self) -> int:
        return self.progress.count(Progress.YES)

    @property
    def moved(self) -> bool:
        return self.progress[-1:] == [Progress.YES]

    @cached_property
    def frozen_since(self) -> int:
        """The index of the first reading after which nothing moved, and it did as it does now."""
        changes = [n for n, progress in enumerate(self.progress, 1) if progress is Progress.YES]
        if not self.backend.has_socket_ring:
            spins = [bool(interval.spinning) for interval in self.intervals]
            changes += [n for n, (was, does) in enumerate(pairwise(spins), 1) if does and not was]
        return max(changes, default=0)

    @property
    def silent_since(self) -> int:
        """As `frozen_since`, but a wake-up that may have been a timer's counts as well."""
        unclear = (n for n, progress in enumerate(self.progress, 1) if progress is Progress.MAYBE)
        return max([self.frozen_since, *unclear])

    def seconds_since(self, index: int) -> float:
        return self.readings[-1].time_s - self.readings[index].time_s

    @property
    def leaves_data_unread(self) -> bool:
        return bool(self.unread_bytes) and traffic.left_alone(*map(self._sockets_at, (0, -1)))

    @cached_property
    def stuck_sends(self) -> list[Socket]:
        """Where a large message does not drain, while the peers' small ones still arrive."""
        if not self.backend.has_socket_ring or len(self.readings) < 2 or self.moved:
            return []
        before, now = map(self._sockets_at, (self.frozen_since, -1))
        stuck = [socket for socket in now if socket.send_queue >= traffic.BACKLOG_BYTES]
        return stuck if traffic.received(before, now) else []

    @cached_property
    def quiet_s(self) -> float | None:
        """How long it has made no progress. None if there is no counter to tell."""
        if not self.backend.has_socket_ring:
            return self.seconds_since(self.frozen_since) if self.last_interval.changes else None
        sockets = [end.socket for end in self.ends]
        if len(self.readings) < 2 or any(socket.received_bytes is None for socket in sockets):
            return None
        watched_s = self.seconds_since(self.frozen_since)
        ages = [socket.since_received_s for socket in sockets]
        ages += [socket.since_sent_s for socket in sockets if not socket.send_queue]
        known = [age for age in ages if age is not None]
        return max(watched_s, min(known)) if known and self.frozen_since == 0 else watched_s

    @cached_property
    def polling_threads(self) -> list[Thread]:
        """Threads that behave as one that polls for a peer does."""
        if not self.backend.has_socket_ring:
            return [change.now for change in self.last_interval.may_poll]
        if self.waits_are_visible and self.awaited_futures == 0:
            return []  # Nothing waits for them, so they do other work, such as copying a file.
        return [change.now for change in self.last_interval.running if change.polls_a_socket]

    @property
    def surely_waits(self) -> bool:
        """Whether more than a busy thread shows that it waits for a peer."""
        return self.is_sampled or (self.backend.has_socket_ring and bool(self.awaited_futures))

    @property
    def also_computes(self) -> bool:
        """Whether something runs beside its pollers, and so might yet send what a peer needs."""
        if self.dump and self.is_sampled:
            return bool(self.dump.find(Doing.STREAM_BUSY))
        return len(self.last_interval.running) > len(self.polling_threads)

    @cached_property
    def lost_sides(self) -> list[str]:
        """Where it has fewer connections than its hostfile gives it."""
        if not (self.backend.has_socket_ring and self.sockets_are_known):
            return []
        wanted = len(self.entry(self.number)) or int(bool(self.inferred_sides))
        return [s for s in (LEFT, RIGHT) if sum(end.side == s for end in self.ends) < wanted]

    @cached_property
    def awaited_futures(self) -> int | None:
        """How many threads wait for a socket worker's result. None if that may not be read."""
        awaits = [(c.before.awaits_future, c.now.awaits_future) for c in self.last_interval.changes]
        return None if not awaits or any(None in pair for pair in awaits) else sum(map(all, awaits))

    @property
    def listens(self) -> bool:
        return any(socket.state == LISTEN for socket in self.sockets)

    @property
    def has_begun_to_join(self) -> bool:
        """Off the ring. Any other connection may be a download's."""
        if self.ends or self.activity is Activity.JOINING:
            return True
        # MPI_Init begins by connecting to mpirun's daemon.
        to_daemon = self.backend.uses_mpirun and any(
            is_loopback(s.peer.address) for s in self.sockets
        )
        return to_daemon or (self.listens and not self.backend.keeps_coordinator)

    @property
    def sleeps_on_a_timer(self) -> bool:
        return any(thread.is_main and "nanosleep" in thread.sleeps_in for thread in self.threads)

    @property
    def is_sampled(self) -> bool:
        """Whether the stack of every thread is known."""
        return bool(self.dump and self.dump.whole)

    def _stays(self, doing: Doing) -> bool:
        found = self.dump.find(doing) if self.dump else []
        return any(thread.share >= _CONSTANT_SHARE for thread in found)

    @cached_property
    def activity(self) -> Activity:
        """What it does while the job is still. Meaningless for a job that moves."""
        changes = self.last_interval.changes
        if not self.alive:
            return Activity.GONE
        if not changes:
            return Activity.UNKNOWN
        if all(change.before.state == change.now.state == "T" for change in changes):
            return Activity.STOPPED
        if self.handshakes or (self.dump and self.dump.find(*JOINING)):
            return Activity.JOINING
        if self.moved and not self.backend.has_socket_ring:
            return Activity.COMPUTING
        if self.dump and self.is_sampled:
            return self._activity_by_stacks(self.dump)
        return self._activity_by_threads(self.last_interval)

    def _activity_by_stacks(self, dump: Dump) -> Activity:
        on_ring = self.backend.has_socket_ring
        if on_ring and dump.is_mlx and dump.workers < len(self.ends) and dump.call:
            return Activity.ABANDONED
        if self._stays(Doing.FENCE_SPIN) and not dump.polling_workers:
            return Activity.FENCE
        if dump.polling_workers or any(map(self._stays, self.backend.wait_frames)):
            return Activity.WAITING
        if on_ring and dump.call:
            return Activity.WAITING if self.last_interval.running else Activity.ABANDONED
        if dump.find(Doing.STREAM_BUSY):
            return Activity.COMPUTING
        if any(map(self._stays, (Doing.CUDA_WAIT, Doing.FENCE_SLOW, Doing.EVAL_WAIT))):
            polls = self.backend.waits_on_gpu and self.polling_threads
            return Activity.WAITING if polls else Activity.GPU_WAIT
        # A thread that a timer or the sampler has woken may wait long for a core.
        busy = self.last_interval.uses_a_core if dump.is_asleep else self.last_interval.is_busy
        return Activity.COMPUTING if busy else Activity.IDLE

    def _activity_by_threads(self, interval: Interval) -> Activity:
        on_ring = self.backend.has_socket_ring
        if self.polling_threads and (self.ends or not on_ring):
            return Activity.WAITING
        if self.process.maps_cuda and interval.napping and len(interval.running) <= 1:
            return Activity.GPU_WAIT
        if interval.is_busy:
            return Activity.COMPUTING
        if on_ring and self.awaited_futures and (self.ends or self.lost_sides):
            return Activity.ABANDONED
        if self.backend.waits_on_gpu and self.gpu_is_saturated and not self.sleeps_on_a_timer:
            return Activity.GPU_WAIT
        return Activity.COMPUTING if self._has_just_evaluated else Activity.IDLE

    @property
    def _has_just_evaluated(self) -> bool:
        """On a loaded node, one short interval can fall between two evaluations."""
        if self.backend.has_socket_ring or not self.last_interval.counts_sleeps:
            return False
        return self.times_moved > 1 and self.seconds_since(self.frozen_since) < _RECENT_S
