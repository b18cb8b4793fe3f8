"""`check`: will a job run well on these nodes?"""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from ringdoctor.analysis.best_hostfile import best_fabric, hostfile_over
from ringdoctor.analysis.catalog import GROUPS
from ringdoctor.backends.fabric import Fabric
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
from ringdoctor.errors import InputError
from ringdoctor.evidence import JOB_STARTED, NO_HOST, Capture
from ringdoctor.examine.checking import check_cluster
from ringdoctor.examine.observer import Observer
from ringdoctor.facts.facts import Facts
from ringdoctor.sources.job import LAUNCH
from ringdoctor.sources.run import VITAL_SKIPS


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
        check_cluster(
            Observer(fleet, session.progress.say),
            cluster,
            start,
            session.progress,
            force=force,
            no_probe=no_probe,
            to_choose=write_hostfile is not None,
        )
    if write_hostfile:
        _write_hostfile(session, write_hostfile)
    raise typer.Exit(session.delivery.finish(session.evidence))


def _groups(only: list[str]) -> tuple[str, ...]:
    names = tuple(name.strip().lower() for given in only for name in given.split(","))
    if unknown := [name for name in names if name not in GROUPS]:
        raise InputError(f"--only {unknown[0]}: the checks are {', '.join(GROUPS)}")
    return names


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
