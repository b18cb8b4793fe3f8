"""Commands that a log repeats, cut as a rank's own are."""

import re

from msgspec.structs import replace

from ringdoctor.command_lines.arguments import CUT, harmless_joined, harmless_quoted
from ringdoctor.environment import without_secrets
from ringdoctor.evidence import Capture

# mlx.launch --verbose, in _distributed_utils/launch.py. An argument may run over several lines.
_UP_TO_COLOUR_END = r"(?<=\x1b\[32m\[INFO\] Running )[^\x1b]*(?= \x1b\[0m)"
# A paste has no colours, and there only the quotes tell.
_QUOTED_WORDS = r"""(?!\S*mpirun )/(?:[^\r\n\x1b'"]|'[^'\x1b]{0,4096}'|"'")*"""
_RUNNING = re.compile(rf"(\[INFO\] Running )({_UP_TO_COLOUR_END}|(?:{_QUOTED_WORDS})?[^\r\n\x1b]*)")
_PROGRAM = re.compile(r"/|\.py$|^python|^mlx|^uv$|^env$")
_BAD_VARIABLE = re.compile(
    r"(\[WARN\] ')(?:(?!\[WARN\] ').)*(?=' is an invalid environment variable)"
)
# Python's subprocess module.
_FAILED = re.compile(
    r"((?:CalledProcessError|TimeoutExpired): Command ')"
    r"(?:.*(?=' (?:returned non-zero|died with|timed out))|.*)"
)
_PY_SPY_TITLE = re.compile(r"(?m)^(Process \d+: )([^\r\n]*)(?=\r?\nPython v\d)")


def harmless_log(log: str) -> str:
    log = _RUNNING.sub(lambda match: match[1] + _launched(match[2]), log)
    log = _PY_SPY_TITLE.sub(lambda match: match[1] + harmless_joined(match[2]), log)
    return _FAILED.sub(rf"\1{CUT}", _BAD_VARIABLE.sub(rf"\1{CUT}", log))


def with_harmless_log(capture: Capture) -> Capture:
    files = {path: harmless_log(text) for path, text in capture.files.items()}
    return replace(capture, text=harmless_log(capture.text), files=files)


def _launched(command: str) -> str:
    program = command.partition(" ")[0]
    # For MPI the launcher quotes nothing.
    if program.endswith("mpirun"):
        return harmless_joined(command)
    if _PROGRAM.search(program) or " -" in command:
        return harmless_quoted(command)
    # A job may log a sentence that starts alike.
    return without_secrets(command)
