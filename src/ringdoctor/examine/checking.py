"""The steps of `check`, from the survey to the probes, each of which gives way to a job."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

import msgspec

from ringdoctor.backends.fabric import Fabric, pair_fabric
from ringdoctor.checks.probes import is_unexplained
from ringdoctor.cluster.launch import Start
from ringdoctor.cluster.model import Cluster
from ringdoctor.examine.mpi import survey_mpi
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.operator import Operator
from ringdoctor.examine.probing import run_probe, why_no_probe
from ringdoctor.examine.speeds import measure_hops
from ringdoctor.examine.survey import occupants, running_jobs, survey, try_gpus, try_paths
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.probes import SLOW_RATIO, slowdown
from ringdoctor.parse.probes import Purpose, Shape
from ringdoctor.remote.hops import off_job_ports
from ringdoctor.remote.probes import ALL_SUM_SIZES, Plan
from ringdoctor.sources.gpu import GPU_TEST
from ringdoctor.sources.network import DIAL, FLOW
from ringdoctor.sources.probes import PROBE_RUN

_FENCE = Shape(rows=4, dim=256, layers=2, dtype="float32", scalar_allsum=True, max_s=0.04, iters=40)
# On a GPU the first step compiles kernels, which would use up the shorter time.
_GPU_FENCE = msgspec.structs.replace(_FENCE, max_s=1.0)
_MEASURE = Plan(Purpose.MEASURE, 5.0, ALL_SUM_SIZES, box_s=0.025, fence=_FENCE, diagnose=True)
_REMEASURE = Plan(Purpose.REMEASURE, 5.0, ALL_SUM_SIZES, box_s=0.1)
_NARROW = Plan(Purpose.NARROW, 2.0, ALL_SUM_SIZES[:3], box_s=0.02, fence=_FENCE)
_MAX_NARROWED_HOPS = 16
_MORE_THAN_LOOKING = (DIAL, PROBE_RUN, GPU_TEST)


def check_cluster(
    observer: Observer,
    cluster: Cluster,
    start: Start | None,
    operator: Operator,
    *,
    force: bool,
    no_probe: bool,
    to_choose: bool,
) -> None:
    facts = survey(observer, cluster, start)
    survey_mpi(observer)
    careful = not force and any(source in observer.wanted for source in _MORE_THAN_LOOKING)
    with observer.lookout.watching(facts.fabrics) if careful else nullcontext():
        occupied = occupants(observer, facts)
        if _try_nodes(observer, facts, occupied, force=force, no_probe=no_probe):
            _probe(observer, cluster, operator, force=force)
        if FLOW in observer.wanted and (not no_probe or FLOW.topic in observer.fleet.evidence.only):
            measure_hops(observer, occupied, to_choose=to_choose)


def _try_nodes(
    observer: Observer, facts: Facts, occupied: str, *, force: bool, no_probe: bool
) -> bool:
    """Their GPUs and their ports, unless a job has them. Whether the probes are to follow."""
    evidence, wanted = observer.fleet.evidence, observer.wanted
    barred = bool(occupied) and not force
    if GPU_TEST in wanted and (evidence.wants("gpu") or not no_probe):
        try_gpus(observer, beside_jobs=force, barred=barred)
    if barred:
        reason = f"{occupied}, so nothing that could disturb it was tried (--force overrides)"
        for name in (source.topic for source in (DIAL, PROBE_RUN) if source in wanted):
            # Other checks share these steps, and still have most of their answer.
            evidence.skip(name, reason, vital=evidence.wants(name))
    try_paths(observer, facts, dial=not barred and DIAL in wanted)
    may_probe = PROBE_RUN in wanted and not barred
    if may_probe and no_probe:
        evidence.skip("probes", "--no-probe was given")
    return may_probe and not no_probe


def _probe(observer: Observer, cluster: Cluster, operator: Operator, *, force: bool) -> None:
    evidence, facts = observer.fleet.evidence, observer.facts()
    on_gpu = any(node.gpu_kind for node in facts.reached)
    plan = replace(_MEASURE, fence=_GPU_FENCE) if on_gpu else _MEASURE
    probed = []
    for fabric in sorted(facts.fabrics, key=lambda fabric: fabric not in facts.needed_fabrics):
        if observer.lookout.newcomers:
            return
        reason, risk = why_no_probe(facts, fabric), fabric.backend.probe_risk
        if not reason and risk and not operator.consents(risk):
            reason = f"a {fabric.backend.label} probe needs consent: pass --yes"
        # The question may have stood for minutes.
        elif not reason and risk and not force and running_jobs(observer):
            evidence.skip("probes", "an MLX job has started meanwhile", vital=True)
            return
        if reason:
            # Under MPI nothing else has tried the network.
            evidence.skip("probes", reason, vital=fabric.backend.uses_mpirun)
            continue
        operator.say(f"Running MLX over {fabric.name}")
        probed.append(off_job_ports(observer.fleet, fabric, observer.lookout))
        if not _run(observer, cluster, probed[-1], plan):
            # Evidence holds one examination of ranks.
            plan = replace(plan, diagnose=False)
            _narrow(observer, cluster, probed[-1])
    _remeasure(observer, cluster, probed)


def _run(observer: Observer, cluster: Cluster, fabric: Fabric, plan: Plan) -> bool:
    probe = run_probe(observer, cluster, fabric, plan)
    if probe and probe.run.interrupted:
        raise KeyboardInterrupt
    return probe is not None and probe.passed


def _narrow(observer: Observer, cluster: Cluster, fabric: Fabric) -> None:
    facts = observer.facts()
    splittable = fabric.backend.has_socket_ring and 2 < len(fabric.hops) <= _MAX_NARROWED_HOPS
    failed = [probe for probe in facts.probes[-1:] if not probe.passed]
    if splittable and any(is_unexplained(facts, probe) for probe in failed):
        for hop in fabric.hops:
            observer.say(f"Narrowing it down: {hop.source.host} with {hop.target.host}")
            _run(observer, cluster, pair_fabric(fabric, hop), _NARROW)


def _remeasure(observer: Observer, cluster: Cluster, probed: Sequence[Fabric]) -> None:
    """One slow round may be noise, so the two fabrics are measured again, for longer."""
    facts = observer.facts()
    rings = {fabric.name: fabric for fabric in probed if fabric.backend.has_socket_ring}
    probes = [p for p in facts.probes if p.run.purpose is Purpose.MEASURE and p.run.fabric in rings]
    again = {
        name: None
        for slow in probes
        for fast in probes
        if rings[slow.run.fabric].in_use
        and (found := slowdown(slow, fast))
        and found[0] >= SLOW_RATIO
        for name in (slow.run.fabric, fast.run.fabric)
    }
    for name in again:
        observer.say(f"Measuring {name} again")
        _run(observer, cluster, rings[name], _REMEASURE)
