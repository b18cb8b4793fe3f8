"""A rank's trace: one mapped file of a fixed size, which another process reads at any time.

It starts with counters, then has slots that each hold one line of JSON, and ends with a ring of
lines. A line is written before the counter that announces it.
"""

from __future__ import annotations

import itertools
import json
import mmap
import os

# The counters. STEPS is odd while the rank evaluates.
WRITTEN, BUILT, STEPS, ANSWERS = range(4)
COUNTER_BYTES = 64
SLOT_BYTES = 1024
SLOTS = ("process", "ending", "blind", "at", "line")
RECENT = 16
RECENT_AT = COUNTER_BYTES + len(SLOTS) * SLOT_BYTES
RING_AT = RECENT_AT + RECENT * SLOT_BYTES
RING_BYTES = 4 << 20


def encoded(value: object) -> bytes:
    """A file's name may hold bytes that are no text."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return text.encode(errors="replace") + b"\n"


def slot_at(name: str) -> int:
    return COUNTER_BYTES + SLOTS.index(name) * SLOT_BYTES


def for_slot(value: object) -> bytes:
    """Only a text can be too long, and it loses its end."""
    while len(data := encoded(value)) > SLOT_BYTES:
        value = str(value)[: len(str(value)) // 2]
    return data


class Buffer:
    """The writing end. Its mapping outlives the file, so removing that never harms the rank."""

    encoded, for_slot = staticmethod(encoded), staticmethod(for_slot)

    def __init__(self, folder: str, rank: int, size: int) -> None:
        # A shell script may run several jobs in turn.
        for run in itertools.count():
            self.path = os.path.join(folder, f"{rank}.{run}.trace")
            try:
                descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                break
            except FileExistsError:
                continue
        with open(descriptor, "wb") as file:
            # On a full disk, a write to a hole in a mapping would be a SIGBUS.
            file.write(bytes(RING_AT + RING_BYTES))
            file.flush()
            self._map = mmap.mmap(descriptor, RING_AT + RING_BYTES)
        self._counters = memoryview(self._map)[:COUNTER_BYTES].cast("Q")
        self._at = slot_at("at")
        self._recent = list(range(RECENT_AT, RING_AT, SLOT_BYTES))
        self._written = self._built = self._steps = 0
        self._map.seek(RING_AT)
        self.put("process", [rank, run, os.getpid(), size])

    def put(self, name: str, value: object) -> None:
        slot = for_slot(value)
        self._map[slot_at(name) : slot_at(name) + len(slot)] = slot

    def built(self, slot: bytes) -> None:
        start = self._recent[self._built % RECENT]
        self._map[start : start + len(slot)] = slot
        self._counters[BUILT] = self._built = self._built + 1

    def enter(self, slot: bytes) -> None:
        self._map[self._at : self._at + len(slot)] = slot
        self._counters[STEPS] = self._steps = (self._steps + 1) | 1

    def leave(self) -> None:
        self._counters[STEPS] = self._steps = (self._steps | 1) + 1

    def append(self, line: bytes) -> None:
        try:
            self._map.write(line)
        except ValueError:
            room = len(self._map) - self._map.tell()
            self._map.write(line[:room])
            self._map.seek(RING_AT)
            self._map.write(line[room:])
        self._counters[WRITTEN] = self._written = self._written + len(line)

    def answer(self, line: str) -> None:
        self.put("line", line)
        self._counters[ANSWERS] += 1


class View:
    """The reading end."""

    def __init__(self, path: str) -> None:
        """Raises ValueError while the rank is still making the file."""
        with open(path, "rb") as file:
            self._map = mmap.mmap(file.fileno(), RING_AT + RING_BYTES, access=mmap.ACCESS_READ)
        self._counters = memoryview(self._map)[:COUNTER_BYTES].cast("Q")
        self._read = 0
        if not self.slot("process"):
            raise ValueError("the trace has no header yet")

    @property
    def progress(self) -> tuple[int, int]:
        return self._counters[STEPS], self._counters[BUILT]

    @property
    def answers(self) -> int:
        return self._counters[ANSWERS]

    def slot(self, name: str) -> object:
        return self._slot_at(slot_at(name))

    def recent(self) -> list[object]:
        """The collectives that were built last, oldest first."""
        built = self._counters[BUILT]
        # The oldest slot is the one that is written next.
        numbers = range(max(built - RECENT + 1, 0), built)
        return list(
            filter(None, (self._slot_at(RECENT_AT + n % RECENT * SLOT_BYTES) for n in numbers))
        )

    def new_lines(self) -> tuple[list[bytes], bool]:
        """With whether some before them were overwritten unread."""
        end = self._counters[WRITTEN]
        start = max(self._read, end - RING_BYTES)
        first = RING_AT + start % RING_BYTES
        data = self._map[first : first + end - start]
        data += self._map[RING_AT : RING_AT + end - start - len(data)]
        # The rank has gone on meanwhile, and may be in the middle of a line.
        safe = self._counters[WRITTEN] - RING_BYTES * 3 // 4
        lost, self._read = safe > self._read, end
        if lost:
            data = data[max(safe - start, 0) :].partition(b"\n")[2]
        return data.splitlines(), lost

    def _slot_at(self, start: int) -> object:
        """None if it is empty, or was caught while it changed."""
        data = self._map[start : start + SLOT_BYTES]
        if data != self._map[start : start + SLOT_BYTES]:
            return None
        try:
            return json.loads(data.partition(b"\n")[0])
        except ValueError:
            return None
