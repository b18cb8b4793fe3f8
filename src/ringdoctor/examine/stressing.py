"""The steps of `stress`: its shapes, the consent that it needs, and its runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from ringdoctor.backends.fabric import Fabric
from ringdoctor.cluster.model import Cluster
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.examine.mpi import survey_mpi
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.operator import Operator
from ringdoctor.examine.probing import run_probe, why_no_probe
from ringdoctor.examine.survey import (
    occupants,
    run_gpu_tests,
    running_jobs,
    survey,
    try_gpus,
    try_paths,
)
from ringdoctor.facts.facts import Facts
from ringdoctor.limits import MAX_PROBE_BYTES
from ringdoctor.parse.probes import ProbeEvent, Purpose, Shape
from ringdoctor.remote.hops import off_job_ports
from ringdoctor.remote.probes import ALL_SUM_SIZES, Plan
from ringdoctor.report.tables import Table
from ringdoctor.text import byte_size, listing

# The shape that deadlocked an M2 Ultra within seconds (mlx#3830).
_ON_GPU = Shape(rows=256, dim=5120, layers=4, dtype="float16", scalar_allsum=True, max_s=0)
ON_CPU = Shape(rows=16, dim=256, layers=2, dtype="float32", scalar_allsum=True, max_s=0)
_SWEEP_FACTOR = 4
_FAST_SYNCH_RISK = (
    "Fast synch can deadlock the GPU of {hosts}. Ending a deadlocked rank can leave that GPU "
    "unusable until the Mac is rebooted."
)


@dataclass(frozen=True)
class StressOptions:
    # None stands for the default of the device.
    rows: int | None
    dim: int | None
    layers: int | None
    iters: int
    max_seconds: float
    stall_seconds: float
    scalar_allsum: bool
    idle_s: float
    fast_synch: bool
    sweep: bool
    fabric: str | None

    def shape(self, default: Shape) -> Shape:
        return Shape(
            rows=self.rows or default.rows,
            dim=self.dim or default.dim,
            layers=self.layers or default.layers,
            dtype=default.dtype,
            scalar_allsum=self.scalar_allsum,
            max_s=self.max_seconds,
            iters=self.iters,
            idle_s=self.idle_s,
        )


def refuse_absurd(shape: Shape, ranks: int) -> None:
    """A rank holds one weight, the arrays of two steps, and the answers for three inputs."""
    weight_bytes = shape.message_bytes // shape.rows * shape.dim
    if weight_bytes + 7 * (ranks + 3) * shape.message_bytes > MAX_PROBE_BYTES:
        raise InputError(
            f"--rows {shape.rows} and --dim {shape.dim} would take too much memory; for each "
            f"rank the limit is {byte_size(MAX_PROBE_BYTES)}"
        )


def stress_cluster(
    observer: Observer,
    cluster: Cluster,
    options: StressOptions,
    operator: Operator,
    save_hang: Callable[[], None],
) -> None:
    facts = survey(observer, cluster)
    survey_mpi(observer)
    with observer.lookout.watching(facts.fabrics):
        if _skip_if_busy(observer, occupants(observer, facts)):
            return
        fleet, evidence, facts = observer.fleet, observer.fleet.evidence, observer.facts()
        on_gpu = all(node.gpu_kind for node in facts.reached)
        shape = options.shape(_ON_GPU if on_gpu else ON_CPU)
        refuse_absurd(shape, len(cluster.members))
        try_gpus(observer)
        try_paths(observer, facts, dial=True)
        if observer.lookout.newcomers:
            return
        facts = observer.facts()
        fabrics = list(_runnable(evidence, facts, _chosen(facts, options.fabric)))
        if not fabrics:
            return
        asked = _get_consent(observer, fabrics, options, operator)
        # The question may have stood for minutes.
        if asked and _skip_if_busy(observer, running_jobs(observer)):
            return
        if not on_gpu and not (options.rows and options.dim):
            evidence.note(
                f"Not every node has a GPU, so the shape was shrunk to {shape.rows} rows by "
                f"{shape.dim} in float32."
            )
        _run_all(
            observer,
            cluster,
            [off_job_ports(fleet, fabric, observer.lookout) for fabric in fabrics],
            list(_plans(shape, options, len(fabrics))),
            operator,
            save_hang,
        )
        _test_gpus_afterwards(observer, facts)


def _skip_if_busy(observer: Observer, occupied: str) -> bool:
    """A model that is served by one process has no ranks, but its GPU is as much at risk."""
    facts = observer.facts()
    users = [
        f"pid {rank.process.pid} on {host}"
        for host, found in facts.gpus.items()
        for rank in found.clients
        if facts.nodes[host].gpu_kind and "mlx.launch" not in rank.process.command
    ]
    if why := occupied or (users and f"an MLX process may be using the GPU ({listing(users)})"):
        observer.fleet.evidence.skip(
            "stress", f"{why}, and stress never starts beside one", vital=True
        )
    return bool(why)


def _chosen(facts: Facts, name: str | None) -> list[Fabric]:
    if name is None:
        return facts.needed_fabrics[:1]
    kinds = {fabric: {link.kind for link in facts.links(fabric)} for fabric in facts.fabrics}
    named = [
        f for f in facts.fabrics if name.lower() in ("all", f.name) or kinds[f] == {name.lower()}
    ]
    if facts.fabrics and not named:
        known = listing(fabric.name for fabric in facts.fabrics)
        raise InputError(f"there is no fabric {name!r}; this cluster has {known}")
    return named


def _runnable(evidence: Evidence, facts: Facts, fabrics: Sequence[Fabric]) -> Iterator[Fabric]:
    reasons = [why_no_probe(facts, fabric) for fabric in fabrics] or ["there is no ring to run on"]
    for reason in filter(None, reasons):
        evidence.skip("stress", reason, vital=all(reasons))
    return (fabric for fabric, reason in zip(fabrics, reasons, strict=False) if not reason)


def _get_consent(
    observer: Observer, fabrics: Sequence[Fabric], options: StressOptions, operator: Operator
) -> bool:
    """Whether there was a risk to consent to."""
    metal = [node.host for node in observer.facts().reached if node.gpu_kind == "metal"]
    risks = sorted({fabric.backend.probe_risk for fabric in fabrics} - {""})
    if options.fast_synch and metal:
        risks.append(_FAST_SYNCH_RISK.format(hosts=listing(metal)))
    elif options.fast_synch:
        observer.fleet.evidence.skip(
            "fast-synch", "no node has Metal, so its fast fence was not exercised"
        )
    answer = operator.consents(" ".join(risks)) if risks else True
    if answer is None:
        raise InputError(f"{' '.join(risks)} There is no terminal to ask on: pass --yes to accept.")
    if not answer:
        raise InputError("nothing was run")
    return bool(risks)


def _plans(shape: Shape, options: StressOptions, fabrics: int) -> Iterator[Plan]:
    """All the runs share the time limit."""
    rows = [shape.rows]
    while options.sweep and rows[0] > 1:
        rows.insert(0, max(rows[0] // _SWEEP_FACTOR, 1))
    modes = [False, True] if options.sweep and options.fast_synch else [options.fast_synch]
    max_s = shape.max_s / (len(rows) * len(modes) * fabrics)
    first = Plan(Purpose.STRESS, options.stall_seconds, ALL_SUM_SIZES[:1], diagnose=True)
    for fast_synch in modes:
        for count in rows:
            fence = msgspec.structs.replace(shape, rows=count, max_s=max_s)
            yield replace(first, fence=fence, fast_synch=fast_synch)


def _run_all(
    observer: Observer,
    cluster: Cluster,
    fabrics: Sequence[Fabric],
    plans: Sequence[Plan],
    operator: Operator,
    save_hang: Callable[[], None],
) -> None:
    for plan in plans:
        for fabric in fabrics:
            show = _live_view(operator, fabric, plan)
            probe = run_probe(observer, cluster, fabric, plan, show, save_hang)
            if probe is None or not probe.passed or probe.run.interrupted:
                return


def _live_view(
    operator: Operator, fabric: Fabric, plan: Plan
) -> Callable[[dict[int, ProbeEvent]], None]:
    assert plan.fence
    hosts = {stop.rank: stop.host for stop in fabric.stops}
    doing = (
        f"Stressing {fabric.name} with {byte_size(plan.fence.message_bytes)} messages, fast synch "
        f"{'on' if plan.fast_synch else 'off'}. Ctrl-C stops it safely"
    )
    operator.say(doing)

    def show(events: dict[int, ProbeEvent]) -> None:
        rows: list[tuple[str, ...]] = [
            (str(rank), hosts[rank], f"{e.steps:,}", f"{e.steps_per_s:,.1f}", f"{e.seconds:.0f} s")
            for rank, e in events.items()
        ]
        operator.say(doing, Table("", ("Rank", "Node", "Steps", "Steps/s", "Time"), rows))

    return show


def _test_gpus_afterwards(observer: Observer, before: Facts) -> None:
    """Our ranks have ended, so only what was there before them can be holding a GPU."""
    clients = {
        host: [rank.process for rank in found.clients]
        for host, found in before.gpus.items()
        if before.nodes[host].gpu_kind
    }
    observer.say("Testing the GPUs again")
    run_gpu_tests(observer, clients)
