"""What one process's threads did between two readings."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from ringdoctor.parse.processes import Thread
from ringdoctor.platforms.platform import Reading

# A worker that polls a socket spends about 70% of its time in the kernel; compute, under 10%.
POLLING_SYSTEM_SHARE = 0.3
# Below this much CPU time between readings, a thread's lifetime totals are the better measure.
_ENOUGH_CPU_S = 0.1
_NAPS_PER_S = 200
# A thread sleeps once to stop and once more as it goes back to its wait, and may meet a lock.
_SLEEPS_PER_PAUSE = 3
_CPU_S_PER_PAUSE = 0.025
# Of a core. A progress bar or an idle web server takes far less.
_WORKING_SHARE = 0.02
_HEAVY_SHARE = 0.25
_SPINNING_SHARE = 0.8
_STARVED_SHARE = 0.1
# A new Python thread may wait this often for the interpreter's lock.
_SLEEPS_TO_START = 2


class Progress(Enum):
    """Whether a rank finished an evaluation."""

    YES = auto()
    # Some thread woke, which may be the one that evaluates or a timer.
    MAYBE = auto()
    NO = auto()


@dataclass(frozen=True)
class Change:
    """One thread, at two readings."""

    before: Thread
    now: Thread
    # How often we paused it meanwhile.
    pauses: int = 0

    @property
    def cpu_s(self) -> float:
        before, now = self.before, self.now
        return (now.user_s - before.user_s) + (now.system_s - before.system_s)

    @property
    def busy_s(self) -> float:
        """On a core or, where the kernel counts it, queued for one."""
        before, now = self.before.runnable_s, self.now.runnable_s
        return self.cpu_s if before is None or now is None else now - before

    @property
    def system_share(self) -> float:
        return (self.now.system_s - self.before.system_s) / self.cpu_s if self.cpu_s else 0.0

    @property
    def sleeps(self) -> int:
        sleeps = (self.now.sleeps or 0) - (self.before.sleeps or 0)
        return max(sleeps - self.pauses * _SLEEPS_PER_PAUSE, 0)

    @property
    def stays_runnable(self) -> bool:
        return self.before.state == self.now.state == "R"

    def sleeps_in(self, function: str) -> bool:
        return function in self.before.sleeps_in or function in self.now.sleeps_in

    @property
    def polls_a_socket(self) -> bool:
        before, now = self.before, self.now
        if now.is_main or now.page_faults != before.page_faults or now.state == "D":
            return False
        if self.cpu_s >= _ENOUGH_CPU_S:
            return now.system_s - before.system_s >= POLLING_SYSTEM_SHARE * self.cpu_s
        return now.system_s >= POLLING_SYSTEM_SHARE * (now.user_s + now.system_s)


@dataclass(frozen=True)
class Interval:
    """The threads that were there at both readings."""

    changes: tuple[Change, ...] = ()
    span_s: float = 0.0

    @classmethod
    def between(cls, first: Reading, second: Reading) -> "Interval":
        if not (first.state and second.state):
            return cls()
        earlier = {thread.number: thread for thread in first.state.threads}
        pauses = second.pauses - first.pauses
        both = (thread for thread in second.state.threads if thread.number in earlier)
        changes = (Change(earlier[thread.number], thread, pauses) for thread in both)
        return cls(tuple(changes), second.time_s - first.time_s)

    @cached_property
    def counts_sleeps(self) -> bool:
        """If not, only CPU time shows that a thread ran, in steps of 10 ms."""
        return any(None not in (c.before.sleeps, c.now.sleeps) for c in self.changes)

    @cached_property
    def running(self) -> list[Change]:
        return [
            c
            for c in self.changes
            # On an overloaded node a spinning thread gets little CPU, but it stays runnable.
            if (c.before.state in "RD" and c.now.state in "RD") or self._is_heavy(c)
        ]

    @property
    def uses_a_core(self) -> bool:
        return any(map(self._is_heavy, self.changes))

    def _is_heavy(self, change: Change) -> bool:
        return change.cpu_s > _HEAVY_SHARE * self.span_s

    @property
    def is_busy(self) -> bool:
        """Python's thread and MLX's take turns, so on a loaded node neither may stand out."""
        if self.counts_sleeps:
            # Their turns would be progress. A timer that waits for a core is not busy.
            return any(self._is_heavy(c) or not c.sleeps for c in self.running)
        at_first = any(change.before.state == "R" for change in self.changes)
        return bool(self.running) or (at_first and any(c.now.state == "R" for c in self.changes))

    @cached_property
    def spinning(self) -> list[Change]:
        """Threads that never rested, as one that polls for a peer. MLX never polls on the main."""
        return [c for c in self.changes if not c.now.is_main and self._never_rests(c)]

    @property
    def may_poll(self) -> list[Change]:
        """Those of them that can be MLX's stream thread, which sleeps between evaluations.

        In a first evaluation it has not slept yet, but then the main thread waits for it.
        """
        if not any(c.now.is_main and c.now.parked is False for c in self.changes):
            return self.spinning
        return [c for c in self.spinning if c.now.sleeps is None or c.now.sleeps > _SLEEPS_TO_START]

    @property
    def is_starved(self) -> bool:
        """Whether its threads that never rest hardly get a core."""
        return any(change.cpu_s < _STARVED_SHARE * self.span_s for change in self.spinning)

    def _never_rests(self, change: Change) -> bool:
        if not self.counts_sleeps:
            return change.stays_runnable or change.cpu_s > _SPINNING_SHARE * self.span_s
        return change.stays_runnable and not change.sleeps

    @cached_property
    def napping(self) -> list[Change]:
        """Threads that poll between short sleeps, as cu::event_wait does."""
        return [
            c
            for c in self.changes
            if c.sleeps_in("nanosleep")
            and c.now.wake_ups - c.before.wake_ups > self.span_s * _NAPS_PER_S
        ]

    def _works(self, change: Change) -> bool:
        # One step of the clock can come of any wake-up.
        return change.cpu_s >= max(_WORKING_SHARE * self.span_s, 0.015)

    @property
    def main_naps(self) -> bool:
        """As in MPI_Init, which sleeps for 100 microseconds at a time. Load makes that rarer."""
        return any(c.now.is_main and c.sleeps > 5 * self.span_s for c in self.changes)

    @property
    def hand_overs(self) -> int:
        """The sleeps of the threads that wake each other, which go with the evaluations."""
        return sum(
            change.sleeps for change in self.changes if change.before.parked or change.now.parked
        )

    @property
    def main_works(self) -> bool:
        return any(change.now.is_main and self._works(change) for change in self.changes)

    def progress(self, evaluator: int | None) -> Progress:
        """`evaluator` is the number of the thread that calls eval, if a stack has shown it."""
        return self._by_sleeps() if self.counts_sleeps else self._by_cpu_time(evaluator)

    def _by_sleeps(self) -> Progress:
        """The thread that evaluates and MLX's own wake each other, and wait with no time limit.

        Loaders, progress bars and servers that wake by themselves wait with one.
        """
        woken = [change for change in self.changes if change.sleeps]
        if parked := [change for change in woken if change.before.parked or change.now.parked]:
            # Beside a thread that polls, one alone may be a logger that a heartbeat feeds.
            alone = self.spinning and len(parked) == 1 and not parked[0].now.is_main
            return Progress.MAYBE if alone else Progress.YES
        unread = [c for c in woken if c.now.parked is None and c.sleeps_in("futex")]
        if any(change.now.is_main for change in unread):
            return Progress.YES
        # tqdm's monitor wakes once in ten seconds.
        often = any(change.sleeps >= max(2, self.span_s / 2) for change in unread)
        if often:
            return Progress.MAYBE if self.spinning else Progress.YES
        return Progress.NO

    def _by_cpu_time(self, evaluator: int | None) -> Progress:
        resting = (change for change in self.changes if change not in self.spinning)
        ran = [change for change in resting if change.cpu_s > change.pauses * _CPU_S_PER_PAUSE]
        if any(change.now.number == evaluator for change in self.changes):
            return Progress.YES if any(c.now.number == evaluator for c in ran) else Progress.NO
        if any(map(self._works, ran)):
            return Progress.YES
        return Progress.MAYBE if ran else Progress.NO
