"""The user's files, folders and archives as evidence."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from ringdoctor.errors import InputError
from ringdoctor.evidence import NO_HOST, SKIP, VITAL_SKIP, Capture, Evidence
from ringdoctor.files import STDIN, NotText, opened
from ringdoctor.inputs.archives import BadArchive, archive_members, decompressed
from ringdoctor.inputs.content import content_of
from ringdoctor.inputs.members import NOT_A_LOG, Budget, OverLimit, Unread, folder_members
from ringdoctor.inputs.sieve import END_BYTES, WHOLE_BYTES
from ringdoctor.inputs.stream import File, Stream
from ringdoctor.limits import MAX_KEPT_BYTES, MIB
from ringdoctor.sources.run import USER_FILE
from ringdoctor.text import byte_size, listing, plain

# Once the members of a folder or an archive hold this much, all but small ones are sieved.
_ROOMY_BYTES = 32 * MIB
_SMALL_BYTES = 2 * END_BYTES
# A report of ours quotes the evidence and gives advice, and neither is news.
_OWN_REPORT = re.compile(rb'## ringdoctor \w+: |\{\s*"schema": ?\d+,\s*"command":')


class Contents:
    """What a folder or an archive holds."""

    def __init__(self, name: str, budget: Budget) -> None:
        self.name = name
        self.bundles: dict[str, Evidence] = {}
        self._captures: dict[str, Capture] = {}
        self._unread: list[Unread] = []
        # Of members that may well be logs.
        self._failures: list[str] = []
        self._budget = budget
        self._kept_bytes = 0

    @property
    def captures(self) -> list[Capture]:
        """In the order of their names. A log and its gzipped copy count once."""
        ordered = (self._captures[name] for name in sorted(self._captures))
        return list({(capture.key, capture.text): capture for capture in ordered}.values())

    def skips(self, *more: Unread) -> list[Capture]:
        """What was not read. A log among it makes the report incomplete."""
        names = defaultdict(list)
        for member in [*self._unread, *more]:
            names[member.reason].append(plain(member.name))
        reasons = [f"{listing(sorted(names[why]))}: not read ({why})" for why in sorted(names)]
        skips = [(VITAL_SKIP, failure) for failure in sorted(self._failures)]
        skips += [(SKIP, reason) for reason in reasons]
        return [Capture(NO_HOST, source, USER_FILE.topic, text=text) for source, text in skips]

    def add_folder(self, folder: str) -> None:
        for member in folder_members(folder, self._budget):
            if isinstance(member, Unread):
                self._unread.append(member)
                continue
            try:
                with _file(member) as file:
                    self._add(file)
            except OverLimit:
                raise
            except InputError as error:
                self._failures.append(plain(str(error)))

    def add_members(self, members: Iterator[File | Unread]) -> None:
        for member in members:
            if isinstance(member, Unread):
                self._unread.append(member)
                continue
            try:
                self._add(member)
            except (OverLimit, BadArchive):
                raise
            except InputError as error:
                self._failures.append(plain(str(error)))

    def _add(self, file: File) -> None:
        file = decompressed(file, self._budget)
        if members := archive_members(file, self._budget):
            self.add_members(members)
        elif isinstance(found := self._content(file), Unread):
            self._unread.append(found)
        else:
            self._keep(file.name, found)

    def _content(self, file: File) -> Evidence | Capture | Unread:
        if _OWN_REPORT.match(file.stream.peek(100)):
            return Unread(file.name, NOT_A_LOG)
        whole_bytes = WHOLE_BYTES if self._kept_bytes < _ROOMY_BYTES else _SMALL_BYTES
        try:
            found = content_of(file, whole_bytes)
        except NotText:
            return Unread(file.name, "not UTF-8 text")
        if isinstance(found, Capture) and not found.text:
            return Unread(file.name, "empty")
        return found

    def _keep(self, name: str, found: Evidence | Capture) -> None:
        if isinstance(found, Capture):
            self._captures[name] = found
        elif found not in self.bundles.values():
            self.bundles[name] = found
        for capture in [found] if isinstance(found, Capture) else found.captures:
            self._kept_bytes += len(capture.text) + sum(map(len, capture.files.values()))
        if self._kept_bytes > MAX_KEPT_BYTES:
            raise OverLimit(
                f"{self.name} is over the limit of {byte_size(MAX_KEPT_BYTES)} for the text that "
                "is kept of it: name fewer logs"
            )


def read_input(name: str) -> Evidence | Capture | Contents:
    """A bundle's evidence, the one capture of any other file, or the contents of many."""
    found = _read(name)
    if isinstance(found, Capture) and not found.text:
        raise InputError(f"{_label(name)} is empty")
    if isinstance(found, Contents) and not (found.captures or found.bundles):
        reasons = "; ".join(skip.text for skip in found.skips()[:3]) or "it is empty"
        raise InputError(f"{found.name} holds no log, hostfile or bundle: {reasons}")
    return found


def read_log(name: str) -> list[Capture]:
    """Its logs, and what was not read. A log may be empty: a hung rank often prints nothing."""
    found = _read(name)
    if isinstance(found, Capture) and found.source == USER_FILE.name():
        return [found]
    if isinstance(found, Contents):
        logs = [capture for capture in found.captures if capture.source == USER_FILE.name()]
        others = [*found.bundles, *(c.key for c in found.captures if c.source != USER_FILE.name())]
        # A folder may be one that the job has yet to write to.
        if logs or not others or os.path.isdir(name):
            return logs + found.skips(*(Unread(other, NOT_A_LOG) for other in others))
    raise InputError(f"{name} is not a log: `ringdoctor explain` reads hostfiles and bundles")


def _label(name: str) -> str:
    return "stdin" if name == STDIN else plain(name)


@contextmanager
def _file(name: str) -> Iterator[File]:
    with opened(name) as source:
        size_bytes = os.fstat(source.fileno()).st_size
        seekable = source if source.seekable() else None
        yield File(_label(name), Stream(source.read), size_bytes, seekable=seekable)


def _read(name: str) -> Evidence | Capture | Contents:
    budget = Budget(_label(name))
    contents = Contents(_label(name), budget)
    if name != STDIN and os.path.isdir(name):
        contents.add_folder(name)
        return contents
    with _file(name) as file:
        file = decompressed(file, budget)
        if (members := archive_members(file, budget)) is None:
            return content_of(file)
        contents.add_members(members)
    return contents
