"""Exceptions in a log: Python's tracebacks, and what C++, mlx-lm and exo print of one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ringdoctor.knowledge.frames import RECORDER_FRAME
from ringdoctor.parse.lines import DIGITS_TO_ZERO
from ringdoctor.text import clip

_LINE_CHARS = 2000
_FRAMES_KEPT = 60
# mlx.launch mixes the ranks' output, so other lines may come in the middle of a traceback.
_FOREIGN_LINES = 40

_CUE = re.compile(r'Traceback \(|File "|Error|Exception|terminat|critical exception|thread died')
_HEADER = re.compile(r"(?<!Group )Traceback \(most recent call last\)")
_FRAME = re.compile(r'File "([^"]{1,400})", line (\d{1,7})(?:, in ([\w<>.]+))?')
_ANY_TYPE = re.compile(r"(?:[\w<>]+\.)*[A-Z_]\w*[a-z]\w*(?=: |:?$)")
_ERROR_TYPE = re.compile(r"(?:[\w<>]+\.)*\w*(?:Error|Exception|Interrupt|Exit)(?=: |:?$)")
_CHAIN = re.compile("During handling of the above exception|above exception was the direct cause")
# mpirun --tag-output, and the prefix that loggers of ranks commonly use.
_RANK_TAG = re.compile(r"\[(?:[^],]{1,60},(\d{1,5})\]<std\w+>|rank ?(\d{1,5})\]): ?")
_THREAD = re.compile(r"Exception in thread [^\n]{1,80}:|^Process [\w-]{1,40}:$")
# The interpreter, logging, socketserver, asyncio and uvicorn, each of which carries on.
_IGNORED = re.compile(
    r"Exception ignored|--- Logging error|Exception (?:occurred|happened) during processing"
    r"|exception was never retrieved|Exception in (?:ASGI|callback)"
)
# mlx-lm's server.py, exo's worker/runner/bootstrap.py, libc++abi and libstdc++.
_GENERATION = re.compile(r"generation thread died:(?: (.*)|$)")
_RUNNER = re.compile(r"crashed with critical exception ?(.*)")
_TERMINATING = re.compile(
    r"terminating (?:due to|with) uncaught (?:foreign )?exception(?: of type (.*))?"
    r"|terminate called after throwing an instance of '([^']*)'"
)
_LOGGER = re.compile(r"\b(?:ERROR|WARNING)\b")
_TROUBLE = re.compile(r"(?i)error|exception|traceback|fail|exited with|\[(?:ring|jaccl)\]")
_CALM_LINES = 8
_OUTERMOST = ("<module>", "_run_module_as_main", "")


class Fate(Enum):
    """What an exception ended."""

    PROCESS = auto()
    # C++ aborts the process.
    ABORT = auto()
    THREAD = auto()
    # The one thread of mlx-lm's server that calls MLX.
    GENERATION = auto()
    RUNNER = auto()
    # The program caught and printed it, and may have gone on.
    CAUGHT = auto()
    # A logger printed it, and the program went on.
    LOGGED = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Frame:
    path: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{self.path}:{self.number}" + (f" in {self.function}" if self.function else "")


@dataclass(frozen=True)
class Raised:
    # Its type and message.
    line: str
    fate: Fate
    # Offsets of the traceback's start, and of both ends of the exception's own line.
    start: int
    line_start: int
    end: int
    # Outermost first.
    frames: tuple[Frame, ...] = ()
    # Whether another traceback was printed at the same time, so that frames may be that one's.
    is_mixed: bool = False
    # The first exception of its chain.
    root: "Raised | None" = None
    rank: int | None = None


@dataclass
class _OpenTraceback:
    """A traceback whose last line has not come yet."""

    start: int
    fate: Fate | None
    prefix: str = ""
    root: Raised | None = None
    frames: list[Frame] = field(default_factory=list)
    is_mixed: bool = False


class _Reader:
    """Reads one stream: a rank's tagged lines, or all that have no tag."""

    def __init__(self) -> None:
        self.found: list[Raised] = []
        self.open: list[_OpenTraceback] = []
        # Lines since the last that was part of an exception.
        self.foreign_lines = _FOREIGN_LINES
        self._indented = self._chained = False
        # What the line before a traceback said of it. Alone, that line may be the exception.
        self._preface: Raised | None = None

    def read(self, line: str, start: int, end: int) -> None:
        line = self._without_prefix(line)
        if header := _HEADER.search(line):
            self._begin(start, line[: header.start()])
        elif frame := _FRAME.search(line):
            if frame[1] != RECORDER_FRAME:
                self._add(Frame(frame[1], int(frame[2]), frame[3] or ""), start)
        elif _CHAIN.search(line):
            self._chained = bool(self.found) and self.foreign_lines < 4
            self.foreign_lines = 0
        elif preface := _preface(line, start, end):
            self.finish_preface()
            self._preface, self.foreign_lines = preface, 0
        elif self._preface and self._preface.fate is Fate.ABORT and "what():" in line:
            reason = line.partition("what():")[2].strip()
            self._preface = replace(self._preface, line=f"{self._preface.line}: {reason}", end=end)
        elif not line.strip() or (self.open and line[0] in " \t│╰"):
            return
        elif (_ANY_TYPE if self._indented and self.open else _ERROR_TYPE).match(line[:200]):
            self._end(line, start, end)
        else:
            self._indented = False
            self.foreign_lines += 1
            if self.foreign_lines > 2:
                self.finish_preface()
            if self.foreign_lines >= _FOREIGN_LINES:
                self.open.clear()

    def finish_preface(self) -> None:
        if self._preface and self._preface.line:
            self.found.append(self._preface)
        self._preface = None

    def _without_prefix(self, line: str) -> str:
        """A log collector puts one prefix before every line, in which only the time changes."""
        prefix = self.open[-1].prefix if self.open else ""
        return (
            line[len(prefix) :] if line[: len(prefix)].translate(DIGITS_TO_ZERO) == prefix else line
        )

    def _begin(self, start: int, prefix: str) -> None:
        if self._preface and self._preface.fate is Fate.ABORT:
            self.finish_preface()
        preface, self._preface = self._preface, None
        new = _OpenTraceback(start, None, prefix.translate(DIGITS_TO_ZERO))
        if self._chained:
            last = self.found.pop()
            new.start, new.root = last.start, last.root or last
            new.fate = None if last.fate in (Fate.CAUGHT, Fate.PROCESS) else last.fate
        elif preface:
            new.start, new.fate = preface.start, preface.fate
        self.open = [*self.open[-_FRAMES_KEPT:], new]
        if len(self.open) > 1:
            for one in self.open:
                one.is_mixed = True
        self._chained, self._indented, self.foreign_lines = False, True, 0

    def _add(self, frame: Frame, start: int) -> None:
        # A syntax error has no heading, and a paste may have lost it.
        if not self.open:
            self._begin(start, "")
        for one in self.open:
            one.frames.append(frame)
            del one.frames[1:-_FRAMES_KEPT]
        self._indented, self.foreign_lines = True, 0

    def _end(self, line: str, start: int, end: int) -> None:
        if not self.open:
            # With other lines between them and no traceback, the two are unrelated.
            if self.foreign_lines and self._preface and self._preface.line:
                self.finish_preface()
            self._begin(start, "")
        # Of several, the one whose frames came last is most likely the newest.
        one = self.open.pop()
        # Only an exception that nothing caught has unwound the outermost frame.
        unwound = bool(one.frames) and one.frames[0].function in _OUTERMOST
        fate = one.fate or (Fate.PROCESS if unwound else Fate.CAUGHT)
        frames = tuple(one.frames)
        self.found.append(
            Raised(clip(line), fate, one.start, start, end, frames, one.is_mixed, one.root)
        )
        self._indented, self.foreign_lines = False, 0


def _preface(line: str, start: int, end: int) -> Raised | None:
    for pattern, fate in (
        (_GENERATION, Fate.GENERATION),
        (_RUNNER, Fate.RUNNER),
        (_TERMINATING, Fate.ABORT),
    ):
        if match := pattern.search(line):
            said = next(filter(None, match.groups()), "an exception with no message")
            return Raised(clip(said), fate, start, start, end)
    if _THREAD.search(line):
        return Raised("", Fate.THREAD, start, start, end)
    return Raised("", Fate.NOTHING, start, start, end) if _IGNORED.search(line) else None


def _lines(text: str) -> Iterator[tuple[str, int, int]]:
    start = 0
    for line in text.split("\n"):
        yield line[:_LINE_CHARS].rstrip(), start, start + len(line)
        start += len(line) + 1


def find_exceptions(text: str) -> list[Raised]:
    """In the order of their last lines. `text` must be plain, and the offsets are into it."""
    if not any(cue in text for cue in ("Traceback", "Error", "xception", "terminat", " died")):
        return []
    readers: dict[int | None, _Reader] = defaultdict(_Reader)
    for line, start, end in _lines(text):
        tag = _RANK_TAG.match(line)
        rank = int(tag[1] or tag[2]) if tag else None
        reader = readers[rank]
        if reader.foreign_lines < _FOREIGN_LINES or _CUE.search(line):
            reader.read(line[tag.end() :] if tag else line, start, end)
    for reader in readers.values():
        reader.finish_preface()
    found = [replace(one, rank=rank) for rank, reader in readers.items() for one in reader.found]
    found = [replace(one, fate=Fate.LOGGED) if _was_survived(text, one) else one for one in found]
    return sorted(found, key=lambda one: one.end)


def _was_survived(text: str, raised: Raised) -> bool:
    """One that a script catches at its top level has the outermost frame too."""
    if raised.fate not in (Fate.PROCESS, Fate.CAUGHT) or not raised.frames:
        return False
    before = text[max(raised.start - _LINE_CHARS, 0) : raised.start].split("\n")[-2:]
    *after, _ = text[raised.end : raised.end + _LINE_CHARS].strip().split("\n", _CALM_LINES)
    goes_on = len(after) == _CALM_LINES and not any(map(_TROUBLE.search, after))
    return goes_on and _LOGGER.search(before[0]) is not None
