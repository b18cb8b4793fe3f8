"""Every shape of hostfile that mlx.launch, MLX itself, exo and Open MPI use, and `--hosts`."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, islice
from typing import Any

import msgspec

from ringdoctor.cluster.addresses import is_ipv4
from ringdoctor.cluster.hostfile_text import (
    decode_content,
    decode_document,
    read_document,
    unwrapped,
)
from ringdoctor.cluster.model import (
    BACKENDS,
    DEFAULT_PORT,
    EXO_PLACEHOLDER,
    LOOPBACK,
    NCCL_PORT,
    WILDCARD,
    AsWritten,
    Cluster,
    Endpoint,
    Member,
    Ring,
)
from ringdoctor.cluster.mpi_hostfile import MpiHostfile
from ringdoctor.errors import InputError
from ringdoctor.limits import MAX_CONNECTIONS_PER_RANK, MAX_RANKS
from ringdoctor.text import clip, plain

__all__ = [
    "LaunchFlags",
    "check_hosts",
    "cluster_of_hosts",
    "decode_content",
    "decode_document",
    "is_ipv4",
    "is_runtime_shape",
    "parse_cluster",
    "parse_ring",
    "read_document",
    "ring_of",
    "unwrapped",
]

_HOST = re.compile(r"(?:\w[\w.@-]{0,99}@)?[\w:][\w.:%-]{0,252}")
_ADDRESS = re.compile(r"[\w:][\w.:%-]{0,252}")
_KEYS = ("ssh", "ips", "rdma", "backend", "envs", "hosts")
_DEVICE = re.compile(r"\w[\w.-]{0,63}")


@dataclass(frozen=True)
class LaunchFlags:
    """The flags of mlx.launch that shape a job."""

    starting_port: int = DEFAULT_PORT
    connections_per_ip: int = 1
    backend: str | None = None
    envs: tuple[str, ...] = ()
    nccl_port: int = NCCL_PORT
    # For when nothing names one. Without it, the one that the hostfile seems to ask for.
    default_backend: str | None = None


class _Host(msgspec.Struct):
    ssh: str
    # mlx.launch does not look at what its backend has no use for.
    ips: list[str] | None = None
    rdma: list[str | list[str] | None] | None = None


class _Hostfile(msgspec.Struct):
    hosts: list[_Host]
    backend: str | None = None
    envs: list[str] = []


def is_runtime_shape(document: Any) -> bool:
    """Whether this is what MLX_HOSTFILE holds, rather than what mlx.launch reads."""
    return isinstance(document, list) and bool(document) and isinstance(document[0], list | str)


def parse_ring(document: Any, name: str) -> Ring:
    entries = _convert(document, list[list[str] | str], name)
    widest = max((len(entry) for entry in entries if isinstance(entry, list)), default=1)
    _check_size(len(entries), widest, name)
    return tuple(
        tuple(
            _endpoint(text, f"{name}, rank {rank}")
            for text in ([entry] if isinstance(entry, str) else entry)
        )
        for rank, entry in enumerate(entries)
    )


def parse_cluster(document: Any, name: str, flags: LaunchFlags) -> Cluster:
    if is_runtime_shape(document):
        return _from_ring(parse_ring(document, name), name, flags)
    if isinstance(document, MpiHostfile):
        hostfile = _Hostfile([_named(entry["ssh"]) for entry in document["hosts"]], "mpi")
        return msgspec.structs.replace(_from_launcher(hostfile, name, flags), for_mpirun=True)
    _refuse_miscased_keys(document, name)
    if isinstance(document, dict):
        hostfile = _convert(document, _Hostfile, name)
    else:
        hostfile = _Hostfile(_convert(document, list[_Host], name))
    cluster = _from_launcher(hostfile, name, flags)
    written = _as_written(document, hostfile, cluster, flags)
    return msgspec.structs.replace(cluster, as_written=written)


def cluster_of_hosts(hosts: str, flags: LaunchFlags) -> Cluster:
    return _from_launcher(_Hostfile([_named(n.strip()) for n in hosts.split(",")]), "", flags)


def check_hosts(cluster: Cluster, place: str) -> None:
    """For a cluster that comes from a bundle, and so has not been through a parser here."""
    _check_size(len(cluster.members), 1, place)
    for host in cluster.hosts:
        if not _HOST.fullmatch(host):
            raise InputError(f"{place}: {clip(host, 60)!r} is not a host name")


def _named(name: str) -> _Host:
    """As in mlx.launch, a host has an address only if it is given as one."""
    return _Host(name, [name] if is_ipv4(name) else [])


def _convert(document: Any, shape: Any, name: str) -> Any:
    try:
        return msgspec.convert(document, shape)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{name} is not a hostfile: {error}") from error


def _refuse_miscased_keys(document: Any, name: str) -> None:
    """mlx.launch would ignore `"IPs"`, so reading it as `"ips"` would check another job."""
    hosts = document.get("hosts") if isinstance(document, dict) else document
    for entry in [document, *(hosts if isinstance(hosts, list) else [])]:
        for key in entry if isinstance(entry, dict) else ():
            if key not in _KEYS and (meant := key.strip().lower()) in _KEYS:
                raise InputError(f'{name} has the key "{key}", but mlx.launch reads only "{meant}"')


def _checked(text: str, pattern: re.Pattern[str], what: str, place: str) -> str:
    if not pattern.fullmatch(text.strip()):
        raise InputError(f"{place}: {clip(text, 60)!r} is not {what}")
    return text.strip()


def _devices(cell: str | list[str] | None, place: str) -> tuple[str, ...]:
    return tuple(_checked(name, _DEVICE, "an RDMA device's name", place) for name in _names(cell))


def _names(cell: str | list[str] | None) -> list[str]:
    """A cell of `rdma` holds one device, a list of them, or null."""
    return [cell] if isinstance(cell, str) else cell or []


def _endpoint(text: str, place: str) -> Endpoint:
    address, _, port = text.strip().rpartition(":")
    if not (re.fullmatch("[0-9]{1,5}", port) and int(port) < 65536):
        raise InputError(f"{place}: {clip(text, 60)!r} is not address:port")
    return Endpoint(_checked(address, _ADDRESS, "an address", place), int(port))


def _check_size(ranks: int, connections: int, place: str) -> None:
    if not ranks:
        raise InputError(f"{place} lists no hosts")
    if ranks > MAX_RANKS:
        raise InputError(f"{place} lists {ranks:,} hosts; the limit is {MAX_RANKS:,}")
    if connections > MAX_CONNECTIONS_PER_RANK:
        raise InputError(
            f"{place} gives a rank {connections} connections; "
            f"the limit is {MAX_CONNECTIONS_PER_RANK}"
        )


def _from_launcher(hostfile: _Hostfile, name: str, flags: LaunchFlags) -> Cluster:
    place = name or "--hosts"
    widest = max((len(host.ips or ()) for host in hostfile.hosts), default=0)
    _check_size(len(hostfile.hosts), max(widest, 1) * flags.connections_per_ip, place)
    backend = (
        flags.backend or hostfile.backend or flags.default_backend or _implied_backend(hostfile)
    )
    if backend not in BACKENDS:
        where = "--backend" if flags.backend else place
        raise InputError(f"{where}: {backend[:40]!r} is not one of {', '.join(BACKENDS)}")
    # One counter runs over hosts, addresses and connections (launch.py, launch_ring).
    ports = count(flags.starting_port)
    members = []
    for rank, host in enumerate(hostfile.hosts):
        where, ips = f"{place}, rank {rank}", host.ips or ()
        members.append(
            Member(
                host=_checked(host.ssh, _HOST, "a host name", where),
                addresses=tuple(_checked(ip, _ADDRESS, "an address", where) for ip in ips),
                ports=tuple(
                    tuple(islice(ports, flags.connections_per_ip)) for _ in range(len(ips) or 1)
                ),
                rdma=tuple(_devices(cell, where) for cell in host.rdma or ()),
            )
        )
    if flags.starting_port < 1 or next(ports) > 65536:
        raise InputError(f"--starting-port {flags.starting_port} leaves too few ports for {place}")
    if backend == "mpi":
        # mlx.launch gives mpirun a count for each host, so a host's ranks come together.
        hosts = [member.host for member in members]
        members.sort(key=lambda member: hosts.index(member.host))
    return Cluster(
        members=tuple(members),
        backend=backend,
        envs=(*map(plain, hostfile.envs), *flags.envs),
        origin=name,
        coordinator_port=flags.nccl_port if backend == "nccl" else flags.starting_port,
    )


def _implied_backend(hostfile: _Hostfile) -> str:
    """A list of hosts names no backend, but only JACCL has a use for RDMA devices."""
    return "jaccl" if any(any(host.rdma or ()) for host in hostfile.hosts) else "ring"


def _as_written(
    document: Any, hostfile: _Hostfile, cluster: Cluster, flags: LaunchFlags
) -> AsWritten:
    def padded(rank: int, host: _Host) -> bool:
        ips = host.ips or []
        # JACCL and NCCL use one address: rank 0's first.
        used = {"ring": ips, "mpi": []}.get(cluster.backend, ips[:1] if rank == 0 else [])
        cells = (host.rdma or []) if cluster.is_jaccl else []
        devices = (name for cell in cells for name in _names(cell))
        return any(value != value.strip() for value in (*used, *devices))

    hosts = list(enumerate(hostfile.hosts))
    rows = [(rank, host.rdma) for rank, host in hosts if host.rdma and rank < len(host.rdma)]
    return AsWritten(
        lacks_backend_key=isinstance(document, dict) and "backend" not in document,
        lacks_envs_key=isinstance(document, dict) and "envs" not in document,
        backend_unnamed=not (flags.backend or hostfile.backend),
        padded_hosts=tuple(rank for rank, host in hosts if host.ssh != host.ssh.strip()),
        padded_values=tuple(rank for rank, host in hosts if padded(rank, host)),
        empty_for_self=tuple(rank for rank, row in rows if row[rank] == []),
        null_for_peer=tuple(rank for rank, row in rows if None in row[:rank] + row[rank + 1 :]),
    )


def _from_ring(ring: Ring, name: str, flags: LaunchFlags) -> Cluster:
    # exo's file is one rank's view, with no address for itself: the paths must be discovered.
    partial = any(not endpoint.is_real for entry in ring for endpoint in entry)
    members = []
    for rank, entry in enumerate(ring):
        if not entry:
            raise InputError(f"{name}, rank {rank}: no address:port is listed")
        if entry[0].address == EXO_PLACEHOLDER:
            continue
        if any(endpoint.port == 0 for endpoint in entry):
            raise InputError(f"{name}, rank {rank}: a peer cannot connect to port 0")
        host = LOOPBACK if entry[0].address == WILDCARD else entry[0].address
        addresses = () if partial else tuple(endpoint.address for endpoint in entry)
        members.append(Member(host, addresses, tuple((endpoint.port,) for endpoint in entry)))
    _check_size(len(members), 1, name)
    return Cluster(tuple(members), envs=flags.envs, origin=name)


@lru_cache(maxsize=16)  # A job's ranks share one hostfile, so it is parsed once.
def ring_of(text: str) -> Ring | None:
    try:
        return parse_ring(decode_document(text, ""), "") or None
    except InputError:
        return None
