"""Prints this interpreter's packages and what the job imports, as one JSON object.

The job's code is parsed, never run: only the outermost name of a module is given to the import
system, which finds that without importing anything.
"""

from __future__ import annotations

import ast
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import signal
import sys
import warnings
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MAX_FILES = 300
MAX_SOURCE_BYTES = 2 << 20
NOT_THE_USERS = re.compile(
    rf"{re.escape(os.path.dirname(os.__file__))}/|.*/(?:site|dist)-packages/"
)
# Code that does this may find what we cannot.
CHANGES_IMPORTS = re.compile(rb"sys\.(?:path|modules|meta_path)\b|addsitedir")


def read(path: str) -> bytes:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return file.read(MAX_SOURCE_BYTES + 1)
    return b""


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def distributions() -> dict[str, tuple[str, str]]:
    """Each one's version and dist-info folder. The first on the path wins, as on import."""
    found: dict[str, tuple[str, str]] = {}
    for folder in filter(os.path.isdir, sys.path):
        with suppress(OSError):
            for entry in sorted(os.listdir(folder), reverse=True):
                if match := re.fullmatch(r"([^-]+)-([^-]+)(?:-py.*)?\.(?:dist|egg)-info", entry):
                    found.setdefault(normalised(match[1]), (match[2], f"{folder}/{entry}"))
    return found


def places(name: str) -> list[str] | None:
    """An outermost module's file, or its package's folders. None if there is no such module."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return []
    return list(spec.submodule_search_locations or filter(None, [spec.origin])) if spec else None


def imported(statement: ast.AST, package: str) -> Iterator[str]:
    """In `from a import b`, b may be a module too."""
    if isinstance(statement, ast.Import):
        yield from (alias.name for alias in statement.names)
    elif isinstance(statement, ast.ImportFrom) and (package or not statement.level):
        above = package.rsplit(".", statement.level - 1)[0] if statement.level else ""
        base = ".".join(filter(None, [above, statement.module]))
        yield from (f"{base}.{alias.name}" for alias in statement.names)


class Walk:
    """From the job's entry, through its own package and the files that belong to no package."""

    def __init__(self, entry: str) -> None:
        self.installed = distributions()
        self.top = entry.partition(".")[0]
        self.imports: dict[str, str] = {}
        self.missing: set[str] = set()
        self.unparsable: list[str] = []
        # By its path below the folder that it is imported from, which may differ between nodes.
        self.loose: dict[str, str] = {}
        self.bends_imports = False
        # For each file, whether the job is certain to run it as it starts.
        self._read: dict[str, bool] = {}
        self._places: dict[str, list[str] | None] = {}
        self._owners: dict[str, str] = {}

    def owner(self, top: str) -> str:
        if top not in self._owners:
            self._owners[top] = self._find_owner(top)
        return self._owners[top]

    def module(self, name: str, certain: bool) -> str:
        """Follows it and each package above it, and gives its file if it got that far."""
        top, *inner = name.split(".")
        found = self._places_of(top)
        if found is None:
            if certain:
                self.missing.add(top)
            return ""
        if owner := self.owner(top):
            self.imports[top] = owner
            if top != self.top:
                return ""
        elif not found or not os.path.isabs(found[0]) or NOT_THE_USERS.match(found[0]):
            return ""
        stems = [os.path.splitext(p)[0] if os.path.isfile(p) else p for p in found]
        path = ""
        for depth in range(len(inner) + 1):
            below = [os.path.join(stem, *inner[:depth]) for stem in stems]
            files = (f"{stem}{end}" for stem in below for end in ("/__init__.py", ".py"))
            if path := next(filter(os.path.isfile, files), ""):
                package = name.split(".")[: depth + path.endswith("/__init__.py")]
                self.file(path, ".".join(package), certain, bool(owner))
        return path

    def lacks(self, name: str) -> bool:
        """Whether a module is missing from a package that is there."""
        top, *inner = name.split(".")
        stems = [os.path.join(place, *inner) for place in self._places_of(top) or ()]
        ends = ["", *importlib.machinery.all_suffixes()]
        return bool(inner and stems) and not any(os.path.exists(s + e) for s in stems for e in ends)

    def file(self, path: str, package: str, certain: bool, is_installed: bool) -> None:
        if self._read.get(path) in (True, certain) or len(self._read) >= MAX_FILES:
            return
        self._read[path] = certain
        if not is_installed:
            self.loose[os.path.join(*package.split("."), os.path.basename(path))] = path
        source = read(path)
        self.bends_imports |= not is_installed and CHANGES_IMPORTS.search(source) is not None
        try:
            tree = ast.parse(source if len(source) <= MAX_SOURCE_BYTES else b"")
        except (SyntaxError, ValueError) as error:
            if certain:
                self.unparsable.append(f"{path}:{getattr(error, 'lineno', 0) or 1}")
            return
        # What a library imports later on is mostly optional.
        later = () if is_installed else ast.walk(tree)
        for statements, runs in ((tree.body, certain), (later, False)):
            for name in (name for statement in statements for name in imported(statement, package)):
                self.module(name, runs)

    def _places_of(self, top: str) -> list[str] | None:
        if top not in self._places:
            self._places[top] = places(top)
        return self._places[top]

    def _find_owner(self, top: str) -> str:
        folder = os.path.dirname("".join((self._places_of(top) or [])[:1]))
        beside = {n: at for n, (_, at) in self.installed.items() if os.path.dirname(at) == folder}
        name = normalised(top)
        # An editable install lies elsewhere, and says so.
        _, info = self.installed.get(name, ("", ""))
        if name in beside or (info and b'"editable"' in read(f"{info}/direct_url.json")):
            return name
        listed = re.compile(rb"(?m)^%b[/.]" % re.escape(top).encode())
        return next((n for n, at in beside.items() if listed.search(read(f"{at}/RECORD"))), "")


def code_digest(top: str) -> str:
    """A build from git or an edited file leaves a package's version as it was."""
    digest = hashlib.sha256()
    for place in places(top) or ():
        digest.update(read(place))
        for parent, folders, names in os.walk(place):
            folders.sort()
            for name in sorted(n for n in names if n.endswith(".py") and not n.startswith(".")):
                digest.update(os.fsencode(name) + read(os.path.join(parent, name)))
    return digest.hexdigest()


def main(fingerprint: Callable[[str], Any], script: str, module: str, installed: bool) -> None:
    signal.alarm(60)
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(10 * MAX_FILES + 1000)
    walk, files = Walk(module), {}
    first_line = read(script).partition(b"\n")[0]
    is_shell_script = first_line.startswith(b"#!") and b"python" not in first_line
    if script.endswith(".py") or (script and not is_shell_script):
        sys.path.insert(0, os.path.dirname(os.path.realpath(script)))
        walk.file(script, "", certain=True, is_installed=False)
    elif script:
        walk.loose[os.path.basename(script)] = script
    elif module:
        if not installed:
            sys.path.insert(0, os.getcwd())
        if walk.module(module, certain=True).endswith("/__init__.py") and not installed:
            walk.module(f"{module}.__main__", certain=True)
        if not installed and walk.lacks(module):
            walk.missing.add(module)
    for name, path in walk.loose.items():
        with suppress(OSError):
            files[os.fsencode(name).decode(errors="replace")] = fingerprint(path)
    versions = {name: version for name, (version, _) in walk.installed.items()}
    answer = {
        "versions": {**versions, "python": ".".join(map(str, sys.version_info[:3]))},
        "own": walk.imports.get(walk.top, ""),
        "imports": walk.imports,
        "missing": sorted(walk.missing),
        "bends_imports": walk.bends_imports,
        "unparsable": walk.unparsable,
        "digests": {
            owner: code_digest(top)
            for top, owner in walk.imports.items()
            if top == walk.top or owner.startswith("mlx-")
        },
        "files": files,
    }
    print("\n" + json.dumps(answer), flush=True)
