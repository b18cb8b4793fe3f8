"""The options that commands share."""

import functools
import inspect
import math
from collections.abc import Callable
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from ringdoctor.cluster.model import DEFAULT_PORT

_LONGEST_S = 7 * 24 * 3600


def _finite(value: float | None) -> float | None:
    if value is not None and math.isnan(value):
        raise typer.BadParameter("it is not a number")
    return value


def seconds(flag: str, help: str, least: float = 0.1, **more: Any) -> Any:
    return typer.Option(
        flag, help=help, min=least, max=_LONGEST_S, callback=_finite, metavar="SECONDS", **more
    )


def switch(flag: str, help: str, *short: str) -> Any:
    return typer.Option(flag, *short, help=help)


class SshClient(str, Enum):
    system = "system"
    openssh = "openssh"
    paramiko = "paramiko"


class ClusterOptions(NamedTuple):
    hosts: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Nodes by name or address, in place of a hostfile."),
    ] = None
    backend: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The job's: ring, jaccl, jaccl-ring, nccl or mpi."),
    ] = None
    starting_port: Annotated[
        int,
        typer.Option(
            min=1, max=65535, metavar="PORT", help="The job's first port, as in mlx.launch."
        ),
    ] = DEFAULT_PORT
    connections_per_ip: Annotated[
        int, typer.Option(min=1, metavar="N", help="Connections per address, as in mlx.launch.")
    ] = 1
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="K=V", help="A variable that the job gets, as in mlx.launch."),
    ] = None


class AccessOptions(NamedTuple):
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The nodes' interpreter that has MLX.")
    ] = None
    ssh_config: Annotated[
        Path | None,
        typer.Option(
            "--ssh-config",
            "-F",
            metavar="FILE",
            exists=True,
            dir_okay=False,
            help="An ssh config file to use.",
        ),
    ] = None
    ssh: Annotated[
        SshClient | None,
        typer.Option(
            case_sensitive=False,
            metavar="CLIENT",
            help="system (the default, also called openssh) or paramiko.",
        ),
    ] = None
    ask_pass: Annotated[bool, switch("--ask-pass", "Ask for one password for all nodes.")] = False
    sudo: Annotated[bool, switch("--sudo", "Use `sudo -n` for samplers and powermetrics.")] = False
    timeout: Annotated[
        float, seconds("--timeout", "Give up on a node that is silent for this long.")
    ] = 10


class OutputOptions(NamedTuple):
    json: Annotated[bool, switch("--json", "Print the report as JSON.")] = False
    save: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="Save the evidence for `explain`.")
    ] = None
    report: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Also write the report as FILE.md or FILE.html."),
    ] = None
    redact: Annotated[bool, switch("--redact", "Hide host names, user names and addresses.")] = (
        False
    )
    overwrite: Annotated[
        bool, switch("--overwrite", "Replace output files that already exist.")
    ] = False
    strict: Annotated[bool, switch("--strict", "Exit with 1 on a warning too.")] = False
    verbose: Annotated[
        int,
        typer.Option(
            "--verbose",
            "-v",
            count=True,
            metavar="",
            show_default=False,
            help="Show all evidence and tables. -vv also logs each command that runs on a node.",
        ),
    ] = 0


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Spread each parameter that is one of the groups above into that group's options."""
    parameters = inspect.signature(command).parameters.values()
    groups = {p.name: p.annotation for p in parameters if hasattr(p.annotation, "_fields")}

    @functools.wraps(command)
    def gather(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*map(values.pop, group._fields))
        command(**values)

    flat = [p for p in parameters if p.name not in groups]
    flat += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=group._field_defaults[name],
            annotation=annotation,
        )
        for group in groups.values()
        for name, annotation in group.__annotations__.items()
    ]
    gather.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in flat}
    return gather


Hostfile = Annotated[
    Path | None,
    typer.Argument(
        help="A hostfile of mlx.launch, MLX, exo or Open MPI. Default: two ranks on this machine."
    ),
]

HostfileOption = Annotated[
    Path | None, typer.Option("--hostfile", metavar="FILE", help="Examine every node in it.")
]

MpiArguments = Annotated[
    list[str] | None,
    typer.Option("--mpi-arg", metavar="ARGS", help="Options for mpirun, as in mlx.launch."),
]

Logs = Annotated[
    list[Path] | None,
    typer.Option(
        "--log", metavar="FILE", help="The job's output. A file named rankN.log is rank N's."
    ),
]

StallSeconds = Annotated[
    float, seconds("--stall-seconds", "Report an error after this long without progress.", 0)
]
