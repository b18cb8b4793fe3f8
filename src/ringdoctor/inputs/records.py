"""Logs of one JSON record a line, turned back into what the program printed."""

import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import msgspec

_RECORD = re.compile(r'(?m)^\{\s*"[^\n]*\}[ \r]*$\n?')
_RECORDS = msgspec.json.Decoder(dict[str, Any])
# Where a record keeps its line. The first that it has counts.
_TEXT_KEYS = (
    "log",  # Docker's json-file driver, Fluent Bit
    "MESSAGE",  # journalctl -o json
    "text",  # loguru's serialize
    "eventMessage",  # macOS's log show --style ndjson
    "textPayload",  # Google Cloud Logging
    "message",
    "Message",
    "msg",
    "event",  # structlog
    "line",  # Loki
    "body",
    "output",
    "stderr",
    "stdout",
    "data",
)
# loguru repeats everything in `record`, and journald's own fields start with an underscore.
_METADATA = re.compile(r"(?i)^(?:_|record$|syslog_|formatString$)|time|date|path$")
# Docker cuts a longer line into several records, and ends only the last with a line feed.
_DOCKER_PIECE_BYTES = 16 * 1024
_DEEPEST_FIELD = 3


def without_records(text: str) -> str:
    """Any other line stays as it is: a crash bypasses the logger."""
    return _RECORD.sub(lambda match: _printed(match[0]), text)


def without_many_records(text: str) -> str:
    """The same, and far quicker where every line is a record with nothing but its text to show."""
    lines = _texts_alone(text)
    if lines is None:
        return without_records(text)
    return "".join([line if line.endswith("\n") else f"{line}\n" for line in lines])


def _texts_alone(text: str) -> list[str] | None:
    """Each record's text, or None if any line needs the slower way.

    For speed it looks at one field of all records at a time.
    """
    try:
        records = _RECORDS.decode_lines(text)
        starts = ("\n" + text).count('\n{"')
        if not (text.endswith("\n") and len(records) == starts == text.count("\n")):
            return None
        key, *_ = (key for key in _TEXT_KEYS if key in records[0])
        lines = list(map(itemgetter(key), records))
        if set(map(len, records)) != {len(records[0])} or set(map(type, lines)) != {str}:
            return None
        for other in records[0].keys() - {key}:
            values = list(map(itemgetter(other), records))
            if not _METADATA.search(other) and any(_sentences({"": [*set(values)]}, 1)):
                return None
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.DecodeError):
        return None
    # A character takes up to four bytes.
    return lines if key != "log" or max(map(len, lines)) * 4 < _DOCKER_PIECE_BYTES else None


def _printed(line: str) -> str:
    try:
        record = msgspec.json.decode(line.encode(errors="replace"))
    except (msgspec.DecodeError, RecursionError):
        return line
    for key in _TEXT_KEYS:
        if key in record and (text := _text(record[key])) is not None:
            break
    else:
        return line
    del record[key]
    if key == "log" and not text.endswith("\n") and len(text.encode()) >= _DOCKER_PIECE_BYTES:
        return text
    # Loggers put the exception, or its traceback, in a field of its own.
    parts = [text, *_sentences(record, _DEEPEST_FIELD)]
    return "".join(part if part.endswith("\n") else f"{part}\n" for part in parts)


def _text(value: Any) -> str | None:
    # journald writes a message that has colour codes as a list of bytes.
    if value and isinstance(value, list) and all(type(n) is int and 0 <= n < 256 for n in value):
        return bytes(value).decode(errors="replace")
    return value if isinstance(value, str) else None


def _sentences(fields: dict[str, Any], depth: int) -> Iterator[str]:
    """The values of three words or more, down to `depth` levels below these fields."""
    for key, value in fields.items():
        if isinstance(value, str):
            if value.count(" ") > 1 and not _METADATA.search(key):
                yield value
        elif isinstance(value, dict | list) and depth and not _METADATA.search(key):
            for inner in [value] if isinstance(value, dict) else ({"": item} for item in value):
                yield from _sentences(inner, depth - 1)
