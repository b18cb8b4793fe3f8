"""Cutting a command down to what is known to be harmless."""

import re
import shlex
from collections.abc import Sequence
from itertools import pairwise

from ringdoctor.command_lines import allowed
from ringdoctor.environment import ALLOWED

CUT = "…"

_FLAG = re.compile(r"--(?=.{1,40}\Z)[a-z]+\d{0,2}(?:[-_][a-z]+\d{0,2})*|-[A-Za-z]")
_NUMBER = re.compile(r"-?\d{1,13}(?:\.\d{0,12})?(?:e[-+]?\d{1,2}|[KMGT]i?B?)?|-?\.\d{1,12}")
# No URL, no `user:password@`, no assignment, and nothing that a shell or JSON would read.
_NAME = re.compile(r"(?!-.|.*://|[^:]*:[^,]*@)[\w./~+,@:%-]+")
_SPACED_PATH = re.compile(r"[/~.][\w./~+,@()' -]*|\w[\w./+,()' -]*\.[A-Za-z]{1,6}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")
_LONGEST_NAME = 4096
# shlex takes quadratic time over one long word.
_LONGEST_QUOTED = 64 * 1024


def harmless(argv: Sequence[str]) -> list[str]:
    """As many words, with `…` for each word or value that may be a secret."""
    return list(map(_Reader(exact=True).keep, argv))


def harmless_joined(text: str) -> str:
    """For words that were joined with spaces and not quoted, as ps does."""
    words = ["", *map(_Reader(exact=False).keep, text.split())]
    return " ".join(w for before, w in pairwise(words) if w != CUT or not before.endswith(CUT))


def harmless_quoted(text: str) -> str:
    """For words that were quoted for a shell."""
    try:
        argv = shlex.split(text) if len(text) <= _LONGEST_QUOTED else None
    except ValueError:
        argv = None
    return harmless_joined(text) if argv is None else quoted(harmless(argv))


def quoted(words: Sequence[str]) -> str:
    """Like shlex.join, but a `…` alone is no reason for quotes."""
    return " ".join(w if _needs_no_quotes(w.replace(CUT, "x")) else shlex.quote(w) for w in words)


def _needs_no_quotes(word: str) -> bool:
    return shlex.quote(word) == word


def _is_name(word: str) -> bool:
    return len(word) <= _LONGEST_NAME and bool(
        _NAME.fullmatch(word) or _SPACED_PATH.fullmatch(word)
    )


class _Reader:
    """Takes a command's words in order."""

    def __init__(self, *, exact: bool) -> None:
        # Whether each word is a whole argument.
        self._exact = exact
        # Without that, whatever follows a cut may be the rest of it. From there on only words
        # of our own lists are kept, and the numbers of known flags.
        self._in_doubt = False
        self._program = ""
        # Whether the flags in `allowed` mean to this program what they mean there.
        self._is_known = False
        self._expects_program = True
        self._subcommand = ""
        # The flag that the next word may be the value of.
        self._flag = ""

    def keep(self, word: str) -> str:
        flag, self._flag = self._flag, ""
        kept = self._after(flag, word) if flag else self._alone(word)
        self._in_doubt |= not self._exact and CUT in kept
        return kept

    def _after(self, flag: str, word: str) -> str:
        if flag == "-m" and self._is_interpreter:
            return self._start(word)
        if flag in allowed.TEXT_FLAGS:
            return self._value(flag, word)
        if word == "--" or word.partition("=")[0] in allowed.KNOWN_FLAGS:
            return self._alone(word)
        if (value := self._value(flag, word)) != CUT:
            return value
        # An unknown flag may take a value or not, so this word is one, or else another flag.
        self._flag = CUT if word.startswith("-") else ""
        self._expects_program = False
        return self._other(word)

    @property
    def _is_interpreter(self) -> bool:
        return self._expects_program and allowed.PYTHON.fullmatch(self._program) is not None

    def _alone(self, word: str) -> str:
        if word == "--":
            self._expects_program |= self._program == "ringdoctor"
            return word
        if word.startswith("-") and word != "-":
            return self._option(word)
        if self._expects_program:
            is_assignment = "=" in word and not self._is_known
            return self._assignment(word) if is_assignment else self._start(word)
        has_subcommands = self._program in ("ringdoctor", "mlx_lm")
        if has_subcommands and not self._subcommand and allowed.SUBCOMMAND.fullmatch(word):
            self._subcommand = word
            self._expects_program = word == "watch"
            return word
        if self._program == "ringdoctor" and not self._in_doubt and _is_name(word):
            return word
        return self._other(word)

    def _option(self, word: str) -> str:
        if self._is_interpreter and allowed.PYTHON_SWITCH.fullmatch(word):
            return word
        if re.fullmatch(r"-n\d{1,4}", word) and self._expects_program:
            return word
        name, equals, value = word.partition("=")
        if name not in allowed.KNOWN_FLAGS and (self._in_doubt or not _FLAG.fullmatch(name)):
            self._flag = CUT
            return CUT
        if equals:
            return f"{name}={self._value(name, value)}"
        self._flag = "" if name in allowed.SWITCHES and self._is_known else name
        return name

    def _value(self, flag: str, value: str) -> str:
        if flag == "--env":
            return self._assignment(value)
        # To mlx-lm, -p is the prompt.
        is_port = flag == "-p" and allowed.LAUNCHER.fullmatch(self._program)
        if flag in allowed.NUMBER_FLAGS or is_port:
            is_kept = bool(_NUMBER.fullmatch(value)) and (self._is_known or self._expects_program)
        else:
            takes_name = flag in allowed.NAME_FLAGS or (flag, self._program) == ("-F", "ringdoctor")
            is_kept = takes_name and self._is_known and not self._in_doubt and _is_name(value)
        return value if is_kept else CUT

    def _assignment(self, word: str) -> str:
        name, equals, value = word.partition("=")
        if name in ALLOWED:
            is_kept = _NUMBER.fullmatch(value) or (not self._in_doubt and _is_name(value))
            return word if is_kept or not value else f"{name}={CUT}"
        # Base64 ends in `=` too.
        is_variable = equals and value.strip("=") and _VARIABLE.fullmatch(name)
        return f"{name}={CUT}" if is_variable and not self._in_doubt else CUT

    def _start(self, word: str) -> str:
        """A program, a script or a module."""
        if self._in_doubt or not _is_name(word):
            self._expects_program = False
            return self._other(word)
        name = word.rpartition("/")[2]
        is_script = self._is_interpreter or name.endswith(".py")
        self._program, self._subcommand = name, ""
        self._is_known = is_script or allowed.KNOWN_PROGRAM.fullmatch(name) is not None
        runners = (allowed.PYTHON, allowed.LAUNCHER, allowed.WRAPPER)
        self._expects_program = any(runner.fullmatch(name) for runner in runners)
        return word

    def _other(self, word: str) -> str:
        """A known program may follow a wrapper that we do not know, or end a path with spaces."""
        _, slash, name = word.rpartition("/")
        if not allowed.KNOWN_PROGRAM.fullmatch(name):
            return CUT
        if not self._is_known and not self._in_doubt and _is_name(word):
            return self._start(word)
        return f"{CUT}/{name}" if slash else name
