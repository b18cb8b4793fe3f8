"""The cluster that an mlx.launch or mpirun command line would use."""

import argparse
import os
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from msgspec import structs

from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster, read_document
from ringdoctor.cluster.model import DEFAULT_PORT, LOOPBACK, NCCL_PORT, Cluster
from ringdoctor.cluster.mpirun import MPIRUN, mpirun_envs, mpirun_hosts, regular_file
from ringdoctor.cluster.own_launcher import LAUNCHER_NAMES
from ringdoctor.errors import InputError
from ringdoctor.limits import MAX_RANKS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"mlx.launch's arguments: {message}")


def launcher_cluster(argv: Sequence[str], cwd: str) -> Cluster | None:
    """None if the command is neither, or is an mpirun whose hosts cannot be told."""
    for index, word in enumerate(argv):
        if os.path.basename(word) in LAUNCHER_NAMES:
            known, _ = read_arguments(argv[index + 1 :])
            return cluster_of_flags(known, cwd, _default_backend(argv[: index + 1], cwd))
        if MPIRUN.fullmatch(os.path.basename(word)):
            # mpirun has more ways to name hosts than we read, and they must not stop its job.
            with suppress(InputError):
                return _of_mpirun(argv[index + 1 :], cwd)
            break
    return None


def with_mpi_arguments(cluster: Cluster, values: Sequence[str]) -> Cluster:
    """`values` are those of our own --mpi-arg."""
    if values and cluster.backend != "mpi":
        raise InputError("--mpi-arg needs --backend mpi")
    return structs.replace(cluster, mpi_arguments=tuple(_mpi_words(values)))


def _mpi_words(values: Sequence[str]) -> list[str]:
    try:
        return [word for value in values for word in shlex.split(value)]
    except ValueError as error:
        raise InputError(f"--mpi-arg: {error}") from error


def _of_mpirun(arguments: Sequence[str], cwd: str, given: Sequence[str] = ()) -> Cluster:
    """In mpirun's order of ranks, which need not keep a host's together."""
    hosts = mpirun_hosts(arguments, cwd, given)
    cluster = cluster_of_hosts(",".join(hosts), LaunchFlags(envs=mpirun_envs(arguments)))
    return structs.replace(cluster, backend="mpi")


def read_arguments(
    arguments: Sequence[str], *, verifies_script: bool = False
) -> tuple[argparse.Namespace, list[str]]:
    """Its flags, and the rest. Like mlx.launch, this takes them from anywhere before a `--`."""
    parser = _Parser(add_help=False)
    parser.add_argument("--hosts", default=LOOPBACK)
    parser.add_argument("--hostfile")
    parser.add_argument("--repeat-hosts", "-n", type=int, default=1)
    parser.add_argument("--backend")
    parser.add_argument("--env", action="append", default=[])
    parser.add_argument("--mpi-arg", action="append", default=[])
    parser.add_argument("--connections-per-ip", type=int, default=1)
    parser.add_argument("--starting-port", "-p", type=int, default=DEFAULT_PORT)
    parser.add_argument("--nccl-port", type=int, default=NCCL_PORT)
    parser.add_argument("--cwd")
    parser.add_argument("--python")
    parser.add_argument("--verbose", action="store_true")
    parser.add_argument("--print-python", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    if verifies_script:
        parser.add_argument("--no-verify-script", action="store_true")
    known, rest = parser.parse_known_args(arguments)
    if not (1 <= known.repeat_hosts <= MAX_RANKS and known.connections_per_ip >= 1):
        parser.error("-n or --connections-per-ip is out of range")
    return known, rest[1:] if rest[:1] == ["--"] else rest


def cluster_of_flags(known: argparse.Namespace, cwd: str, default_backend: str) -> Cluster:
    flags = LaunchFlags(
        known.starting_port,
        known.connections_per_ip,
        known.backend,
        tuple(known.env),
        known.nccl_port,
        default_backend,
    )
    if known.hostfile:
        path = regular_file(cwd, known.hostfile)
        cluster = parse_cluster(read_document(path), path, flags)
    else:
        hosts = [host for host in known.hosts.split(",") for _ in range(known.repeat_hosts)]
        cluster = cluster_of_hosts(",".join(hosts), flags)
    if cluster.backend != "mpi" or not known.mpi_arg:
        return cluster
    words = tuple(_mpi_words(known.mpi_arg))
    placed = _of_mpirun(words, cwd, [m.host for m in cluster.members])
    envs = cluster.envs + placed.envs
    return structs.replace(cluster, members=placed.members, envs=envs, mpi_arguments=words)


def _default_backend(command: Sequence[str], cwd: str) -> str:
    """mlx.launch picks NCCL if its own MLX is the CUDA build, whatever the hostfile holds.

    `command` ends with the launcher's name, which may follow its interpreter or `uv run`.
    """
    pythons = [word for word in command if os.path.basename(word).startswith("python")]
    program = pythons[0] if pythons else command[-1]
    path = os.path.join(cwd, program) if "/" in program else shutil.which(program)
    # pipx links to the launcher, while an interpreter's link leads out of its environment.
    found = Path(path if pythons else os.path.realpath(path)).parent.parent if path else None
    environment = Path(cwd, ".venv") if found is None or command[0] == "uv" else found
    return "nccl" if any(environment.glob("lib/python*/*-packages/mlx_cuda*")) else "ring"
