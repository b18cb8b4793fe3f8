"""Prints the fingerprints of the files that a job's options name, as one JSON list."""

from __future__ import annotations

import errno
import json
import os
import signal
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_FILES = 200
MAX_FOLDERS = 200


def files_in(folder: str) -> Iterator[str]:
    """In one order on every node, and without what Finder and Python leave lying about."""
    for parent, folders, names in islice(os.walk(folder), MAX_FOLDERS):
        folders[:] = sorted(n for n in folders if not n.startswith((".", "__pycache__")))
        for name in sorted(name for name in names if not name.startswith(".")):
            yield os.path.relpath(os.path.join(parent, name), folder)


def describe(fingerprint: Callable[[str], Any], path: str, members: list[str]) -> dict[str, Any]:
    """A path that is a file has one, under the name ""."""
    names = [""]
    if os.path.isdir(path):
        names = members or list(islice(files_in(path), MAX_FILES + 1))
    found: dict[str, Any] = {"files": {}, "unreadable": [], "rows": {}}
    found["partial"] = len(names) > MAX_FILES
    for name in names[:MAX_FILES]:
        shown = os.fsencode(name).decode(errors="replace")
        file = os.path.join(path, name) if name else path
        try:
            found["files"][shown] = fingerprint(file)
            if name in members and name.endswith(".jsonl") and not found["files"][shown]["sampled"]:
                with open(file, "rb") as lines:
                    found["rows"][shown] = sum(1 for _ in lines)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EINVAL):
                found["unreadable"].append(shown)
    return found


def main(fingerprint: Callable[[str], Any], named: list[list[Any]]) -> None:
    signal.alarm(60)
    told = []
    for path, role, required, members in named:
        entry = {"path": path, "role": role, "required": required or bool(members)}
        # mlx-lm takes a `~` as it stands, and the user's own program may not.
        real = path if entry["required"] else os.path.expanduser(path)
        # A word that names no file may be a secret, so it is not repeated.
        if os.path.isfile(real) or os.path.isdir(real):
            told.append({**entry, **describe(fingerprint, real, members)})
        elif required:
            told.append({**entry, "exists": False})
    print("\n" + json.dumps(told), flush=True)
