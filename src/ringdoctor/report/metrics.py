"""What `watch` knows, in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from ringdoctor.report.model import ProcessRow

HEAD = "# HELP ringdoctor_"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


@dataclass(frozen=True)
class Traffic:
    """One rank's connections to the next, in both directions."""

    total_bytes: int
    bytes_per_s: float


@dataclass(frozen=True)
class Snapshot:
    """What one poll of `watch` found."""

    time_s: float
    reached: Mapping[str, bool]
    ranks: list[tuple[ProcessRow, Traffic | None]]
    stall_s: float
    hung: bool
    alarms: int
    polls: int
    # By host and pid, the share of the last interval in which a rank waited for others.
    waiting: Mapping[tuple[str, int], float] = field(default_factory=dict)
    # By job, its pace against its usual one.
    paces: Mapping[int, float] = field(default_factory=dict)


def render(snapshot: Snapshot, pseudonyms: Mapping[str, str] | None = None) -> str:
    """With `pseudonyms`, no host goes by its own name."""

    def name(host: str) -> str:
        return host if pseudonyms is None else pseudonyms.get(host, "host")

    def labels_of(row: ProcessRow) -> dict[str, object]:
        rank = row.pid if row.rank is None else row.rank
        return {"host": name(row.host), "group": row.job, "rank": rank}

    ranks = [(labels_of(row), row, traffic) for row, traffic in snapshot.ranks]
    families = (
        _family("hung", "1 while an alarm stands.", [({}, snapshot.hung)]),
        _family("alarms_total", "Alarms since watch began.", [({}, snapshot.alarms)]),
        _family("polls_total", "Polls since watch began.", [({}, snapshot.polls)]),
        _family("stall_seconds", "How long ranks have waited.", [({}, snapshot.stall_s)]),
        _family("last_poll_timestamp_seconds", "When this was written.", [({}, snapshot.time_s)]),
        _family(
            "node_up",
            "1 if the node answers over SSH.",
            (({"host": name(host)}, up) for host, up in snapshot.reached.items()),
        ),
        _family(
            "rank_state",
            "1 for the state that each rank is in.",
            (({**labels, "state": row.state}, 1) for labels, row, _ in ranks),
        ),
        _family(
            "hop_bytes_total",
            "Bytes between a rank and the next, both ways.",
            ((labels, traffic.total_bytes) for labels, _, traffic in ranks if traffic),
        ),
        _family(
            "rank_waiting_ratio",
            "The share of the last poll's interval in which a rank waited for others.",
            (
                (labels, snapshot.waiting[row.host, row.pid])
                for labels, row, _ in ranks
                if (row.host, row.pid) in snapshot.waiting
            ),
        ),
        _family(
            "pace_ratio",
            "A job's pace against its own usual one.",
            (({"group": job}, ratio) for job, ratio in snapshot.paces.items()),
        ),
    )
    return "".join(f"{line}\n" for family in families for line in family)


def _family(
    name: str, meaning: str, samples: Iterable[tuple[Mapping[str, object], float]]
) -> Iterator[str]:
    yield f"{HEAD}{name} {meaning}"
    yield f"# TYPE ringdoctor_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in samples:
        pairs = ",".join(f'{key}="{str(text).translate(_ESCAPES)}"' for key, text in labels.items())
        selector = "{" + pairs + "}" if pairs else ""
        yield f"ringdoctor_{name}{selector} {round(value, 3):.15g}"
