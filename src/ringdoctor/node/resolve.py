"""What a command would start, found as a shell and the kernel would find it. It starts nothing."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PYTHON = re.compile(r"(?i:python)[\d.]{0,6}t?")
# Each runs the command that follows its options. A match is one option, with its value.
WRAPPERS = {
    "env": r"-u\0[^\0]*|--|[A-Za-z_]\w*=[^\0]*",
    "nice": r"-n\0?-?\d+|-\d+|--",
    "nohup": r"--",
    "time": r"-[lpv]|--",
    "caffeinate": r"-[dimsu]*[tw]\0\d+|-[dimsu]+|--",
    "stdbuf": r"-[ioe]\0?\w+|--",
    # Its other options give the command an environment that only uv knows.
    "uv": r"run|-q|--(?:quiet|no-sync|frozen|locked|offline|all-extras|no-dev|)"
    r"|--(?:project|extra|group)[\0=][^\0]*",
}
# What pip and uv write where the interpreter's path does not fit into a first line.
SHELL_PREAMBLE = re.compile(r"""\n'''exec' (?:"\$\(dirname .*\)"/)?(["']?)(.+?)\1 "\$0" """)
ENTRY_POINT = re.compile(
    r"(?ms)^from ([\w.]+) import \w+$.*sys\.argv\[0\].*sys\.exit\([\w.]+\(\)\)"
)
# ELF and Mach-O.
BINARIES = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
HEAD_BYTES = 2048
MAX_WRAPPERS = 8


class Resolver:
    """`found` grows as far as the command can be followed."""

    def __init__(self, words: list[str], directory: str, search_here: bool) -> None:
        self._words = list(words)
        self._directory = directory
        self._search_here = search_here
        # What wrappers change in the environment. None unsets.
        self._changes: dict[str, str | None] = {}
        self.found: dict[str, Any] = {"directory": directory, "env": self._changes}

    def follow(self, is_python: bool) -> dict[str, Any]:
        for _ in range(MAX_WRAPPERS):
            program = self._locate(self._words[0])
            if not program:
                break
            self.found["program"] = program
            name = os.path.basename(self._words.pop(0))
            if is_python or PYTHON.fullmatch(name):
                self._interpreter(program)
            elif name not in WRAPPERS:
                self._executable(program)
            elif self._unwrap(name):
                continue
            break
        self.found["arguments"] = self._words
        return self.found

    def _variable(self, name: str) -> str:
        return self._changes.get(name, os.environ.get(name)) or ""

    def _here(self, path: str) -> str:
        """Links stay, since an interpreter's leads out of its environment."""
        return os.path.join(self._directory, re.sub(r"^(?:\./+)+", "", path))

    def _fail(self, problem: str, subject: str) -> str:
        """Records why it cannot start, and gives the empty path that stands for none."""
        self.found.update(problem=problem, subject=subject)
        return ""

    def _locate(self, name: str) -> str:
        # An empty place is the working directory.
        places = [""] if "/" in name else self._variable("PATH").split(":")
        if self._search_here and "/" not in name:
            places.append("")
        paths = [self._here(os.path.join(place, name)) for place in places]
        files = [path for path in paths if os.path.isfile(path)]
        for path in files:
            if os.access(path, os.X_OK):
                return path
        if files:
            return self._fail("not-executable", name)
        if "/" in name:
            return self._fail("not-found", name)
        return self._fail("only-here" if os.path.isfile(self._here(name)) else "not-on-path", name)

    def _unwrap(self, name: str) -> bool:
        """Whether a command follows that can be told."""
        options = []
        while match := re.match(f"(?:{WRAPPERS[name]})(?=\0)", "\0".join(self._words[:3])):
            count = match[0].count("\0") + 1
            options.append(match[0])
            del self._words[:count]
        if name == "uv" and not self._enter_project(options):
            return False
        for option in options if name == "env" else ():
            if option.startswith("-u"):
                self._changes[option[3:]] = None
            elif "=" in option:
                variable, _, value = option.partition("=")
                self._changes[variable] = value
        return bool(self._words) and not self._words[0].startswith("-")

    def _enter_project(self, options: list[str]) -> bool:
        """As `uv run` does, except that it would first make or update the environment."""
        named = [
            option[len("--project=") :] for option in options if option.startswith("--project")
        ]
        places = [os.path.abspath(self._here("".join(named[-1:])))]
        while places[-1] != os.path.dirname(places[-1]):
            places.append(os.path.dirname(places[-1]))
        name = self._variable("UV_PROJECT_ENVIRONMENT") or ".venv"
        projects = [place for place in places if os.path.isfile(f"{place}/pyproject.toml")]
        # A workspace's members share the environment at its root.
        candidates = [os.path.join(place, name) for place in projects] or [
            self._variable("VIRTUAL_ENV"),
            *(os.path.join(place, ".venv") for place in places),
        ]
        home = next((c for c in candidates if c and os.path.isfile(f"{c}/bin/python")), "")
        if not (home and "run" in options and self._words):
            return False
        self._changes.update(VIRTUAL_ENV=home, PATH=f"{home}/bin:{self._variable('PATH')}")
        if self._words[0] in ("-m", "--module"):
            self._words[:1] = ["python", "-m"]
        elif self._words[0].endswith(".py"):
            # A script that lists its own dependencies gets an environment of its own.
            if "# /// script" in head(self._here(self._words[0])):
                return False
            self._words.insert(0, "python")
        return True

    def _interpreter(self, python: str) -> None:
        self.found.update(python=python, switches="")
        while self._words and self._words[0].startswith("-") and self._words[0] != "-":
            match = re.match(r"(?s)-([^-cmWX]*)([cmWX]?)(.*)", self._words.pop(0))
            assert match
            switches, option, value = match.groups()
            # These change where it looks for modules.
            self.found["switches"] += re.sub("[^EIsS]", "", switches)
            if option and not value and self._words:
                value = self._words.pop(0)
            if option == "m":
                self.found["module"] = value
            if option in ("c", "m"):
                return
        if self._words and (script := self._words.pop(0)) != "-":
            self._script(script)

    def _script(self, name: str) -> None:
        path = self._here(name)
        if os.path.isdir(path):
            path = os.path.join(path, "__main__.py")
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            self._fail("no-script", name)
        elif os.fsencode(head(path)).startswith(BINARIES):
            self._fail("binary-script", name)
        elif not name.endswith(".py") and (entry := ENTRY_POINT.search(head(path))):
            self.found.update(module=entry[1], installed=True)
        else:
            self.found["script"] = path

    def _executable(self, program: str) -> None:
        text, (folder, name) = head(program), os.path.split(program)
        if os.path.basename(folder) == "shims" and os.path.isfile(f"{folder}/python3"):
            # pyenv, asdf and mise choose one environment for all their shims.
            module = name if name.startswith("mlx_") else ""
            self.found.update(python=f"{folder}/python3", module=module, installed=True)
            return
        if not text.startswith("#!"):
            if name.endswith(".py"):
                self._fail("no-first-line", program)
            return
        line = re.findall(r"[^ \t]+", text[2:].partition("\n")[0]) or ["/bin/sh"]
        if preamble := SHELL_PREAMBLE.search(text):
            line = [os.path.join(os.path.dirname(os.path.realpath(program)), preamble[2])]
        elif os.path.basename(line[0]) == "env":
            line = [word for word in line[1:] if word != "-S"] or line
        interpreter = self._locate(line[0])
        if not interpreter:
            self._fail("windows-lines" if "\r" in line[0] else "no-interpreter", line[0].strip())
        elif PYTHON.fullmatch(os.path.basename(interpreter)):
            self._words[:0] = [*line[1:], program]
            self._interpreter(interpreter)
        else:
            self.found["script"] = program


def head(path: str) -> str:
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return os.fsdecode(file.read(HEAD_BYTES))
    return ""


def resolve(words: list[str], directory: str, is_python: bool, by_mpirun: bool) -> dict[str, Any]:
    """Where the directory is missing, a rank stays where its login began."""
    exists = os.path.isdir(directory)
    resolver = Resolver(words, os.path.abspath(directory if exists else "."), by_mpirun)
    resolver.found["lacks_directory"] = not exists
    return resolver.follow(is_python) if words else resolver.found


def main(*arguments: Any) -> None:
    print("\n" + json.dumps(resolve(*arguments)), flush=True)
