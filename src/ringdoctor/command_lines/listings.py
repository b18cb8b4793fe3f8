"""Commands as a node lists them: in /proc, by ps, and above py-spy's stacks."""

import re

from msgspec.structs import replace

from ringdoctor.command_lines.allowed import KNOWN_PROGRAM, RUNNER_MARK
from ringdoctor.command_lines.arguments import CUT, harmless, harmless_joined
from ringdoctor.evidence import Capture

PS_ROW = re.compile(r"(?m)^( *(\d+) +\d+ +[\d:-]+ +)(.*)")
# py-spy's title repeats the arguments, on as many lines as they have.
PY_SPY_THREADS = re.compile(r"(?ms)^Thread \w+ \(.*")

_COMMAND_CHARS = 400
# Of a longer command, this many of the names that tell what it is are kept too.
_LATE_NAMES = 8
_ROWS_SHOWN = 3


def command_of_cmdline(cmdline: str) -> str:
    """From /proc/PID/cmdline. A process that sets its own title leaves one joined text there."""
    argv = cmdline.rstrip("\0").split("\0")
    if len(argv) == 1:
        return command_of_joined(argv[0])
    return _shortened(" ".join(harmless(argv)))


def command_of_joined(command: str) -> str:
    return _shortened(harmless_joined(command))


def outline(text: str) -> str:
    """Of a listing that could not be parsed, only the numbers that start its first rows."""
    starts = (re.match(r"(?:[\d:.-]{0,12} ){0,24}", row) for row in text.splitlines()[:_ROWS_SHOWN])
    return "\n".join(start[0] + CUT for start in starts if start)


def _shortened(command: str) -> str:
    """The words by which a process is recognised stay, however late they come."""
    end = command.find(" ", _COMMAND_CHARS)
    if end < 0:
        return command
    names = dict.fromkeys(word.rpartition("/")[2] for word in command[end:].split())
    late = [name for name in names if name == RUNNER_MARK or KNOWN_PROGRAM.fullmatch(name)]
    return " ".join([command[:end], CUT, *late[-_LATE_NAMES:]])


def with_harmless_cmdlines(capture: Capture) -> Capture:
    """This and the next two are for bundles of an earlier release, which hold most words."""
    files = {
        path: harmless_joined(text.replace("\0", " ")) if path.endswith("cmdline") else text
        for path, text in capture.files.items()
    }
    return replace(capture, files=files)


def with_harmless_rows(capture: Capture) -> Capture:
    rows = [start + harmless_joined(rest) for start, _, rest in PS_ROW.findall(capture.text)]
    return replace(capture, text="\n".join(rows) or outline(capture.text))


def without_title(capture: Capture) -> Capture:
    """Only py-spy prints one, so pystack's output stays as it is."""
    threads = PY_SPY_THREADS.search(capture.text)
    return replace(capture, text=threads[0]) if threads else capture
