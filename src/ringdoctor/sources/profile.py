"""What `profile` reads, beside the readings of threads and sockets."""

import msgspec

from ringdoctor.parse.sockets import parse_nettop_round_trips
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, from_text

# A process that uses this much of a core counts as busy.
BUSY_CORES = 0.25


class Window(msgspec.Struct, frozen=True):
    """The keys of the captures that were taken while the job was profiled."""

    readings: tuple[str, ...]
    # Of the sockets alone, between the readings.
    samples: tuple[str, ...]


class Usage(msgspec.Struct, frozen=True):
    """What one process used of its node meanwhile."""

    pid: int
    name: str
    cores: float
    major_faults_per_s: float = 0.0
    resident_kib: int = 0


WINDOW = Source(
    "run",
    any_os=Query("profile-window", from_text(msgspec.json.Decoder(Window).decode), FIXED_FORMAT),
    of_run=True,
)
# Of ranks and busy processes only: the others are the user's own business.
USAGE = Source("load", any_os=Query("usage", from_text(msgspec.json.Decoder(list[Usage]).decode)))
# On Linux, ss gives them with the rest.
ROUND_TRIPS = Source(
    "hops",
    macos=Query(
        "nettop-round-trips",
        from_text(parse_nettop_round_trips),
        FIXED_FORMAT,
        ("nettop", "-n", "-x", "-L", "1", "-m", "tcp", "-J", "rtt_avg"),
        keep=r"(?m)^.*rtt_avg.*|^.*tcp4 .*",
    ),
)
