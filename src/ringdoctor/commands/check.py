"""`check`: will a job run well on these nodes?"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ringdoctor.analysis.best_hostfile import best_fabric, hostfile_over
from ringdoctor.analysis.catalog import GROUPS
from ringdoctor.backends.fabric import Fabric, pair_fabric
from ringdoctor.checks.probes import is_unexplained
from ringdoctor.cli.app import JOB_COMMAND
from ringdoctor.cli.launched import job_command, model_alone, read_launch, refuse_contradictions
from ringdoctor.cli.options import (
    AccessOptions,
    ClusterOptions,
    Hostfile,
    MpiArguments,
    OutputOptions,
    switch,
    with_groups,
)
from ringdoctor.cli.session import TWO_LOCAL_RANKS, Session
from ringdoctor.cluster.launcher import with_mpi_arguments
from ringdoctor.cluster.model import Cluster
from ringdoctor.errors import InputError
from ringdoctor.evidence import JOB_STARTED, NO_HOST, Capture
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
from ringdoctor.sources.job import LAUNCH
from ringdoctor.sources.network import DIAL, FLOW
from ringdoctor.sources.probes import PROBE_RUN
from ringdoctor.sources.run import VITAL_SKIPS

_FENCE = Shape(rows=4, dim=256, layers=2, dtype="float32", scalar_allsum=True, max_s=0.04, iters=40)
# On a GPU the first step compiles kernels, which would use up the shorter time.
_GPU_FENCE = msgspec.structs.replace(_FENCE, max_s=1.0)
_MEASURE = Plan(Purpose.MEASURE, 5.0, ALL_SUM_SIZES, box_s=0.025, fence=_FENCE, diagnose=True)
_REMEASURE = Plan(Purpose.REMEASURE, 5.0, ALL_SUM_SIZES, box_s=0.1)
_NARROW = Plan(Purpose.NARROW, 2.0, ALL_SUM_SIZES[:3], box_s=0.02, fence=_FENCE)
_MAX_NARROWED_HOPS = 16
_MORE_THAN_LOOKING = (DIAL, PROBE_RUN, GPU_TEST)


@with_groups
def command(
    context: typer.Context,
    hostfile: Hostfile = None,
    *,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="PATH|REPO",
            help="Also check this model on every node. To check a whole job, end the line with "
            "`-- mlx.launch ...` in place of a hostfile.",
        ),
    ] = None,
    no_probe: Annotated[
        bool, switch("--no-probe", "Do not run MLX across the nodes, or load their links.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            autocompletion=lambda: GROUPS,
            help=f"Run only these checks: {', '.join(GROUPS)}.",
        ),
    ] = None,
    force: Annotated[
        bool, switch("--force", "Test ports and run MLX even beside a live job.")
    ] = False,
    yes: Annotated[
        bool, switch("--yes", "Allow a JACCL probe, which can leak RDMA resources.", "-y")
    ] = False,
    write_hostfile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a hostfile over the fastest fabric that passed."),
    ] = None,
    mpi_arg: MpiArguments = None,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    session = Session("check", access, output, yes=yes)
    session.evidence.only = _groups(only or [])
    hostfile, argv = job_command(hostfile, context.meta.get(JOB_COMMAND))
    if argv is None:
        cluster = session.cluster(hostfile, where, TWO_LOCAL_RANKS)
        cluster = with_mpi_arguments(cluster, mpi_arg or [])
        start = None if model is None else model_alone(model, access.python)
    else:
        job = read_launch(argv, model, access.python)
        refuse_contradictions(job, hostfile, where, mpi_arg or [])
        cluster, start = session.launched(job), job.start
    if start:
        text = msgspec.json.encode(start.launch).decode()
        session.evidence.captures.append(Capture(NO_HOST, LAUNCH.name(), text=text))
    if write_hostfile:
        session.delivery.claim(write_hostfile)
    with session.fleet(cluster, follow_exo=True) as fleet:
        cluster = session.examined
        observer = Observer(fleet, session.progress.say)
        facts = survey(observer, cluster, start)
        survey_mpi(observer)
        careful = not force and any(source in observer.wanted for source in _MORE_THAN_LOOKING)
        with observer.lookout.watching(facts.fabrics) if careful else nullcontext():
            occupied = occupants(observer, facts)
            if _try_nodes(observer, facts, occupied, force=force, no_probe=no_probe):
                _probe(observer, cluster, session.progress, force=force)
            if FLOW in observer.wanted and (not no_probe or FLOW.topic in session.evidence.only):
                measure_hops(observer, occupied, to_choose=write_hostfile is not None)
    if write_hostfile:
        _write_hostfile(session, write_hostfile)
    raise typer.Exit(session.delivery.finish(session.evidence))


def _groups(only: list[str]) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for given in only for name in given.split(","))
    if unknown := [name for name in names if name not in GROUPS]:
        raise InputError(f"--only {unknown[0]}: the checks are {', '.join(GROUPS)}")
    return names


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


def _write_hostfile(session: Session, path: Path) -> None:
    facts = Facts.of(session.evidence)
    fabric = best_fabric(facts)
    if facts.captures.run.get(VITAL_SKIPS, JOB_STARTED):
        session.evidence.skip("write-hostfile", f"the check ended early, so {path} was not written")
    elif fabric is None:
        session.evidence.skip(
            "write-hostfile", f"no fabric passed, so {path} was not written", vital=True
        )
    elif session.delivery.write(path, hostfile_over(fabric, _document(session, fabric))):
        session.evidence.note(f"Wrote {path}, which runs over {fabric.name}.")


def _document(session: Session, fabric: Fabric) -> object:
    """The user's hostfile. For MPI, an object that can name the backend, with bare hosts."""
    if not fabric.backend.uses_mpirun:
        return session.document
    kept = session.document if isinstance(session.document, dict) else {}
    return {**kept, "hosts": [{"ssh": s.host} for s in sorted(fabric.stops, key=lambda s: s.rank)]}
