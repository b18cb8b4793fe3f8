"""Raw observations: all that a rule may know, and all that a bundle holds."""

from msgspec import Struct, field

from ringdoctor.cluster.model import Cluster

# The host of captures that belong to the run, or to a file of unknown origin.
NO_HOST = ""
# The vital skip that says a job came while we were at work.
JOB_STARTED = "job-started"


class Capture(Struct, frozen=True, omit_defaults=True):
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


class Evidence(Struct, omit_defaults=True):
    command: str
    invocation: str = ""
    date: str = ""
    cluster: Cluster | None = None
    # The arguments that name this cluster, for commands that a report suggests.
    cluster_arguments: tuple[str, ...] = ()
    # The checks asked for with --only. Empty means all.
    only: tuple[str, ...] = ()
    captures: list[Capture] = field(default_factory=list)

    def skip(self, check: str, reason: str, host: str = NO_HOST, *, vital: bool = False) -> None:
        """Record what was left undone. A vital skip makes the report incomplete."""
        self.captures.append(Capture(host, "vital-skip" if vital else "skip", check, text=reason))

    def note(self, text: str) -> None:
        self.captures.append(Capture(NO_HOST, "note", text=text))

    def wants(self, check: str) -> bool:
        return not self.only or check in self.only
