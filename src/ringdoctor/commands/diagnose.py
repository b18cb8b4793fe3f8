"""`diagnose`: examine ranks that are already running."""

from typing import Annotated

import typer
from msgspec.structs import replace

from ringdoctor.cli.options import (
    AccessOptions,
    ClusterOptions,
    HostfileOption,
    Logs,
    OutputOptions,
    StallSeconds,
    with_groups,
)
from ringdoctor.cli.session import THIS_MACHINE, Session
from ringdoctor.cluster.model import Cluster, Member
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.pids import Targets, resolve_pids
from ringdoctor.facts.examination import DiagnoseSettings
from ringdoctor.inputs.reading import read_log
from ringdoctor.text import counted
from ringdoctor.transport.local import is_this_machine


@with_groups
def command(
    pid: Annotated[
        list[int] | None,
        typer.Argument(min=1, help="A rank or mlx.launch on this machine. Default: every rank."),
    ] = None,
    *,
    hostfile: HostfileOption = None,
    log: Logs = None,
    stall_seconds: StallSeconds = 30,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    session, targets = Session("diagnose", access, output), resolve_pids(pid or [])
    cluster = session.cluster(hostfile, where, THIS_MACHINE)
    logs = list(dict.fromkeys([*map(str, log or ()), *targets.logs]))
    session.evidence.captures += [capture for name in logs for capture in read_log(name)]
    found_any = bool(targets.pids or targets.cluster)
    for complaint in targets.complaints:
        session.evidence.skip("ranks", complaint, THIS_MACHINE, vital=not found_any)
    if found_any or not pid:
        if targets.cluster and hostfile is None and where.hosts is None:
            cluster = targets.cluster
        cluster, settings = _narrowed(cluster, DiagnoseSettings(stall_seconds), targets)
        _examine(session, cluster, settings, logs, follow_exo=targets.has_exo or not pid)
    raise typer.Exit(session.delivery.finish(session.evidence))


def _narrowed(
    cluster: Cluster, settings: DiagnoseSettings, targets: Targets
) -> tuple[Cluster, DiagnoseSettings]:
    """To the job of the pids that were named, if any were."""
    if targets.cluster:
        return cluster, replace(settings, port=targets.cluster.first_port)
    if not targets.pids:
        return cluster, settings
    here = next(filter(is_this_machine, cluster.hosts), THIS_MACHINE)
    if here not in cluster.hosts:
        cluster = replace(cluster, members=(*cluster.members, Member(here)))
    return cluster, replace(settings, pids={here: tuple(targets.pids)})


def _examine(
    session: Session,
    cluster: Cluster,
    settings: DiagnoseSettings,
    logs: list[str],
    *,
    follow_exo: bool,
) -> None:
    output = session.delivery.options
    shows_stacks = output.verbose or output.json or output.save or output.report
    with session.fleet(cluster, follow_exo=follow_exo) as fleet:
        observer = Observer(
            fleet,
            session.progress.say,
            logs,
            finds_late_ranks=not settings.pids,
            spares_victims=not shows_stacks,
        )
        observer.say(f"Reaching {counted(len(fleet.hosts), 'node')}")
        fleet.connect(lambda node: observer.look_around(node, settings.pids.get(node.host, ())))
        observer.examine(settings)
