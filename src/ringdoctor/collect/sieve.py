"""Reducing a log of any size to the lines that a parser could use, in one pass."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from ringdoctor.errors import InputError
from ringdoctor.knowledge.messages import NEEDLES
from ringdoctor.limits import MAX_LOG_BYTES, MIB
from ringdoctor.text import byte_size

# A file up to this size is kept whole, since a stack dump needs every line.
WHOLE_BYTES = 4 * MIB
_CHUNK_BYTES = MIB
_LINE_BYTES = 2000
# A message may wrap, and a traceback follows its first line.
_LINES_AFTER = 2
_KEPT_PER_SHAPE = 20
_KEPT_PER_NEEDLE = 2000
_MAX_REMEMBERED = 200_000
_NEEDLES = [(n.encode(), re.compile(re.escape(n.encode()) + rb"[^\n]{0,160}")) for n in NEEDLES]
# Numbers make lines look new, but an errno or an exit code does make them differ.
_NUMBER = re.compile(
    rb"(?<!errno )(?<!error: )(?<!code )(?<!code -)(?<![0-9a-f])[0-9a-f]*[0-9][0-9a-f]*"
)


class Sieve:
    """Keeps the first few lines of each shape, so that a flood cannot hide a rare line."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._shapes: Counter[bytes] = Counter()
        self._per_needle: Counter[bytes] = Counter()

    def sift(self, chunk: bytes) -> bytes:
        lowered = chunk.lower()
        starts = []
        for needle, pattern in _NEEDLES:
            if self._per_needle[needle] < _KEPT_PER_NEEDLE and needle in lowered:
                for tail in self._new_tails(pattern.findall(lowered)):
                    self._per_needle[needle] += 1
                    starts.append(lowered.find(tail))
        spans: list[list[int]] = []
        for start, end in sorted(_with_context(chunk, start) for start in starts):
            if spans and start <= spans[-1][1]:
                spans[-1][1] = max(end, spans[-1][1])
            else:
                spans.append([start, end])
        return b"".join(chunk[start:end] + b"\n" for start, end in spans)

    def _new_tails(self, tails: list[bytes]) -> Iterator[bytes]:
        if len(self._seen) > _MAX_REMEMBERED:
            self._seen.clear()
        fresh = [tail for tail in dict.fromkeys(tails) if tail not in self._seen]
        self._seen.update(fresh)
        shapes = _NUMBER.sub(b"0", b"\n".join(fresh)).split(b"\n")
        kept = 0
        for tail, shape in zip(fresh, shapes, strict=False):
            if self._shapes[shape] < _KEPT_PER_SHAPE and kept < _KEPT_PER_NEEDLE:
                self._shapes[shape] += 1
                kept += 1
                yield tail


def _with_context(chunk: bytes, position: int) -> tuple[int, int]:
    start = max(chunk.rfind(b"\n", max(position - 200, 0), position) + 1, position - 200, 0)
    end = position
    for _ in range(1 + _LINES_AFTER):
        newline = chunk.find(b"\n", end + 1, end + _LINE_BYTES)
        if newline < 0:
            return start, min(end + _LINE_BYTES, len(chunk))
        end = newline
    return start, end


def excerpt(head: bytes, rest: BinaryIO, name: str) -> bytes:
    """`head` is what was already read: up to one byte more than WHOLE_BYTES."""
    if len(head) <= WHOLE_BYTES:
        return head
    sieve, kept, total = Sieve(), [], 0
    chunk = head
    while chunk:
        # Ending on a whole line keeps a message from being cut in two.
        chunk += rest.readline(_CHUNK_BYTES)
        total += len(chunk)
        if total > MAX_LOG_BYTES:
            raise too_long(name)
        kept.append(sieve.sift(chunk))
        chunk = rest.read(_CHUNK_BYTES)
    return b"".join(kept)


def too_long(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {byte_size(MAX_LOG_BYTES)} for a log")
