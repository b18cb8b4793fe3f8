"""Reducing a log of any size to the lines that a parser could use, in one pass.

A needle is a word or two of a known message. A line's shape is its text from the needle on, without
the numbers and ids that differ from one repeat to the next.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

from ringdoctor.errors import InputError
from ringdoctor.inputs.search import found_in
from ringdoctor.inputs.stream import Stream
from ringdoctor.inputs.tracebacks import TRACEBACK_BYTES_BEFORE, Tracebacks
from ringdoctor.knowledge.messages import NEEDLES
from ringdoctor.limits import MAX_LOG_BYTES, MIB
from ringdoctor.text import byte_size

# A file up to this size is kept whole, since a stack dump needs every line.
WHOLE_BYTES = 4 * MIB
# So is the end of a longer one, which holds the newest run and its last words.
END_BYTES = 128 * 1024
CHUNK_BYTES = MIB
# A message may wrap, so the lines around a needle are kept with it.
# CRLF counts as two line ends.
_LINE_ENDS_BEFORE = 2
_LINE_ENDS_AFTER = 5
_BYTES_AFTER = 2000
_BYTES_BEFORE = 400
_KEPT_PER_SHAPE = 20
_KEPT_BYTES_PER_NEEDLE = 512 * 1024
# A phrase runs from a needle to the end of its line, or this far.
_PHRASE_BYTES = 160
_SAMPLE_BYTES = 32 * 1024

_DIGITS = b"0123456789"
_LOWER = bytes(range(256)).lower().replace(b"\r", b"\n")
# Numbers and ids make phrases look new, but an errno or an exit code does make them differ.
_VARYING = _DIGITS + b"abcdef"
_ERRNO = re.compile(rb"err(?:no|or:) \d{1,4}")
_EXIT_CODE = re.compile(rb"(?:code |=|flag: )-?\d{1,3}")
_WITH_EXIT_CODE = (b"node with rank", b"terminated", b"fast synch flag")

Span = tuple[int, int]
Shape = tuple[bytes, bytes]


class _Needle:
    """Keeps the first few lines of each shape, so that a flood cannot hide a rare line."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self.without_ids = text.translate(None, _VARYING)
        self.room_bytes = _KEPT_BYTES_PER_NEEDLE
        self._phrase = re.compile(re.escape(text) + rb"[^\n]{0,%d}" % _PHRASE_BYTES)
        self._code = _EXIT_CODE if text in _WITH_EXIT_CODE else _ERRNO
        self._kept: Counter[Shape] = Counter()
        self._full: set[Shape] = set()

    def spans(self, lowered: bytes, start: int, stop: int) -> Iterator[Span]:
        counts = Counter(self._phrase.findall(lowered, start))
        # No Python code runs for each line of a flood.
        bare = b"\n".join(counts).translate(None, _VARYING).split(b"\n")
        codes = list(map(b" ".join, map(self._code.findall, counts)))
        if self._full.issuperset(zip(bare, codes, strict=False)):
            return
        shapes = zip(bare, codes, strict=True)
        for (phrase, count), shape in zip(counts.items(), shapes, strict=True):
            if shape in self._full:
                continue
            ending = b"\n" if len(phrase) < len(self.text) + _PHRASE_BYTES else b""
            # Phrases come in order of first appearance, so one pass finds them all.
            start = position = lowered.find(phrase + ending, start)
            # Half of the room is saved for shapes that have not been seen yet.
            allowed = _KEPT_PER_SHAPE if self.room_bytes > _KEPT_BYTES_PER_NEEDLE // 2 else 1
            for left in reversed(range(min(count, allowed - self._kept[shape]))):
                if not 0 <= position < stop or self.room_bytes <= 0:
                    break
                first, last = _context(lowered, position)
                self.room_bytes -= last - first
                self._kept[shape] += 1
                yield first, last
                position = lowered.find(phrase + ending, position + 1) if left else -1
            if self._kept[shape] >= allowed:
                self._full.add(shape)
            if not 0 <= start < stop or self.room_bytes <= 0:
                return


def _spans(needles: list[_Needle], window: bytes, start: int, stop: int) -> list[Span]:
    """The lines around the needles that begin between `start` and `stop`."""
    window = window[: stop + _BYTES_AFTER]
    needles = [needle for needle in needles if needle.room_bytes > 0]
    # Where lines repeat, searching each distinct one once is quicker than searching them all.
    if len(_distinct(window[-_SAMPLE_BYTES:])) < _SAMPLE_BYTES // 4:
        found = found_in(_distinct(window), (needle.without_ids for needle in needles))
        present = [needle for needle in needles if needle.without_ids in found]
        lowered = window.translate(_LOWER) if present else b""
    else:
        lowered = window.translate(_LOWER)
        found = found_in(lowered, (needle.text for needle in needles))
        present = [needle for needle in needles if needle.text in found]
    return [span for needle in present for span in needle.spans(lowered, start, stop)]


def _distinct(lines: bytes) -> bytes:
    """Without their numbers and ids the lines of most logs repeat, so little is left to search."""
    return b"\n".join(set(lines.translate(_LOWER, _VARYING + b"ABCDEF").split(b"\n")))


def _context(window: bytes, position: int) -> Span:
    floor, ceiling = max(position - _BYTES_BEFORE, 0), position + _BYTES_AFTER
    before = window[floor:position].rsplit(b"\n", _LINE_ENDS_BEFORE + 1)[-_LINE_ENDS_BEFORE - 1 :]
    after = window[position:ceiling].split(b"\n", _LINE_ENDS_AFTER)[:_LINE_ENDS_AFTER]
    return position - len(b"\n".join(before)), position + len(b"\n".join(after))


def excerpt(
    head: bytes, rest: BinaryIO | Stream, name: str, whole_bytes: int = WHOLE_BYTES
) -> bytes:
    """`head` is what was already read: up to one byte more than `whole_bytes`."""
    if len(head) <= whole_bytes:
        return head
    needles = [_Needle(text.encode()) for text in NEEDLES]
    kept, tracebacks = bytearray(), Tracebacks()
    window, start, total = head, 0, len(head)
    # Where in the window the last kept part ends.
    kept_to = 0
    while True:
        chunk = rest.read(CHUNK_BYTES)
        total += len(chunk)
        if total > MAX_LOG_BYTES:
            raise too_long(name)
        # Windows overlap, so that no message is cut in two, even on a line with no end.
        stop = len(window) - END_BYTES
        ending = [] if chunk else [(_context(window, stop)[0], len(window))]
        spans = [*_spans(needles, window, start, stop), *tracebacks.spans(window, start, stop)]
        for first, last in sorted(spans + ending):
            if last > kept_to:
                kept += b"\n" + window[first:last] if first > kept_to else window[kept_to:last]
                kept_to = last
        if not chunk:
            return bytes(kept)
        dropped = stop - TRACEBACK_BYTES_BEFORE
        window, start, kept_to = window[dropped:] + chunk, stop - dropped, kept_to - dropped


def too_long(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {byte_size(MAX_LOG_BYTES)} for a log")
