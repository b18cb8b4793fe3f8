"""Handing a run's results over: on stdout, as reports and as a bundle."""

import os
import re
import sys
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import msgspec
import typer

from ringdoctor import bundle
from ringdoctor.analysis import analyse
from ringdoctor.cli import stdout
from ringdoctor.cli.options import OutputOptions
from ringdoctor.command_lines.arguments import harmless, quoted
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.files import check_writable, write_whole
from ringdoctor.isolation import INTERNAL
from ringdoctor.report.model import Report
from ringdoctor.sources.logs import with_harmless_logs
from ringdoctor.text import plain

_FORMATS = (".md", ".html")
# For words that are joined with NUL, which no argument can hold.
_OUTPUT_OPTION = re.compile(r"\0--(?:json|redact|overwrite|(?:save|report)[\0=][^\0]*)(?=\0|\Z)")


def blank_evidence(command: str) -> Evidence:
    words = [os.fsencode(word).decode(errors="replace") for word in sys.argv[1:]]
    # A reader who runs it again has no use for where this run's output went.
    ours = words.index("--") if "--" in words else len(words)
    own = _OUTPUT_OPTION.sub("", "\0".join(["ringdoctor", *words[:ours]])).split("\0")
    invocation = quoted(harmless([*own, *words[ours:]]))
    return Evidence(command, invocation, time.strftime("%Y-%m-%dT%H:%M:%S%z"))


class Delivery:
    """Destinations are checked at once, so that no run is wasted on a bad one."""

    def __init__(self, options: OutputOptions, *, is_live: bool = False) -> None:
        # Evidence from nodes cannot be had again, while files can be read again.
        self._is_live = is_live
        self.options = options
        self.bundle_path = options.save
        self._claimed: set[Path] = set()
        self._written: set[Path] = set()
        self.failed = False
        for path in options.report or ():
            if path.suffix.lower() not in _FORMATS:
                raise InputError(f"--report {path}: the name must end in .md or .html")
        for path in filter(None, [options.save, *(options.report or ())]):
            self.claim(path)

    def claim(self, path: Path, *, ours: bool = False) -> None:
        check_writable(path, overwrite=self.options.overwrite or ours)
        if ours:
            self._written.add(path)
        if path.resolve() in self._claimed:
            raise InputError(f"{path} is named for two outputs")
        self._claimed.add(path.resolve())

    def write(self, path: Path, content: bytes) -> bool:
        return self._attempt(
            path, lambda overwrite: write_whole(path, content, overwrite=overwrite)
        )

    def keep_bundle(self, evidence: Evidence) -> None:
        """Evidence of a hang is saved even if nobody asked: it cannot be had again."""
        self.bundle_path = self.bundle_path or _dated_bundle()
        self._save(self._shareable(evidence))

    def next_bundle(self) -> None:
        self.bundle_path = _unused(self.options.save) if self.options.save else None

    def deliver(self, evidence: Evidence, *, one_line: bool = False) -> Report:
        evidence = self._shareable(evidence)
        # First, so that nothing that follows can cost the evidence.
        saved = self._save(evidence)
        report = analyse(evidence)
        failed = any(skip.check == INTERNAL for skip in report.skipped)
        if failed and not self.bundle_path and self._is_live:
            self.bundle_path = _dated_bundle()
            saved = self._save(evidence)
        if saved:
            report.bundle = plain(str(self.bundle_path))
        for path in self.options.report or ():
            self.write(path, _rendered(report, path.suffix.lower()).encode(errors="replace"))
        if self.options.json:
            content = msgspec.json.encode(report)
            stdout.write((content if one_line else msgspec.json.format(content)) + b"\n")
        else:
            from ringdoctor.report import terminal

            stdout.draw(lambda page: terminal.show(report, page, verbose=self.options.verbose > 0))
        return report

    def finish(self, evidence: Evidence, *, one_line: bool = False) -> int:
        """The exit status."""
        status = self.deliver(evidence, one_line=one_line).exit_status(strict=self.options.strict)
        return 2 if self.failed else status

    def _shareable(self, evidence: Evidence) -> Evidence:
        try:
            if not self.options.redact:
                # Here, since logs come from nodes, from files and from a wrapped command.
                return with_harmless_logs(evidence)
            from ringdoctor.redact import redact

            return redact(evidence)
        except Exception:
            if self._is_live:
                # Not under the name that the user means to share.
                path = _dated_bundle(".unredacted")
                bundle.save(evidence, path, overwrite=False)
                typer.echo(f"ringdoctor: the evidence is in {path}, NOT redacted", err=True)
            raise

    def _save(self, evidence: Evidence) -> bool:
        path = self.bundle_path
        return path is not None and self._attempt(
            path, lambda overwrite: bundle.save(evidence, path, overwrite=overwrite)
        )

    def _attempt(self, path: Path, writing: Callable[[bool], None]) -> bool:
        """A full disk must not cost the report, or leave a wedged probe running."""
        try:
            writing(self.options.overwrite or path in self._written)
        except InputError as error:
            if not self.failed:
                typer.echo(f"ringdoctor: {plain(str(error))}", err=True)
            self.failed = True
            return False
        self._written.add(path)
        return True


def _dated_bundle(mark: str = "") -> Path:
    return _unused(Path(time.strftime(f"ringdoctor-%Y%m%d-%H%M%S{mark}.bundle")))


def _unused(path: Path) -> Path:
    others = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(p for p in others if not os.path.lexists(p)) if os.path.lexists(path) else path


def _rendered(report: Report, suffix: str) -> str:
    from ringdoctor.report import html, markdown

    return markdown.render(report) if suffix == ".md" else html.render(report)
