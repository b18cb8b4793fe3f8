"""Raw observations: all that a rule may know, and all that a bundle holds."""

from collections.abc import Callable

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

from ringdoctor.cluster.model import Cluster
from ringdoctor.strenum import StrEnum

# The host of captures that belong to the run, or to a file of unknown origin.
NO_HOST = ""
# The vital skip that says that a job started during the run.
JOB_STARTED = "job-started"
# The sources under which a run keeps its own remarks.
SKIP, VITAL_SKIP, NOTE = "skip", "vital-skip", "note"


class Failure(StrEnum):
    """Why a command gave no answer."""

    NOT_INSTALLED = "not-installed"
    TIMED_OUT = "timeout"
    FLOODED = "flood"
    UNKILLABLE = "unkillable"
    NODE_LOST = "lost"


# Bundles of the first release have no `failure`, only these words at the end of `error`.
_OLD_ERRORS = {
    "it is not installed": Failure.NOT_INSTALLED,
    "it did not finish in time": Failure.TIMED_OUT,
    "it printed more than 8 MiB": Failure.FLOODED,
    "could not be killed": Failure.UNKILLABLE,
    "the node was lost": Failure.NODE_LOST,
}


class Capture(Struct, frozen=True, omit_defaults=True):
    """One raw answer of one node."""

    host: str
    source: str
    # Tells captures of one source apart: a pid, an address, a round of readings.
    key: str = ""
    command: str = ""
    # Seconds on the controller's monotonic clock, since nodes' clocks may be skewed.
    time_s: float = 0.0
    # None if the command did not run to its end.
    status: int | None = 0
    text: str = ""
    error: str = ""
    files: dict[str, str] = field(default_factory=dict)
    failure: Failure | None = None

    def __post_init__(self) -> None:
        if self.status is None and self.failure is None:
            said = (kind for words, kind in _OLD_ERRORS.items() if self.error.endswith(words))
            force_setattr(self, "failure", next(said, None))


class Evidence(Struct, omit_defaults=True):
    """One run: what was asked for, and every answer."""

    command: str
    invocation: str = ""
    date: str = ""
    cluster: Cluster | None = None
    # The arguments that name this cluster, for commands that a report suggests.
    cluster_arguments: tuple[str, ...] = ()
    # The checks asked for with --only. Empty means all.
    only: tuple[str, ...] = ()
    captures: list[Capture] = field(default_factory=list)
    # The sources that the release which collected it knew. The first release left this empty.
    known_sources: tuple[str, ...] = ()
    # For `compare`, the older run and the newer.
    runs: "tuple[Evidence, Evidence] | None" = None

    def skip(self, check: str, reason: str, host: str = NO_HOST, *, vital: bool = False) -> None:
        """Record what was left undone. A vital skip makes the report incomplete."""
        self.captures.append(Capture(host, VITAL_SKIP if vital else SKIP, check, text=reason))

    def note(self, text: str) -> None:
        self.captures.append(Capture(NO_HOST, NOTE, text=text))

    def with_runs(self, change: Callable[["Evidence"], "Evidence"]) -> "Evidence":
        """A copy in which the runs that it compares, if any, are changed."""
        return replace(self, runs=self.runs and (change(self.runs[0]), change(self.runs[1])))

    def wants(self, check: str) -> bool:
        return not self.only or check in self.only
