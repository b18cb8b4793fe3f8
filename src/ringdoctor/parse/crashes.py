"""macOS crash reports: the JSON of an .ips file, Console's text, or a few pasted lines."""

import re
from dataclasses import dataclass

import msgspec

from ringdoctor.text import plain

_SIGNAL = re.compile(
    r"EXC_(?:BAD_ACCESS|CRASH|BREAKPOINT)\b.{0,20}?\b(SIG[A-Z]+)|\b(SIGSEGV|SIGBUS)\b"
)
_CRASHED_THREAD = re.compile(r"Thread \d+ Crashed.*\n((?:.*\S.*\n?){1,200})")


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
    try:
        # An .ips file is two JSON documents: one line of metadata, then the report.
        report = msgspec.json.decode(text.partition("\n")[2] or text, type=_Ips)
        frames = report.threads[report.faulting_thread].frames
        return Crash(report.exception.signal, tuple(frame.symbol for frame in frames), uses_mlx)
    except (msgspec.DecodeError, IndexError, RecursionError):
        pass
    signal, thread = _SIGNAL.search(text), _CRASHED_THREAD.search(text)
    if not signal and not thread:
        return None
    lines = thread[1] if thread else text[signal.start() if signal else 0 :][:20000]
    name = (signal[1] or signal[2]) if signal else "a signal"
    return Crash(name, tuple(" ".join(line.split()) for line in lines.splitlines()), uses_mlx)
