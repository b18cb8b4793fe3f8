"""Reading `check -- mlx.launch ...` as this machine's launcher would take it."""

import argparse
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ringdoctor.cli.options import ClusterOptions
from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster, read_document
from ringdoctor.cluster.launch import Launch, Refusal, Start
from ringdoctor.cluster.launcher import cluster_of_flags, read_arguments
from ringdoctor.cluster.model import Cluster
from ringdoctor.cluster.own_launcher import OwnLauncher, launcher_position, own_launcher
from ringdoctor.command_lines.arguments import harmless
from ringdoctor.command_lines.settings import Option, harmless_settings, options_of
from ringdoctor.errors import InputError
from ringdoctor.text import listing, plain


@dataclass(frozen=True)
class LaunchedJob:
    cluster: Cluster
    start: Start
    # The launcher's own.
    flags: argparse.Namespace


def job_command(
    hostfile: Path | None, words: list[str] | None
) -> tuple[Path | None, list[str] | None]:
    """`words` follow the `--`, which may also just guard a hostfile's name."""
    if hostfile and hostfile.name == "mlx.launch":
        raise InputError("put `--` before mlx.launch")
    if hostfile is None and words and len(words) == 1:
        path = Path(words[0])
        if path.is_file() and path.suffix not in (".py", ".sh", ".launch"):
            return path, None
    return hostfile, words


def model_alone(model: str, python: str | None) -> Start:
    """A relative path is looked for where mlx.launch would put the ranks."""
    return Start(
        Launch(directory=plain(os.getcwd()), model=_model_name(model)), python=python or ""
    )


def read_launch(argv: Sequence[str], model: str | None, python: str | None) -> LaunchedJob:
    cwd, end = os.getcwd(), launcher_position(argv) + 1
    launcher = own_launcher(argv[:end], cwd)
    flags, rest = read_arguments(argv[end:], verifies_script=launcher.resolves_command)
    if flags.print_python or flags.help:
        raise InputError("with --help or --print-python, mlx.launch starts no job")
    if not rest:
        raise InputError("mlx.launch is given no script or command to run")
    if python and flags.python and python != flags.python:
        raise InputError(f"--python is {python}, but mlx.launch is given {flags.python}")
    named = harmless_settings(options_of(rest, ""), "").get("model")
    if model is not None and named and os.path.normpath(model) != os.path.normpath(named):
        raise InputError(f"--model is {_model_name(model)}, but the job is given {named}")
    cluster = cluster_of_flags(flags, cwd, "nccl" if launcher.has_cuda else "ring")
    cluster = replace(cluster, envs=_exported(cluster, launcher))
    interpreter, words, refusal = _rank_command(launcher, flags, rest, cluster.backend)
    launch = Launch(
        tuple(harmless([*interpreter, *words])),
        plain(flags.cwd or cwd),
        bool(flags.cwd),
        "" if model is None else _model_name(model),
        launcher.release,
        launcher.python,
        _refused_hosts(cluster) or refusal,
        ignores_python=bool(flags.python) and not interpreter,
    )
    start = Start(launch, (*interpreter, *words), bool(interpreter), launcher.env, python or "")
    return LaunchedJob(cluster, start, flags)


def _model_name(model: str) -> str:
    if not harmless_settings([Option("model", model)], "mlx_lm"):
        raise InputError("--model takes a folder's path, or a repository's name such as org/model")
    return model


def _exported(cluster: Cluster, launcher: OwnLauncher) -> tuple[str, ...]:
    """A bare name is set to nothing, except by mpirun, which passes this machine's value on."""
    own = {**os.environ, **launcher.env} if cluster.backend == "mpi" else {}
    pairs = (e if "=" in e else f"{e}={own.get(e, '')}" for e in cluster.envs)
    return tuple(pair for pair in pairs if pair.partition("=")[0].replace("_", "a").isalnum())


def _rank_command(
    launcher: OwnLauncher, flags: argparse.Namespace, rest: list[str], backend: str
) -> tuple[list[str], list[str], str]:
    """The interpreter that the launcher puts first if any, what follows, and why it would not."""
    if not launcher.resolves_command:
        obeys = flags.python and launcher.prefixes_python and backend != "mpi"
        return [flags.python] if obeys else [], rest, ""
    if os.path.isfile(rest[0]):
        return [flags.python or launcher.python], [os.path.realpath(rest[0]), *rest[1:]], ""
    if found := shutil.which(rest[0], path=launcher.env.get("PATH")):
        return [], [found, *rest[1:]], ""
    return [], rest, "" if flags.no_verify_script else Refusal.NO_COMMAND.value


def _refused_hosts(cluster: Cluster) -> str:
    """We read more than mlx.launch does. Faults within its own format are `launchable`'s."""
    if cluster.origin:
        try:
            json.loads(Path(cluster.origin).read_bytes().decode())
        except ValueError:
            return Refusal.OTHER_FORMAT.value
        return "" if cluster.as_written else Refusal.OTHER_FORMAT.value
    if cluster.is_jaccl:
        return Refusal.NO_DEVICES.value
    dialled = {"ring": cluster.members, "nccl": cluster.members[:1]}.get(cluster.backend, ())
    return "" if all(member.addresses for member in dialled) else Refusal.NO_ADDRESSES.value


def refuse_contradictions(
    job: LaunchedJob, hostfile: Path | None, where: ClusterOptions, mpi_arguments: Sequence[str]
) -> None:
    """Our own flags may repeat what the command says, and nothing else."""
    usual, theirs = ClusterOptions(), job.flags
    agrees = {
        "--backend": (where.backend or job.cluster.backend).lower() == job.cluster.backend,
        "--starting-port": where.starting_port in (usual.starting_port, theirs.starting_port),
        "--connections-per-ip": where.connections_per_ip
        in (usual.connections_per_ip, theirs.connections_per_ip),
        "--env": set(where.env or ()) <= {*job.cluster.envs, *theirs.env},
        "--mpi-arg": set(mpi_arguments) <= set(theirs.mpi_arg),
    }
    flags = LaunchFlags(theirs.starting_port, theirs.connections_per_ip, theirs.backend)
    if hostfile and not (theirs.hostfile and hostfile.resolve() == Path(theirs.hostfile).resolve()):
        given = parse_cluster(read_document(str(hostfile)), str(hostfile), flags)
        _same_hosts(str(hostfile), given, job.cluster)
        agrees[str(hostfile)] = (given.members, given.backend) == (
            job.cluster.members,
            job.cluster.backend,
        ) and set(given.envs) <= set(job.cluster.envs)
    if where.hosts is not None:
        _same_hosts("--hosts", cluster_of_hosts(where.hosts, LaunchFlags()), job.cluster)
    if differing := [name for name, is_same in agrees.items() if not is_same]:
        raise InputError(
            f"{differing[0]} says something else than the mlx.launch command. Give it only to "
            "mlx.launch: everything is taken from there"
        )


def _same_hosts(name: str, given: Cluster, launched: Cluster) -> None:
    if given.hosts != launched.hosts:
        raise InputError(
            f"{name} has {listing(given.hosts)}, but the mlx.launch command would run on "
            f"{listing(launched.hosts)}. Name the hosts only to mlx.launch"
        )
