"""macOS crash reports: the JSON of an .ips file, Console's text, or a few pasted lines."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

import msgspec

from ringdoctor.text import plain

_SIGNAL = re.compile(
    r"EXC_(?:BAD_ACCESS|CRASH|BREAKPOINT)\b.{0,20}?\b(SIG[A-Z]+)|\b(SIGSEGV|SIGBUS)\b"
)
_CRASHED_THREAD = re.compile(r"Thread \d+ Crashed")
_NEXT_SECTION = re.compile(r"\bThread \d+\b|Binary Images:")
# The innermost frame of abort(), with which a pasted backtrace may start.
_ABORT = re.compile(r"\b__pthread_kill\b")
_EXCERPT_CHARS = 20_000


@dataclass(frozen=True)
class Crash:
    signal: str
    # Of the thread that crashed, innermost first.
    frames: tuple[str, ...]
    uses_mlx: bool


class _Frame(msgspec.Struct):
    symbol: str = ""


class _Thread(msgspec.Struct):
    frames: list[_Frame] = []


class _Exception(msgspec.Struct):
    signal: str = ""


class _Ips(msgspec.Struct, rename="camel"):
    exception: _Exception
    faulting_thread: int
    threads: list[_Thread]


def parse_crash(text: str) -> Crash | None:
    """None if the text reports no crash."""
    text = plain(text).strip()
    uses_mlx = bool(re.search(r"libmlx|mlx::core|jaccl::", text))
    # An .ips file is two JSON documents: one line of metadata, then the report.
    for document in (text.partition("\n")[2], text):
        with suppress(msgspec.DecodeError, IndexError, RecursionError):
            report = msgspec.json.decode(document, type=_Ips)
            frames = report.threads[report.faulting_thread].frames
            return Crash(report.exception.signal, tuple(frame.symbol for frame in frames), uses_mlx)
    signal, thread = _SIGNAL.search(text), _CRASHED_THREAD.search(text)
    start = thread or signal or _ABORT.search(text)
    if start is None:
        return None
    excerpt = text[start.start() : start.start() + _EXCERPT_CHARS]
    lines = [" ".join(line.split()) for line in excerpt.splitlines()]
    if thread:
        # A paste may double every line break, so a blank line ends nothing.
        lines = list(takewhile(lambda line: not _NEXT_SECTION.search(line), lines[1:]))
    name = (signal[1] or signal[2]) if signal else "a signal"
    return Crash(name, tuple(filter(None, lines)), uses_mlx)
