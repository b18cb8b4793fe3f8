"""One rank: its place in the ring, its ring sockets, and what it is doing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from itertools import pairwise

from ringdoctor.backends import NO_BACKEND
from ringdoctor.backends.backend import Backend
from ringdoctor.cluster.model import Endpoint, Ring
from ringdoctor.knowledge.frames import JOINING, Doing
from ringdoctor.parse.processes import Process, Thread
from ringdoctor.parse.sockets import CLOSED, ESTABLISHED, LISTEN, SYN_SENT, Socket
from ringdoctor.parse.stacks import Dump
from ringdoctor.platforms.platform import Reading

LEFT = "left"
RIGHT = "right"
# A worker that polls a socket spends about 70% of its time in the kernel; compute, under 10%.
_POLLING_SYSTEM_SHARE = 0.3
# Below this much CPU time between readings, a thread's lifetime totals are the better measure.
_ENOUGH_CPU_S = 0.1
_POLLING_WAKE_UPS_PER_S = 200
# A healthy rank passes through a fence all the time; a wedged one never leaves it.
_CONSTANT_SHARE = 0.95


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
    """A rank's end of one ring connection. The left one was accepted, the right one dialled."""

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
    def threads(self) -> tuple[Thread, ...]:
        state = self.readings[-1].state if self.readings else None
        return state.threads if state else ()

    @property
    def sockets(self) -> tuple[Socket, ...]:
        return (self.readings[-1].sockets if self.readings else None) or ()

    @property
    def watched_s(self) -> float:
        return self.readings[-1].time_s - self.readings[0].time_s if self.readings else 0.0

    def neighbour(self, side: str) -> int | None:
        if self.number is None or not self.size:
            return None
        return (self.number + (1 if side == RIGHT else -1)) % self.size

    def entry(self, number: int | None) -> tuple[Endpoint, ...]:
        """What this rank's hostfile lists for a rank."""
        known = self.ring and number is not None and number < len(self.ring)
        return self.ring[number] if self.ring and number is not None and known else ()

    def side_of(self, socket: Socket) -> str | None:
        if self.ring is None:
            return self.inferred_sides.get((socket.local, socket.peer))
        if any(socket.local.port == own.port for own in self.entry(self.number)):
            return LEFT
        ahead = self.entry(self.neighbour(RIGHT))
        return RIGHT if any(socket.peer.port == other.port for other in ahead) else None

    def ends_at(self, reading: Reading) -> list[End]:
        connected = (s for s in reading.sockets or () if s.state not in (LISTEN, SYN_SENT, CLOSED))
        return [End(side, socket) for socket in connected if (side := self.side_of(socket))]

    @cached_property
    def ends(self) -> list[End]:
        return self.ends_at(self.readings[-1]) if self.readings else []

    @cached_property
    def handshakes(self) -> list[Socket]:
        """Its ring listener or its unanswered dial. A formed ring has neither."""
        return [s for s in self.sockets if s.state in (LISTEN, SYN_SENT) and self.side_of(s)]

    @property
    def unread_bytes(self) -> int:
        # In CLOSE_WAIT, Linux counts the peer's FIN as one byte.
        return sum(end.socket.recv_queue for end in self.ends if end.socket.recv_queue > 1)

    @cached_property
    def _moves(self) -> list[int]:
        """The indices of the readings that differ from the one before."""
        marks = [self._progress(reading) for reading in self.readings]
        return [
            index
            for index, (before, now) in enumerate(pairwise(marks), 1)
            if any(before.get(ends, mark) != mark for ends, mark in now.items())
        ]

    @property
    def times_moved(self) -> int:
        return len(self._moves)

    @property
    def frozen_since(self) -> int:
        """The index of the first reading after which nothing moved."""
        return max(self._moves, default=0)

    def _progress(self, reading: Reading) -> dict[object, object]:
        marks: dict[object, object] = {}
        for socket in (end.socket for end in self.ends_at(reading)):
            if socket.state != ESTABLISHED:
                continue  # A FIN is counted as a byte, but it is no progress.
            received, sent = socket.received_bytes or 0, socket.sent_bytes
            if socket.since_sent_s is None:
                # macOS counts retransmissions and window probes too, and those are no progress.
                received //= 64 if socket.recv_queue else 1
                sent = None if socket.send_queue else sent
            marks[socket.local, socket.peer] = received, sent, socket.recv_queue, socket.send_queue
        return marks

    @property
    def leaves_data_unread(self) -> bool:
        """Whether it has neither read nor written. Its buffers may fill all the same."""

        def handled(reading: Reading) -> list[tuple[int, int]]:
            sockets = (end.socket for end in self.ends_at(reading))
            return sorted(
                ((s.received_bytes or 0) - s.recv_queue, (s.sent_bytes or 0) + s.send_queue)
                for s in sockets
            )

        return bool(self.unread_bytes) and handled(self.readings[0]) == handled(self.readings[-1])

    @property
    def moved(self) -> bool:
        return len(self.readings) > 1 and self.frozen_since == len(self.readings) - 1

    @cached_property
    def quiet_s(self) -> float | None:
        """How long its ring sockets have been still. None if there is no counter to tell."""
        sockets = [end.socket for end in self.ends]
        if len(self.readings) < 2 or any(socket.received_bytes is None for socket in sockets):
            return None
        watched_s = self.readings[-1].time_s - self.readings[self.frozen_since].time_s
        ages = [socket.since_received_s for socket in sockets]
        ages += [socket.since_sent_s for socket in sockets if not socket.send_queue]
        known = [age for age in ages if age is not None]
        return max(watched_s, min(known)) if known and self.frozen_since == 0 else watched_s

    @cached_property
    def _thread_pairs(self) -> list[tuple[Thread, Thread]]:
        before = self.readings[-2].state if len(self.readings) > 1 else None
        earlier = {thread.number: thread for thread in before.threads} if before else {}
        return [(earlier[t.number], t) for t in self.threads if t.number in earlier]

    @cached_property
    def _running(self) -> list[tuple[Thread, Thread]]:
        span_s = self.readings[-1].time_s - self.readings[-2].time_s if self._thread_pairs else 0
        return [
            (before, now)
            for before, now in self._thread_pairs
            # On an overloaded node a spinning thread gets little CPU, but it stays runnable.
            if (before.state in "RD" and now.state in "RD") or _cpu_s(before, now) > span_s / 4
        ]

    @property
    def _is_busy(self) -> bool:
        """Python's thread and MLX's take turns, so on a loaded node neither may stand out."""
        moments = zip(*self._thread_pairs, strict=True)
        return bool(self._running) or all(any(t.state == "R" for t in ts) for ts in moments)

    @cached_property
    def polling_threads(self) -> list[Thread]:
        """Threads that behave as a socket worker with a pending task does."""
        if self.waits_are_visible and self.awaited_futures == 0:
            return []  # Nothing waits for them, so they do other work, such as copying a file.
        return [now for before, now in self._running if _polls_a_socket(before, now)]

    @property
    def surely_waits(self) -> bool:
        """Whether more than a busy thread shows that it waits for a peer."""
        return bool(self.dump and self.dump.whole) or bool(self.awaited_futures)

    @property
    def also_computes(self) -> bool:
        """Whether something runs beside its pollers, and so might yet send what a peer needs."""
        if self.dump and self.dump.whole:
            return bool(self.dump.find(Doing.STREAM_BUSY))
        return len(self._running) > len(self.polling_threads)

    @cached_property
    def lost_sides(self) -> list[str]:
        """Where it has fewer connections than its hostfile gives it."""
        if not self.readings or self.readings[-1].sockets is None:
            return []
        wanted = len(self.entry(self.number)) or int(bool(self.inferred_sides))
        return [s for s in (LEFT, RIGHT) if sum(end.side == s for end in self.ends) < wanted]

    @cached_property
    def awaited_futures(self) -> int | None:
        """How many threads wait for a socket worker's result. None if that may not be read."""
        threads = [thread for pair in self._thread_pairs for thread in pair]
        if not threads or any(thread.awaits_future is None for thread in threads):
            return None
        return sum(bool(a.awaits_future and b.awaits_future) for a, b in self._thread_pairs)

    @property
    def main_thread_blocked(self) -> bool:
        return any(thread.is_main and "futex" in thread.sleeps_in for thread in self.threads)

    def _stays(self, doing: Doing) -> bool:
        found = self.dump.find(doing) if self.dump else []
        return any(thread.share >= _CONSTANT_SHARE for thread in found)

    @cached_property
    def activity(self) -> Activity:
        """What it does while the ring is still. Meaningless for a job whose bytes move."""
        if not self.alive:
            return Activity.GONE
        if not self._thread_pairs:
            return Activity.UNKNOWN
        if all(before.state == now.state == "T" for before, now in self._thread_pairs):
            return Activity.STOPPED
        if self.handshakes or (self.dump and self.dump.find(*JOINING)):
            return Activity.JOINING
        if self.dump and self.dump.whole:
            return self._activity_by_stacks(self.dump)
        if self.polling_threads and self.ends:
            return Activity.WAITING
        if self._polls_cuda() and len(self._running) <= 1:
            return Activity.GPU_WAIT
        if self._is_busy:
            return Activity.COMPUTING
        if self.awaited_futures and self.backend.has_socket_ring and self.ends:
            return Activity.ABANDONED
        return Activity.IDLE

    def _activity_by_stacks(self, dump: Dump) -> Activity:
        if (
            self.backend.has_socket_ring
            and dump.is_mlx
            and dump.workers < len(self.ends)
            and dump.call
        ):
            return Activity.ABANDONED
        if self._stays(Doing.FENCE_SPIN) and not dump.polling_workers:
            return Activity.FENCE
        if dump.polling_workers or any(map(self._stays, self.backend.wait_frames)):
            return Activity.WAITING
        if self.backend.has_socket_ring and dump.call:
            return Activity.ABANDONED if not self._running else Activity.WAITING
        if dump.find(Doing.STREAM_BUSY):
            return Activity.COMPUTING
        if any(map(self._stays, (Doing.CUDA_WAIT, Doing.FENCE_SLOW, Doing.EVAL_WAIT))):
            return Activity.GPU_WAIT
        return Activity.COMPUTING if self._is_busy else Activity.IDLE

    def _polls_cuda(self) -> bool:
        """cu::event_wait naps in a loop, which shows as a stream of wake-ups."""
        span_s = self.readings[-1].time_s - self.readings[-2].time_s
        return self.process.maps_cuda and any(
            "nanosleep" in now.sleeps_in + before.sleeps_in
            and now.wake_ups - before.wake_ups > span_s * _POLLING_WAKE_UPS_PER_S
            for before, now in self._thread_pairs
        )


def _cpu_s(before: Thread, now: Thread) -> float:
    return now.user_s + now.system_s - before.user_s - before.system_s


def _polls_a_socket(before: Thread, now: Thread) -> bool:
    if now.is_main or now.page_faults != before.page_faults or now.state == "D":
        return False
    if _cpu_s(before, now) >= _ENOUGH_CPU_S:
        return now.system_s - before.system_s >= _POLLING_SYSTEM_SHARE * _cpu_s(before, now)
    return now.system_s >= _POLLING_SYSTEM_SHARE * (now.user_s + now.system_s)
