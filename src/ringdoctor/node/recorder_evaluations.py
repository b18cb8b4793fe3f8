"""Turning the collectives that a rank builds into those that it runs. MLX is lazy, so they differ.

Reading a graph tells exactly, but takes milliseconds for a model. So once an evaluation has come
out the same a few times, at the same line and after the same calls, it is assumed to do so again.
"""

from __future__ import annotations

import time
from collections import Counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any

    # A channel, how many collectives run on it, and the rest of the line.
    Lines = list[tuple[str, int, bytes]]

# What a line says of its calls. `Known`, in parse/trace.py, has the same values and explains them.
SEEN, ASSUMED, LOOSE, TIED = range(4)
# Processor time for reading graphs: for all of them, and then for those of a new kind.
EVERY_GRAPH_S = 0.1
NEW_GRAPHS_S, NEW_GRAPHS_SHARE = 2.0, 0.005
READS_TO_ASSUME = 2
# Evaluations in a row that build no call are of different kinds, up to this many.
TOLD_APART = 8
KINDS_KEPT = 4096
CALLS_IN_A_LINE = 2048


class Unknown(Exception):
    """From here on, what the rank runs cannot be told."""


class Outcome:
    """What evaluations of one kind have run."""

    def __init__(self, seen: Lines, assumed: Lines, leaves: set[tuple[str, Any]]) -> None:
        self.seen, self.assumed, self.leaves = seen, assumed, leaves
        self.reads_left: float = READS_TO_ASSUME
        self.runs = any(count for _, count, _ in seen)


class Evaluations:
    """A call has a `channel`, and the `fields` that a line shows of it."""

    Unknown = Unknown

    def __init__(self, buffer: Any, reader: Any) -> None:
        # Whether an evaluation may run a collective that was built before the one before it.
        self.has_loose_ends = False
        self._buffer, self._reader = buffer, reader
        self._started_s = time.monotonic()
        self._positions: dict[str, int] = Counter()
        self._outcomes: dict[object, Outcome] = {}
        self._unrun: dict[tuple[str, str], Any] = {}
        self._compiled: set[object] = set()
        self._last_kind: tuple[object, ...] = ()
        self._since_calls = 0
        # By the name of their primitive, the calls that were left unrun and then lost sight of.
        self._forgotten: dict[str, set[Any]] = {}
        self._reads_all = True

    def note(
        self, at: str, calls: list[Any], held: list[Any], outputs: Sequence[object], direct: bool
    ) -> bool:
        """Whether it runs a collective. `held` has the result of each call since the last one.

        `direct` says that the newest result is itself what is evaluated.
        """
        if calls:
            kind = self._last_kind = (at, direct, *calls)
            self._since_calls = 0
        else:
            # A helper's one line may evaluate first what was left over, and then something else.
            self._since_calls = min(self._since_calls + 1, TOLD_APART)
            kind = (at, self._last_kind, self._since_calls)
        outcome = self._outcomes.get(kind)
        # A replay of a compiled function builds nothing, so nothing can be assumed from the calls.
        if not outcome or outcome.reads_left or self._compiled or self._reads_all:
            outcome, lines = self._read(kind, at, calls, held, outputs)
        else:
            lines = outcome.seen if direct and len(calls) == 1 else outcome.assumed
            if self._unrun or outcome.leaves:
                # A primitive that we did not see may be given the address of one that is gone.
                self._forget(outcome.leaves)
        for channel, count, rest in lines:
            position = self._positions[channel]
            self._buffer.append(b"%d %b" % (position, rest))
            self._positions[channel] = position + count
        return outcome.runs

    def _read(
        self, kind: object, at: str, calls: list[Any], held: list[Any], outputs: Sequence[object]
    ) -> tuple[Outcome, Lines]:
        spent_s, known = self._reader.spent_s, self._outcomes.get(kind)
        self._reads_all = spent_s < EVERY_GRAPH_S
        if spent_s > NEW_GRAPHS_S + NEW_GRAPHS_SHARE * (time.monotonic() - self._started_s):
            why = "it compiles collectives" if self._compiled else "its evaluations keep changing"
            raise Unknown(f"{why}, and to read every graph would slow it down")
        graph = self._reader.read(outputs, held)
        if graph is None:
            raise Unknown("several of its threads evaluate at once")
        self._unrun.update((primitive, calls[n]) for n, primitive in graph.held.items())
        guessed = {p: self._guess(p[1]) for p in graph.to_run if p not in self._unrun}
        self._unrun.update(guessed)
        self._compiled.update(graph.left_out.intersection(graph.to_run))
        running = [self._unrun[primitive] for primitive in graph.to_run]
        # A compiled one may also run where we cannot see it, as in np.array.
        left = [(p[1], calls[n]) for n, p in graph.held.items() if p in graph.left_out]
        left += [(p[1], self._unrun[p]) for p in graph.to_run if p in self._compiled]
        new = set(graph.held.values())
        tied = [self._unrun[p] for p in graph.to_run if p not in new and p not in self._compiled]
        for primitive in set(graph.to_run) - self._compiled:
            del self._unrun[primitive]
        self.has_loose_ends = bool(self._unrun or self._forgotten)
        earlier = [calls[n] for n in graph.evaluated]
        seen, assumed = (
            self._lines(how, "", earlier)
            + self._lines(TIED, at, tied)
            + self._lines(LOOSE, at, [call for _, call in left])
            + self._lines(how, at, running)
            for how in (ASSUMED if guessed else SEEN, ASSUMED)
        )
        outcome = Outcome(seen, assumed, set(left))
        # How many were left over may change, and nothing is assumed from a guess.
        if guessed or (known and known.seen != seen):
            outcome.reads_left = float("inf")
        elif known:
            outcome.reads_left = known.reads_left
        outcome.reads_left = max(outcome.reads_left - 1, 0)
        if len(self._outcomes) >= KINDS_KEPT:
            self._outcomes.clear()
        if len(self._unrun) > KINDS_KEPT:
            self._forget(())
        self._outcomes[kind] = outcome
        return outcome, seen

    def _forget(self, leaves: Iterable[tuple[str, Any]]) -> None:
        for name, call in [*leaves, *((p[1], call) for p, call in self._unrun.items())]:
            calls = self._forgotten.setdefault(name, set())
            # Two are enough to know that a guess could be wrong.
            if len(calls) < 2:
                calls.add(call)
        self._unrun.clear()
        self.has_loose_ends = True

    def _guess(self, name: str) -> Any:
        """As for a loss that is summed at every step, and read at every tenth."""
        calls = self._forgotten.get(name, ())
        if len(calls) != 1:
            raise Unknown("it ran a collective whose call is not known")
        return next(iter(calls))

    def _lines(self, how: int, at: str, calls: Sequence[Any]) -> Lines:
        channels: dict[str, Counter[Any]] = {}
        for call in calls:
            if call.channel is not None:
                channels.setdefault(call.channel, Counter())[call.fields] += 1
        if any(len(counts) > CALLS_IN_A_LINE for counts in channels.values()):
            raise Unknown("one evaluation runs too many different collectives")
        return [
            (
                channel,
                0 if how in (LOOSE, TIED) else sum(counts.values()),
                self._buffer.encoded([channel, how, at, [[*f, n] for f, n in counts.items()]]),
            )
            for channel, counts in channels.items()
        ]
