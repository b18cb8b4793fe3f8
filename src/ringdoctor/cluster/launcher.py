"""The cluster that an mlx.launch command line would use."""

import argparse
import os
from collections.abc import Sequence
from typing import NoReturn

from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster, read_document
from ringdoctor.cluster.model import DEFAULT_PORT, LOOPBACK, NCCL_PORT, Cluster
from ringdoctor.errors import InputError
from ringdoctor.limits import MAX_RANKS

_LAUNCHER_NAMES = ("mlx.launch", "mlx._distributed_utils.launch")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"mlx.launch's arguments: {message}")


def launcher_cluster(argv: Sequence[str], cwd: str) -> Cluster | None:
    """None if the command is not mlx.launch."""
    names = [os.path.basename(word) for word in argv]
    start = next((index for index, name in enumerate(names) if name in _LAUNCHER_NAMES), None)
    if start is None:
        return None
    # Like mlx.launch, this takes its flags from anywhere on the line.
    parser = _Parser(add_help=False)
    parser.add_argument("--hosts", default=LOOPBACK)
    parser.add_argument("--hostfile")
    parser.add_argument("--repeat-hosts", "-n", type=int, default=1)
    parser.add_argument("--backend")
    parser.add_argument("--env", action="append", default=[])
    parser.add_argument("--connections-per-ip", type=int, default=1)
    parser.add_argument("--starting-port", "-p", type=int, default=DEFAULT_PORT)
    parser.add_argument("--nccl-port", type=int, default=NCCL_PORT)
    known, _ = parser.parse_known_args(argv[start + 1 :])
    if not (1 <= known.repeat_hosts <= MAX_RANKS and known.connections_per_ip >= 1):
        parser.error("-n or --connections-per-ip is out of range")
    flags = LaunchFlags(
        known.starting_port,
        known.connections_per_ip,
        known.backend,
        tuple(known.env),
        known.nccl_port,
    )
    if known.hostfile:
        path = os.path.join(cwd, known.hostfile)
        # Reading a pipe, as `<(…)` gives, would take its content from the launcher.
        if os.path.exists(path) and not os.path.isfile(path):
            parser.error(f"the hostfile {path} is not a regular file")
        return parse_cluster(read_document(path), path, flags)
    hosts = [host for host in known.hosts.split(",") for _ in range(known.repeat_hosts)]
    return cluster_of_hosts(",".join(hosts), flags)
