"""What a source is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from ringdoctor.evidence import Capture

Value = TypeVar("Value", covariant=True)
Other = TypeVar("Other")

COMMAND_TIMEOUT_S = 8.0


class Reader(Protocol):
    """The other sources of the same node, for a parser that needs them."""

    def read(self, source: "Source[Other]", key: str = "") -> Other | None: ...

    def latest(self, source: "Source[Other]") -> Other | None: ...


Parser = Callable[[Capture, Reader], Value]


def from_text(parse: Callable[[str], Other]) -> Parser[Other]:
    return lambda capture, _: parse(capture.text)


def from_files(parse: Callable[[dict[str, str]], Other]) -> Parser[Other]:
    return lambda capture, _: parse(capture.files)


class KeyHolds(Enum):
    """What a capture's key is, which decides how it is redacted."""

    LABEL = auto()
    HOST = auto()
    PATH = auto()
    # A log that is named after a host is taken as that host's.
    LOG_NAME = auto()


@dataclass(frozen=True)
class Redaction:
    """How `--redact` treats a capture. Addresses and hardware ids are replaced in all of them."""

    # A tool's own words stay, even if a host has one of them for a name: the parser needs them.
    fixed_format: bool = False
    key: KeyHolds = KeyHolds.LABEL
    # Patterns whose first group is the name of a user, a host or a device.
    users: str = ""
    hosts: str = ""
    devices: str = ""
    # Cuts the arguments that a bundle of an earlier release still holds.
    cut_secrets: Callable[[Capture], Capture] | None = None


FREE_TEXT = Redaction()
FIXED_FORMAT = Redaction(fixed_format=True)


@dataclass(frozen=True, eq=False)
class Query(Generic[Value]):
    """How one OS answers a source. With no command and no files, a step of its own makes it."""

    # The `source` of its captures. Bundles hold it, so it never changes.
    name: str
    parse: Parser[Value]
    redaction: Redaction = FREE_TEXT
    # `{key}` stands for the capture's key, and `{pids}` for a list with commas.
    argv: tuple[str, ...] = ()
    # Glob patterns. One with `{pid}` is repeated for each process.
    files: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    # More files, which a diagnosis reads and a poll does not.
    detail_files: tuple[str, ...] = ()
    # Only the matches of this pattern leave the node.
    keep: str | None = None
    # Applied to the text and to each file, before they enter evidence.
    scrub: Callable[[str], str] = str
    timeout_s: float = COMMAND_TIMEOUT_S
    needs_root: bool = False
    # What to install if the command is missing.
    package: str = ""


class When(Enum):
    """When a source is collected, if a check asks for it."""

    ON_LOGIN = auto()
    # On login, and again when a stalled job is examined.
    EACH_LOOK = auto()
    # By a step that knows its keys and its moment.
    BY_STEP = auto()


@dataclass(frozen=True, eq=False)
class Source(Generic[Value]):
    """One fact about a node, and how each OS gives it."""

    # What a report lists it under if it fails.
    topic: str
    macos: Query[Value] | None = None
    linux: Query[Value] | None = None
    any_os: Query[Value] | None = None
    when: When = When.BY_STEP
    # What its parsers read, and so is collected with it.
    parts: tuple["Source[object]", ...] = ()
    # For one that depends on what was found on login: its key, or None if it is not needed.
    follow_up: Callable[[Reader], str | None] | None = None
    # Whether a failure is itself the answer, as a refused `listen` is. Its parser then sees it.
    may_fail: bool = False
    # Whether a cluster of one node has no use for it.
    between_nodes: bool = False
    # Whether it belongs to the whole run and to no node.
    of_run: bool = False

    @property
    def queries(self) -> Mapping[str, Query[Value]]:
        by_os = {"macos": self.macos, "linux": self.linux, "": self.any_os}
        return {os: query for os, query in by_os.items() if query}

    def query(self, os: str = "") -> Query[Value] | None:
        return {"macos": self.macos, "linux": self.linux}.get(os) or self.any_os

    def name(self, os: str = "") -> str:
        query = self.query(os)
        return query.name if query else ""
