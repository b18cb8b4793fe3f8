"""The places where a word is a host's or a user's name, whatever the word."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from ringdoctor.redact.urls import private_hosts
from ringdoctor.sources.source import Redaction


class Role(Enum):
    USER = auto()
    HOST = auto()
    # A URL's host. Its first label is often a plain word, such as `models`.
    SITE = auto()
    # A host is likely here, so the word is replaced if it is known as one from elsewhere.
    MAYBE_HOST = auto()
    # The whole of `/root`.
    ROOT_HOME = auto()


class Mention(NamedTuple):
    """Where in a text a name stands."""

    start: int
    end: int
    role: Role


_NAME = r"\w(?:[\w.-]{0,251}\w)?"
_TARGET = r"[\w:][\w.@:%-]{0,353}"
_START = r"(?<![\w.@-])"
_ADDRESS = re.compile(r"[0-9]+(?:\.[0-9]+){3}|.*:.*")
# Homebrew's python@3.12, a linker's recv@GLIBC_2.2.5, gdb's this@entry and systemd's units.
_NOT_A_HOST = r"(?![\d.]+(?![\w.-])|[A-Z]+_\d|(?:plt|entry|if\d+)\b|[\w.-]{1,253}\.service)"
_IPV4 = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}"


def _compiled(*places: tuple[Role, str]) -> list[tuple[Role, re.Pattern[str]]]:
    return [(role, re.compile(pattern, re.MULTILINE)) for role, pattern in places]


_IN_ANY_TEXT = _compiled(
    (
        Role.USER,
        rf"/(?:Users|home)\\?/(?!Shared\b)({_NAME}(?:@{_NAME})?(?: [A-Z]\w{{1,40}}(?=/))?)",
    ),
    # lsof puts an `n` before a path, and /proc/PID/root leads to a process's own tree.
    (Role.ROOT_HOME, r"(?:(?<![\w.~*-])|(?<=^n)|(?<=[0-9]/root))(/root)(?![\w.-])"),
    (Role.HOST, rf'"(?:ssh|host|hostname)"\s?:\s?"({_TARGET})"'),
    (Role.HOST, rf"{_START}([\w-]{{1,63}}\.(?:local|lan|localdomain|[\w-]+\.ts\.net))(?![\w(-])"),
)
_IN_FREE_TEXT = _compiled(
    (Role.USER, rf'\b(?:USER|LOGNAME)(?:=|": ?")({_NAME})'),
    (Role.HOST, rf"{_START}({_NAME}@(?:{_IPV4}\b|{_NOT_A_HOST}{_NAME}))"),
    # ssh's complaints, and those of MLX's _distributed_utils/config.py.
    (Role.HOST, rf"(?:connect to host|resolve hostname|Permanently added) '?\[?({_NAME})"),
    (Role.HOST, rf"Connection to ({_NAME}) (?:closed|port|timed out)"),
    (Role.HOST, rf"(?:[Hh]ost key for|host key is known for) \[?({_NAME})"),
    (Role.HOST, rf"{_START}({_TARGET}) does not seem to have RDMA"),
    (Role.HOST, rf"(?:_COORDINATOR(?:=|: )|NCCL_HOST_IP=)({_NAME})"),
    # The prompts `studio % ` and `studio:~ alice$ `.
    (Role.HOST, r"^([A-Za-z][\w-]{0,62})(?: [%$] [a-z./]|:\S{1,200} [\w.-]{1,32}\$ )"),
    (Role.USER, r"^[\w-]{1,63}:\S{1,200} ([\w.-]{1,32})\$ "),
    (Role.MAYBE_HOST, rf"""["']({_NAME}):[0-9]{{1,5}}["']"""),
    (Role.MAYBE_HOST, rf"(?:\b(?:rank|pid) [0-9]+ on|\bssh) ({_NAME})"),
)
# Each finds a list, and then the hosts in it.
_HOST_LISTS = [
    (re.compile(whole), re.compile(item))
    for whole, item in (
        (r'"(?:hosts|addresses|ips)"\s?:\s?\[([^][{}]*)\]', rf'"({_TARGET})"'),
        (r'"pids"\s?:\s?\{([^{}]*)\}', rf'"({_TARGET})"'),
        (r"""--hosts[\s=]["']?([\w.@:%-]+(?:, ?[\w.@:%-]+)*)""", f"({_TARGET})"),
    )
]


def find_mentions(text: str, how: Redaction) -> Iterator[Mention]:
    free = [] if how.fixed_format else _IN_FREE_TEXT
    own = _compiled(*(pair for pair in ((Role.USER, how.users), (Role.HOST, how.hosts)) if pair[1]))
    for role, pattern in [*_IN_ANY_TEXT, *free, *own]:
        for match in pattern.finditer(text):
            if role is Role.HOST:
                yield from target_mentions(match[1], match.start(1))
            else:
                yield Mention(match.start(1), match.end(1), role)
    for host, start in private_hosts(text):
        yield from (found._replace(role=Role.SITE) for found in target_mentions(host, start))
    for whole, item in _HOST_LISTS:
        for listed in whole.finditer(text):
            for match in item.finditer(text, *listed.span(1)):
                yield from target_mentions(match[1], match.start(1))


def target_mentions(target: str, offset: int = 0) -> Iterator[Mention]:
    """The names in an SSH target, `[user@]host`. The host may be an address instead."""
    user, _, host = target.rpartition("@")
    if user:
        yield Mention(offset, offset + len(user), Role.USER)
    if host and host != "localhost" and not _ADDRESS.fullmatch(host):
        yield Mention(offset + len(target) - len(host), offset + len(target), Role.HOST)
