"""Open MPI's own hostfile: a host to a line, with settings such as `slots=2`.

The grammar is that of PRRTE's util/hostfile/hostfile_lex.l and hostfile.c.
"""

import re
from typing import Any

from ringdoctor.errors import InputError
from ringdoctor.limits import MAX_RANKS
from ringdoctor.text import clip

_ENTRY = (
    r"[ \t]*(?P<out>\^?)(?P<host>\w[\w.@-]*|[\da-f]*:[\da-f]*:[\da-f:.]*)"
    r"(?P<settings>(?:[ \t]+[a-z_-]+[ \t]*=[ \t]*[\w.-]+)*)"
)
_LINE = re.compile(_ENTRY + r"[ \t]*")
_SETTING = re.compile(r"([a-z_-]+)\s*=\s*(\S+)")
_COMMENT = re.compile(r"(?:#|//).*|/\*(?:[^/]|(?<!\*)/)*/?")
_TRAILING_COMMENT = re.compile(rf"(?m)^({_ENTRY})[ \t]+#.*")
_SLOTS = re.compile("slots|count|cpu")
_MAX_SLOTS = re.compile("max[-_](?:slots|count|cpu)|(?:slots|count|cpu)[-_]max")
_USER = re.compile("user[-_]?name")
# They describe the node's processors, and place no rank.
_IGNORED = re.compile("boards|sockets(?:[-_]per[-_]board)?|cores(?:[-_]per[-_]socket)?")


class MpiHostfile(dict[str, Any]):
    """Its content, in the shape of mlx.launch's hostfile, with an entry for each slot."""


def without_trailing_comments(text: str) -> str:
    """To be done before a paste is unwrapped, since `a slots=2 #` ends as root's prompt does."""
    return _TRAILING_COMMENT.sub(r"\1", text)


def is_mpi_hostfile(text: str, *, expected: bool) -> bool:
    """Unless a hostfile is `expected`, a list of bare words is not taken for one."""
    entries = [_LINE.fullmatch(line) for _, line in _lines(text)]
    keys = (key for e in entries if e for key, _ in _SETTING.findall(e["settings"]))
    counts_slots = any(_SLOTS.fullmatch(key) or _MAX_SLOTS.fullmatch(key) for key in keys)
    if expected:
        return counts_slots or (len(entries) > 1 and all(entries))
    return counts_slots and all(entries)


def parse_mpi_hostfile(text: str, name: str) -> MpiHostfile:
    """A host with no count gets one rank. mpirun would give it one for each of its cores."""
    slots: dict[str, int] = {}
    excluded = set()
    for number, line in _lines(text):
        place = f"{name}, line {number}"
        entry = _LINE.fullmatch(line)
        if entry is None:
            raise InputError(f"{place}: {clip(line, 60)!r} is not `HOST slots=N`")
        host, count = _slots(entry["host"], _SETTING.findall(entry["settings"]), place)
        slots[host] = slots.get(host, 0) + count
        if entry["out"]:
            excluded.add(host)
    return of_slots({host: n for host, n in slots.items() if host not in excluded}, name)


def of_slots(slots: dict[str, int], name: str) -> MpiHostfile:
    if (total := sum(slots.values())) > MAX_RANKS:
        raise InputError(f"{name} has {total:,} slots; the limit is {MAX_RANKS:,}")
    hosts = [{"ssh": host} for host, count in slots.items() for _ in range(count)]
    return MpiHostfile(backend="mpi", envs=[], hosts=hosts)


def _lines(text: str) -> list[tuple[int, str]]:
    bare = _COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), text)
    return [(number, line) for number, line in enumerate(bare.split("\n"), 1) if line.strip()]


def _slots(host: str, settings: list[tuple[str, str]], place: str) -> tuple[str, int]:
    count = most = None
    for key, value in settings:
        if _SLOTS.fullmatch(key):
            count = _number(key, value, place)
        elif _MAX_SLOTS.fullmatch(key):
            most = _number(key, value, place)
        elif _USER.fullmatch(key):
            host = f"{value}@{host.rpartition('@')[2]}"
        elif key == "port":
            raise InputError(f"{place}: ringdoctor takes an SSH port only from ssh's config")
        elif not _IGNORED.fullmatch(key):
            raise InputError(f"{place}: Open MPI knows no setting {clip(key, 40)!r}")
    if count is not None and most is not None and most < count:
        raise InputError(f"{place}: max_slots is less than slots, which mpirun refuses")
    return host, next(number for number in (count, most, 1) if number is not None)


def _number(key: str, value: str, place: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", value):
        raise InputError(f"{place}: {key} is {clip(value, 40)!r}, not a count")
    return int(value)
