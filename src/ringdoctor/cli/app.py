"""The command line. Each command imports its work only when it runs, to keep --help quick."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from ringdoctor import __version__
from ringdoctor.cli.options import (
    AccessOptions,
    ClusterOptions,
    OutputOptions,
    seconds,
    switch,
    with_groups,
)
from ringdoctor.cli.signals import interrupt_on_signals, keep_ignored_signals
from ringdoctor.errors import InputError, describe_bug

app = typer.Typer(
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 no error found, 1 an error found, 2 bad usage or input, "
    "3 too little could be examined to say.",
)

Hostfile = Annotated[
    Path | None,
    typer.Argument(
        help="A hostfile of mlx.launch, MLX or exo. Default: two ranks on this machine."
    ),
]
HostfileOption = Annotated[
    Path | None, typer.Option("--hostfile", metavar="FILE", help="Examine every node in it.")
]
Logs = Annotated[
    list[Path] | None,
    typer.Option("--log", metavar="FILE", help="The job's output, or one rank's as rankN.log."),
]
StallSeconds = Annotated[float, seconds("--stall-seconds", "When a stall becomes an error.", 0)]


def _checks() -> list[str]:
    from ringdoctor.rules.table import CHECKS

    return list(CHECKS)


def _finding_ids() -> list[str]:
    from ringdoctor.knowledge.catalog import CATALOG

    return list(CATALOG)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ringdoctor {__version__}")
        raise typer.Exit


@app.callback()
def ringdoctor(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Check an MLX cluster, and name the cause and the culprit of a hang."""


@app.command()
@with_groups
def check(
    hostfile: Hostfile = None,
    *,
    no_probe: Annotated[bool, switch("--no-probe", "Run no MLX collective.")] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            autocompletion=_checks,
            help="hostfile, ports, interfaces, arp, mlx, ranks, gpu, mac, rdma or probes.",
        ),
    ] = None,
    force: Annotated[bool, switch("--force", "Try ports and probe beside a live job.")] = False,
    yes: Annotated[bool, switch("--yes", "Consent to a JACCL probe.", "-y")] = False,
    write_hostfile: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a hostfile over the fastest fabric that passed."),
    ] = None,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    """Tell whether a job will run well on these nodes."""
    from ringdoctor.cli.checking import run_check
    from ringdoctor.cli.session import Session
    from ringdoctor.commands.check import CheckOptions

    session = Session("check", access, output, yes=yes)
    options = CheckOptions(not no_probe, force)
    raise typer.Exit(run_check(session, hostfile, where, options, only or [], write_hostfile))


@app.command()
@with_groups
def diagnose(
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
    """Examine a hung job, and name the cause and the culprit."""
    from ringdoctor.cli.diagnosing import run_diagnose
    from ringdoctor.cli.session import Session

    session = Session("diagnose", access, output)
    raise typer.Exit(run_diagnose(session, pid or [], hostfile, where, log or [], stall_seconds))


@app.command()
@with_groups
def watch(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="A job to start, such as mlx.launch."),
    ] = None,
    *,
    hostfile: HostfileOption = None,
    log: Logs = None,
    stall_seconds: StallSeconds = 30,
    interval: Annotated[
        float | None, seconds("--interval", "Between polls. Default: 2 at most.", 0.001)
    ] = None,
    keep_going: Annotated[bool, switch("--keep-going", "Stay on after an alarm.")] = False,
    on_hang: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Run it in a shell, with the JSON report on stdin."),
    ] = None,
    metrics: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep this Prometheus textfile current.")
    ] = None,
    stop_on_hang: Annotated[bool, switch("--stop-on-hang", "End COMMAND at an alarm.")] = False,
    yes: Annotated[bool, switch("--yes", "End it even under fast synch.", "-y")] = False,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    """Follow a job, and turn a silent hang into an alarm."""
    from ringdoctor.cli.session import Session
    from ringdoctor.cli.watching import Alarms, run_watch
    from ringdoctor.commands.watch import WatchOptions
    from ringdoctor.facts.examination import Examination

    if command:
        keep_ignored_signals()
    session = Session("watch", access, output)
    options = WatchOptions(
        Examination(stall_seconds),
        interval or min(max(stall_seconds / 4, 0.5), 2),
        [str(path) for path in log or ()],
        keep_going,
        stop_on_hang,
        yes,
    )
    alarms = Alarms(session, on_hang, metrics)
    raise typer.Exit(run_watch(session, command or [], hostfile, where, options, alarms))


@app.command()
@with_groups
def stress(
    hostfile: Hostfile = None,
    *,
    fast_synch: Annotated[
        bool, switch("--fast-synch", "Set MLX_METAL_FAST_SYNCH=1. A wedge can need a reboot.")
    ] = False,
    yes: Annotated[bool, switch("--yes", "Accept that risk, and JACCL's.", "-y")] = False,
    max_seconds: Annotated[float, seconds("--max-seconds", "For all runs together.")] = 60,
    stall_seconds: Annotated[float, seconds("--stall-seconds", "No progress: a wedge.", 1)] = 30,
    rows: Annotated[int | None, typer.Option(min=1, metavar="N", help="256 on a GPU.")] = None,
    dim: Annotated[int | None, typer.Option(min=1, metavar="N", help="5120 on a GPU.")] = None,
    layers: Annotated[
        int | None, typer.Option(min=1, max=1024, metavar="N", help="4 on a GPU.")
    ] = None,
    iters: Annotated[
        int | None, typer.Option(min=1, max=10**12, metavar="N", help="Stop after N steps.")
    ] = None,
    scalar_allsum: Annotated[bool, typer.Option(help="A one-element all_sum each step.")] = True,
    idle_after_barrier: Annotated[
        float, seconds("--idle-after-barrier", "Keep the ring quiet first, as a load does.", 0)
    ] = 0,
    sweep: Annotated[bool, switch("--sweep", "Go up through message sizes.")] = False,
    fabric: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name or kind from `check`, or all.")
    ] = None,
    where: ClusterOptions,
    access: AccessOptions,
    output: OutputOptions,
) -> None:
    """Replay a pipeline's step at length, to hunt the fence deadlock."""
    from ringdoctor.cli.checking import run_stress
    from ringdoctor.cli.session import Session
    from ringdoctor.commands.stress import StressOptions

    options = StressOptions(
        rows,
        dim,
        layers,
        iters or 0,
        max_seconds,
        stall_seconds,
        scalar_allsum,
        idle_after_barrier,
        fast_synch,
        sweep,
        fabric,
    )
    session = Session("stress", access, output, yes=yes)
    raise typer.Exit(run_stress(session, hostfile, where, options))


@app.command()
@with_groups
def explain(
    file: Annotated[
        list[Path],
        typer.Argument(help="Logs, stack dumps, crash reports, hostfiles or a bundle; - is stdin."),
    ],
    *,
    output: OutputOptions,
) -> None:
    """Diagnose from files, without the network."""
    from ringdoctor.cli.delivery import Delivery, blank_evidence
    from ringdoctor.commands.explain import explain

    delivery = Delivery(output)
    evidence = explain([str(path) for path in file], blank_evidence("explain"))
    raise typer.Exit(delivery.finish(evidence))


@app.command()
@with_groups
def findings(
    id: Annotated[str | None, typer.Argument(autocompletion=_finding_ids)] = None,
    *,
    output: OutputOptions,
) -> None:
    """List what ringdoctor can find, or explain one finding."""
    from ringdoctor.cli.findings import show_findings

    show_findings(id, output)


def main() -> None:
    interrupt_on_signals()
    try:
        app(prog_name="ringdoctor")
    except (InputError, OSError) as error:
        _exit(2, str(error))
    except Exception as error:
        # Status 1 would say that the cluster has an error.
        _exit(3, f"stopped by {describe_bug(error)}. Please report it.")


def _exit(status: int, message: str) -> NoReturn:
    from ringdoctor.text import plain

    with suppress(OSError):
        typer.echo(f"ringdoctor: {plain(message)}", err=True)
    # Python flushes stdout as it exits, and would change the status if that failed again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.exit(status)
