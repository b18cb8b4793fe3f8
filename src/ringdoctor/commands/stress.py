"""`stress`: run the fence probe for long, and diagnose a hang while it lasts."""

from functools import partial
from typing import Annotated

import typer

from ringdoctor.cli.options import (
    AccessOptions,
    ClusterOptions,
    Hostfile,
    MpiArguments,
    OutputOptions,
    seconds,
    switch,
    with_groups,
)
from ringdoctor.cli.session import TWO_LOCAL_RANKS, Session
from ringdoctor.cluster.launcher import with_mpi_arguments
from ringdoctor.examine.observer import Observer
from ringdoctor.examine.stressing import ON_CPU, StressOptions, refuse_absurd, stress_cluster


@with_groups
def command(
    hostfile: Hostfile = None,
    *,
    fast_synch: Annotated[
        bool,
        switch("--fast-synch", "Set MLX_METAL_FAST_SYNCH=1. A deadlock can then need a reboot."),
    ] = False,
    yes: Annotated[
        bool, switch("--yes", "Accept the risks of fast synch and JACCL.", "-y")
    ] = False,
    max_seconds: Annotated[
        float, seconds("--max-seconds", "The time limit of all runs together.")
    ] = 60,
    stall_seconds: Annotated[
        float, seconds("--stall-seconds", "Report a hang after this long without progress.", 1)
    ] = 30,
    rows: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Rows per message. Default: 256 on GPU, 16 on CPU."),
    ] = None,
    dim: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Columns per message. Default: 5120 on GPU, 256 on CPU."
        ),
    ] = None,
    layers: Annotated[
        int | None,
        typer.Option(
            min=1, max=1024, metavar="N", help="Layers per step. Default: 4 on GPU, 2 on CPU."
        ),
    ] = None,
    iters: Annotated[
        int | None, typer.Option(min=1, max=10**12, metavar="N", help="Stop after N steps.")
    ] = None,
    scalar_allsum: Annotated[
        bool, typer.Option(help="Add a one-element all_sum to each step.")
    ] = True,
    idle_after_barrier: Annotated[
        float,
        seconds("--idle-after-barrier", "Stay idle this long first, as if loading a model.", 0),
    ] = 0,
    sweep: Annotated[
        bool, switch("--sweep", "Try message sizes from one row up to --rows.")
    ] = False,
    fabric: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Run over this fabric: a name or kind from `check`, or all."
        ),
    ] = None,
    mpi_arg: MpiArguments = None,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    options = StressOptions(
        rows=rows,
        dim=dim,
        layers=layers,
        iters=iters or 0,
        max_seconds=max_seconds,
        stall_seconds=stall_seconds,
        scalar_allsum=scalar_allsum,
        idle_s=idle_after_barrier,
        fast_synch=fast_synch,
        sweep=sweep,
        fabric=fabric,
    )
    session = Session("stress", access, output, yes=yes)
    cluster = with_mpi_arguments(session.cluster(hostfile, where, TWO_LOCAL_RANKS), mpi_arg or [])
    refuse_absurd(options.shape(ON_CPU), len(cluster.members))
    with session.fleet(cluster) as fleet:
        save = partial(session.delivery.keep_bundle, fleet.evidence)
        observer = Observer(fleet, session.progress.say)
        stress_cluster(observer, cluster, options, session.progress, save)
    raise typer.Exit(session.delivery.finish(session.evidence))
