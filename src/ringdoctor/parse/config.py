"""The plain values of a job's config file, whether it is YAML, JSON, TOML or INI.

It reads no more of those formats than it takes to find the files that a config names.
"""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.text import plain

_QUOTED = r""""[^"\n]*"|'[^'\n]*'"""
_UP_TO_COMMENT = re.compile(rf"""(?:{_QUOTED}|[^\s#"']\S*|["']|[ \t])*""")
_ENTRY = re.compile(r"""([ \t]*(?:- +)?)["']?([\w.-]{1,80})["']?[ \t]*(?::(?!\S)|=)(.*)""")
_ITEM = re.compile(r"[ \t]*- +(.*)")
_INNER_ENTRY = re.compile(
    rf"""(?:["']?([\w.-]{{1,80}})["']?[ \t]*[:=] +)?({_QUOTED}|[^][{{}},\s]+)"""
)
_SECTION = re.compile(r"\[+[\w. \"-]+\]+")
_UNSET = ("", "null", "~", "Null", "NULL")
_LONGEST_LINE = 8192


class Entry(NamedTuple):
    """One value. `section` has the keys above a nested one, with dots between them."""

    section: str
    key: str
    value: str


def parse_config(text: str) -> list[Entry]:
    try:
        found = list(_of_json(json.loads(plain(text)), "", ""))
    except (ValueError, RecursionError):
        found = list(_of_lines(text))
    return [entry for entry in found if entry.value not in _UNSET]


def yaml_blocks(text: str) -> dict[str, str]:
    """The lines under each outermost key, without comments. Those before the first go under ""."""
    blocks: dict[str, list[str]] = {}
    key = ""
    for line in _lines(text):
        if (entry := _ENTRY.fullmatch(line)) and not entry[1]:
            key, line = entry[2], entry[3].strip()
        blocks.setdefault(key, []).append(line)
    return {key: "\n".join(lines) for key, lines in blocks.items()}


def _lines(text: str) -> Iterator[str]:
    for line in plain(text).split("\n"):
        match = _UP_TO_COMMENT.match(line) if len(line) <= _LONGEST_LINE else None
        if (kept := (match[0] if match else line).rstrip()) not in ("", "---"):
            yield kept


def _of_json(value: object, section: str, key: str) -> Iterator[Entry]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _of_json(inner, _below(section, key), name)
    elif isinstance(value, list):
        for inner in value:
            yield from _of_json(inner, section, key)
    else:
        yield Entry(section, key, value if isinstance(value, str) else json.dumps(value))


def _of_lines(text: str) -> Iterator[Entry]:
    table = outer = key = section = ""
    for line in (line for line in _lines(text) if len(line) <= _LONGEST_LINE):
        if _SECTION.fullmatch(line):
            table, outer = line.strip("[]"), ""
        elif entry := _ENTRY.fullmatch(line):
            indent, key, value = entry.groups()
            if indent:
                section = _below(table, outer)
            else:
                section, outer = table, key
            yield from _of_value(section, key, value.strip())
        elif item := _ITEM.fullmatch(line):
            yield from _of_value(section, key, item[1])


def _of_value(section: str, key: str, value: str) -> Iterator[Entry]:
    if value.startswith(("[", "{")):
        for inner, one in _INNER_ENTRY.findall(value):
            yield Entry(_below(section, key) if inner else section, inner or key, _unquoted(one))
    else:
        yield Entry(section, key, _unquoted(value))


def _below(section: str, key: str) -> str:
    return ".".join(filter(None, [section, key]))


def _unquoted(value: str) -> str:
    return value[1:-1] if re.fullmatch(_QUOTED, value) else value
