"""The report. Its JSON form is this structure, field for field."""

from typing import Literal

from msgspec import Struct, field

Severity = Literal["error", "warning", "info"]
Confidence = Literal["confirmed", "likely", "possible"]
Status = Literal["healthy", "problems", "incomplete"]


class Quote(Struct, frozen=True):
    """One piece of evidence."""

    host: str
    source: str
    text: str


class Finding(Struct, frozen=True):
    """`hosts` and `ranks` name culprits only. Ranks that merely suffer are `victims`."""

    id: str
    severity: Severity
    confidence: Confidence
    summary: str
    hosts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    victims: tuple[int, ...] = ()
    evidence: tuple[Quote, ...] = ()
    fix: str = ""


class Skip(Struct, frozen=True):
    """Something that was not examined. `raw` keeps output that could not be parsed."""

    check: str
    host: str
    reason: str
    raw: str = ""
    # Whether the report is incomplete without it.
    vital: bool = False


class InterfaceRow(Struct, frozen=True):
    name: str
    kind: str
    addresses: tuple[str, ...]
    mtu: int
    speed_mbps: float | None


class GpuRow(Struct, frozen=True):
    """`state`: healthy, busy, stuck, held, poisoned, slow-first-compile, failed, none, unknown."""

    state: str
    name: str = ""
    utilisation_percent: float | None = None
    frequency_mhz: float | None = None
    power_mw: float | None = None


class NodeRow(Struct, frozen=True):
    host: str
    reached: bool
    os: str | None = None
    mlx: str | None = None
    os_version: str = ""
    hardware: str = ""
    memory_bytes: int | None = None
    python: str = ""
    libmlx_sha256: str = ""
    gpu: GpuRow | None = None
    interfaces: tuple[InterfaceRow, ...] = ()


class ProcessRow(Struct, frozen=True):
    """`job` numbers the jobs of one report. `waits_for` names ranks."""

    host: str
    pid: int
    rank: int | None
    state: str
    job: int = 0
    waits_for: tuple[int, ...] = ()
    quiet_s: float | None = None
    fast_synch: bool | None = None
    python_line: str = ""
    command: str = ""


class StackGroup(Struct, frozen=True):
    """Ranks whose threads do the same."""

    members: tuple[str, ...]
    ranks: tuple[int, ...]
    threads: tuple[str, ...]
    python_line: str = ""
    frames: tuple[str, ...] = ()


class SizeResult(Struct, frozen=True):
    """Bandwidths are in gigabits per second."""

    size_bytes: int
    time_us: float
    algbw_gbps: float
    busbw_gbps: float
    wrong: int


class AllSumResult(Struct, frozen=True):
    ok: bool
    latency_us: float | None = None
    busbw_gbps: float | None = None
    sizes: tuple[SizeResult, ...] = ()


class FenceResult(Struct, frozen=True):
    ok: bool
    iterations: int


class HopRow(Struct, frozen=True):
    """`state`: ok, refused, dropped, no route, misrouted, taken, no address, no source address,
    answered by a stranger, small packets only or untried."""

    source: str
    target: str
    source_rank: int
    target_rank: int
    endpoint: str
    state: str
    interface: str = ""
    kind: str = "unknown"
    speed_mbps: float | None = None
    mtu: int | None = None
    rtt_ms: float | None = None
    # The rating of its slower end or its cable, what it carried each way, and whether that is slow.
    nominal_mbps: float | None = None
    measured_mbps: float | None = None
    measured_back_mbps: float | None = None
    slow: bool = False


class FabricRow(Struct, frozen=True):
    name: str
    kind: str
    in_use: bool
    addresses: tuple[str, ...]
    rtt_ms: float | None = None
    all_sum: AllSumResult | None = None
    fence: FenceResult | None = None
    hops: tuple[HopRow, ...] = ()


class CableRow(Struct, frozen=True):
    hosts: tuple[str, str]
    interfaces: tuple[str, str]
    speed_gbps: int


class StressRow(Struct, frozen=True):
    """One run of `stress`. `outcome`: survived, interrupted, wedged, crashed, corrupt or lost."""

    fabric: str
    rows: int
    dim: int
    layers: int
    message_bytes: int
    fast_synch: bool
    fast_synch_applied: tuple[int, ...]
    outcome: str
    steps: int
    seconds: float
    step_ms: dict[str, float]
    reproduce: str


class ShareRow(Struct, frozen=True):
    """Shares of a rank's time, from 0 to 1."""

    host: str
    rank: int | None
    own_work: float
    waiting: float


class HopTrafficRow(Struct, frozen=True):
    """`bytes_per_s` counts both ways. `load` is the share of the time with data on its way."""

    source: str
    target: str
    source_rank: int | None
    target_rank: int | None
    bytes_per_s: int
    rtt_ms: float | None
    load: float


class Gain(Struct, frozen=True):
    """How many times as fast a job would run."""

    low: float
    likely: float
    high: float


class ProfileRow(Struct, frozen=True):
    """`limit`: slow-rank, slow-link, balanced, idle or unknown. `gain` is from mending it."""

    job: int
    limit: str
    seconds: float = 0.0
    communication: float | None = None
    pipeline: bool | None = None
    gain: Gain | None = None
    ranks: tuple[ShareRow, ...] = ()
    hops: tuple[HopTrafficRow, ...] = ()


class Change(Struct, frozen=True):
    """One difference between two runs. `host` is empty for one of the whole cluster."""

    host: str
    what: str
    before: str
    after: str


class CallRow(Struct, frozen=True):
    """A recorded collective. `size` counts elements. `offset` is 0 where the ranks diverge."""

    operation: str
    dtype: str
    size: int
    peer: int | None
    line: str
    offset: int | None = None


class TraceRow(Struct, frozen=True):
    """A recorded rank. `state`: evaluating, in Python, ended, failed, gone or off."""

    host: str
    pid: int
    rank: int
    state: str
    python_line: str = ""
    # As they were built, oldest first.
    last_calls: tuple[CallRow, ...] = ()
    around_divergence: tuple[CallRow, ...] = ()
    is_odd: bool = False


class Report(Struct, kw_only=True):
    schema: int = 1
    command: str
    status: Status
    verdict: str
    findings: list[Finding]
    nodes: list[NodeRow]
    processes: list[ProcessRow]
    skipped: list[Skip]
    fabrics: list[FabricRow]
    stacks: list[StackGroup] = field(default_factory=list)
    cables: list[CableRow] = field(default_factory=list)
    stress: list[StressRow] = field(default_factory=list)
    traces: list[TraceRow] = field(default_factory=list)
    # Of `compare`, the most suspicious first.
    changes: list[Change] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Where the evidence was saved, if it was.
    bundle: str = ""
    invocation: str = ""
    date: str = ""
    version: str = ""
    profiles: list[ProfileRow] = field(default_factory=list)

    def exit_status(self, *, strict: bool) -> int:
        failing = ("error", "warning") if strict else ("error",)
        if any(finding.severity in failing for finding in self.findings):
            return 1
        return 3 if self.status == "incomplete" else 0
