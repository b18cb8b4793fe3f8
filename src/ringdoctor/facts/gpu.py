"""The state of a node's GPU, from its gauges, its canary and its ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ringdoctor.evidence import Capture
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.knowledge.gpu import GPU_POISONED
from ringdoctor.parse.gpu import SATURATED_PERCENT, CanaryStage, Gauge
from ringdoctor.parse.log import parse_log
from ringdoctor.sources.gpu import GPU_LOAD, GPU_POWER, GPU_TEST, GPU_TEST_NEIGHBOURS, GPU_USERS

HEALTHY = "healthy"
BUSY = "busy"
HELD = "held"
POISONED = "poisoned"
SLOW_FIRST = "slow-first-compile"
FAILED = "failed"
NO_GPU = "none"
UNKNOWN = "unknown"

_SLOW_FIRST_S = 2.0


@dataclass(frozen=True)
class GpuState:
    """`canary` is the capture of the GPU test, if it ran."""

    state: str
    gauge: Gauge
    canary: Capture | None = None
    # The MLX processes that live on the node.
    clients: tuple[Rank, ...] = ()

    @property
    def saturated(self) -> bool:
        return (self.gauge.utilisation_percent or 0) >= SATURATED_PERCENT

    @property
    def description(self) -> str:
        gauge = self.gauge
        parts = [
            f"{value:.0f}{unit}"
            for value, unit in (
                (gauge.utilisation_percent, "% busy"),
                (gauge.frequency_mhz, " MHz"),
                (gauge.power_mw, " mW"),
            )
            if value is not None
        ]
        return f"the GPU reads {', '.join(parts)}" if parts else ""


def read_gauge(node: NodeFacts) -> Gauge:
    gauge, power = node.read(GPU_LOAD) or Gauge(), node.read(GPU_POWER)
    return (
        replace(gauge, frequency_mhz=power.frequency_mhz, power_mw=power.power_mw)
        if power
        else gauge
    )


def find_gpu_state(node: NodeFacts, tenants: Mapping[Rank, Job]) -> GpuState:
    """`tenants` are the MLX processes that live on this node, each with its job."""
    clients, jobs = tuple(tenants), tenants.values()
    canary = node.captures.get(GPU_TEST)
    found = GpuState(UNKNOWN, read_gauge(node), canary, clients)
    if canary is None:
        if not node.gpu_kind and found.gauge.utilisation_percent is None:
            return replace(found, state=NO_GPU if node.has_mlx else UNKNOWN)
        wedged = any(job.is_stalled or job.doing(Activity.STOPPED) for job in jobs)
        return replace(found, state=(HELD if wedged else BUSY) if clients else UNKNOWN)
    stages = node.read(GPU_TEST)
    return found if stages is None else replace(found, state=_judge(node, found, stages))


def _judge(node: NodeFacts, found: GpuState, stages: dict[str, CanaryStage]) -> str:
    assert found.canary
    if parse_log(found.canary.error).tells_of(GPU_POISONED):
        return POISONED
    if "gpu-again" in stages:
        if not all(stage.right for stage in stages.values()):
            return FAILED
        first_s, again_s = stages["gpu"].seconds, stages["gpu-again"].seconds
        return SLOW_FIRST if first_s > _SLOW_FIRST_S > again_s else HEALTHY
    if "cpu" not in stages or node.failure:
        return UNKNOWN
    if found.canary.status is not None:
        return FAILED
    # A hung test is the GPU's fault only if nothing alive could be holding it.
    return HELD if node.read(GPU_USERS) or node.read(GPU_TEST_NEIGHBOURS) else POISONED
