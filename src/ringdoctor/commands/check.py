"""`check`: will a job run well on these nodes?"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import msgspec

from ringdoctor.cluster.model import Cluster
from ringdoctor.collect.examine import Observer
from ringdoctor.collect.fleet import Fleet
from ringdoctor.collect.hops import off_job_ports, try_hops
from ringdoctor.collect.probes import ALL_SUM_SIZES, Plan, ProbeRunner
from ringdoctor.commands.operator import Operator
from ringdoctor.commands.survey import (
    JACCL_RISK,
    occupants,
    running_jobs,
    survey,
    try_gpus,
    why_no_probe,
)
from ringdoctor.facts.fabrics import Fabric, pair_fabric
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.probes import SLOW_RATIO, slowdown
from ringdoctor.parse.probes import Shape
from ringdoctor.rules.probes import is_unexplained

_FENCE = Shape(rows=4, dim=256, layers=2, dtype="float32", scalar_allsum=True, max_s=0.04, iters=40)
# On a GPU the first step compiles kernels, which would use up the shorter time.
_GPU_FENCE = msgspec.structs.replace(_FENCE, max_s=1.0)
_MEASURE = Plan("measure", 5.0, ALL_SUM_SIZES, box_s=0.025, fence=_FENCE, diagnose=True)
_REMEASURE = Plan("remeasure", 5.0, ALL_SUM_SIZES, box_s=0.1)
_NARROW = Plan("narrow", 2.0, ALL_SUM_SIZES[:3], box_s=0.02, fence=_FENCE)
_MAX_NARROWED_HOPS = 16
_ACTIVE = ("ports", "probes", "gpu")
_NEED_DIALS = ("ports", "probes", "interfaces", "arp")


@dataclass(frozen=True)
class CheckOptions:
    probe: bool = True
    force: bool = False


def check(fleet: Fleet, cluster: Cluster, options: CheckOptions, operator: Operator) -> None:
    observer = Observer(fleet, operator.say)
    facts = survey(observer, cluster)
    careful = not options.force and any(map(fleet.evidence.wants, _ACTIVE + _NEED_DIALS))
    with observer.lookout.watching(facts.fabrics) if careful else nullcontext():
        _try_out(observer, facts, cluster, options, operator)


def _try_out(
    observer: Observer, facts: Facts, cluster: Cluster, options: CheckOptions, operator: Operator
) -> None:
    fleet, evidence = observer.fleet, observer.fleet.evidence
    active = [name for name in _ACTIVE if evidence.wants(name)]
    occupied = occupants(observer, facts)
    barred = bool(occupied) and not options.force
    if evidence.wants("gpu") or (evidence.wants("probes") and options.probe):
        try_gpus(observer, beside_jobs=options.force, barred=barred)
    if barred and active:
        reason = f"{occupied}, so nothing that could disturb it was tried (--force overrides)"
        for name in active[:2]:
            evidence.skip(name, reason, vital=True)
    operator.say("Trying each hop")
    dial = not barred and any(map(evidence.wants, _NEED_DIALS))
    try_hops(fleet, facts.fabrics, dial=dial, lookout=observer.lookout)
    if evidence.wants("probes") and not barred:
        if options.probe:
            _probe(observer, cluster, operator, force=options.force)
        else:
            evidence.skip("probes", "--no-probe was given")


def _probe(observer: Observer, cluster: Cluster, operator: Operator, *, force: bool) -> None:
    evidence, facts = observer.fleet.evidence, observer.facts()
    on_gpu = any(node.gpu_kind for node in facts.reached)
    plan = replace(_MEASURE, fence=_GPU_FENCE) if on_gpu else _MEASURE
    probed = []
    for fabric in sorted(facts.fabrics, key=lambda fabric: fabric not in facts.needed_fabrics):
        if observer.lookout.newcomers:
            return
        reason = why_no_probe(facts, fabric)
        if not reason and fabric.backend != "ring" and not operator.consents(JACCL_RISK):
            reason = "a JACCL probe needs consent: pass --yes"
        # The question may have stood for minutes.
        elif not reason and fabric.backend != "ring" and not force and running_jobs(observer):
            evidence.skip("probes", "an MLX job has started meanwhile", vital=True)
            return
        if reason:
            evidence.skip("probes", reason)
            continue
        operator.say(f"Running MLX over {fabric.name}")
        probed.append(off_job_ports(observer.fleet, fabric, observer.lookout))
        if not _run(observer, cluster, probed[-1], plan):
            # Evidence holds one examination of ranks.
            plan = replace(plan, diagnose=False)
            _narrow(observer, cluster, probed[-1])
    _remeasure(observer, cluster, probed)


def _run(observer: Observer, cluster: Cluster, fabric: Fabric, plan: Plan) -> bool:
    probe = ProbeRunner(observer, cluster, fabric, plan).run()
    if probe and probe.run.interrupted:
        raise KeyboardInterrupt
    return probe is not None and probe.passed


def _narrow(observer: Observer, cluster: Cluster, fabric: Fabric) -> None:
    facts = observer.facts()
    splittable = fabric.backend == "ring" and 2 < len(fabric.hops) <= _MAX_NARROWED_HOPS
    failed = [probe for probe in facts.probes[-1:] if not probe.passed]
    if splittable and any(is_unexplained(facts, probe) for probe in failed):
        for hop in fabric.hops:
            observer.say(f"Narrowing it down: {hop.source.host} with {hop.target.host}")
            _run(observer, cluster, pair_fabric(fabric, hop), _NARROW)


def _remeasure(observer: Observer, cluster: Cluster, probed: Sequence[Fabric]) -> None:
    """One slow round may be noise, so the two fabrics are measured again, for longer."""
    facts = observer.facts()
    rings = {fabric.name: fabric for fabric in probed if fabric.backend == "ring"}
    probes = [p for p in facts.probes if p.run.purpose == "measure" and p.run.fabric in rings]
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
