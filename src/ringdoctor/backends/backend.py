"""What a backend answers."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ringdoctor.cluster.model import Cluster, Endpoint, Ring
from ringdoctor.knowledge.frames import Doing
from ringdoctor.knowledge.ring import RING_INIT_STUCK


@dataclass(frozen=True)
class Group:
    """What a rank was told of its group."""

    size: int | None = None
    ring: Ring | None = None
    coordinator: Endpoint | None = None
    # For each rank, its RDMA devices towards every other.
    devices: tuple[tuple[tuple[str, ...], ...], ...] = ()


@dataclass(frozen=True)
class ProbeSetup:
    """How the ranks of our probe are told of their group."""

    # What mx.distributed.init is given.
    init_name: str
    # The variable that names the group's file, and that file's content.
    variable: str
    content: object
    env: Mapping[str, str]


class Backend:
    """The defaults are those of a process that is in no group."""

    # As in mlx.launch's --backend.
    name = ""
    label = ""
    # Whether ranks form a ring of TCP connections, each served by a worker thread. Then byte
    # counters show progress; otherwise the threads' wake-ups do.
    has_socket_ring = False
    # Whether every rank connects to rank 0, and only to find its peers.
    has_coordinator = False
    # Whether those connections stay open, so that one is there for each rank that has joined.
    keeps_coordinator = False
    uses_rdma = False
    # Whether mpirun starts the ranks, which then find their own paths to each other.
    uses_mpirun = False
    # Whether all that crosses a cable is TCP, so that the sockets' queues show a dead link.
    sends_over_tcp = False
    # Whether a collective runs on the GPU, so that a wait for a peer is a wait for the GPU.
    waits_on_gpu = False
    # Whether the library can be asked which ranks still answer it.
    has_status_service = False
    max_ranks: int | None = None
    # If set, every hop needs equally many cables, and no more than this.
    max_cables_per_hop: int | None = None
    # The variables that may name a rank's group file, and those that tell its job from others.
    group_file_variables: tuple[str, ...] = ()
    job_variables: tuple[str, ...] = ()
    # What a thread is in while it waits for a peer, other than in a socket worker.
    wait_frames: tuple[Doing, ...] = ()
    # What a rank that cannot reach its group is reported as.
    start_failure = RING_INIT_STUCK
    # A probe with a risk needs consent, and is never killed while it joins.
    probe_risk = ""
    why_no_probe = ""

    def claims(self, env: Mapping[str, str]) -> bool:
        """Whether a rank with these variables runs on this backend."""
        return False

    def group(self, env: Mapping[str, str], group_file: str | None) -> Group:
        return Group()

    def variant(self, env: Mapping[str, str], group_file: str | None) -> str:
        """The name of the backend that such a rank really runs on."""
        return self.name

    def hop_count(self, size: int) -> int:
        return size - 1 if self.has_coordinator else size

    def first_to_connect(self, size: int) -> range:
        """The ranks to start last, once the others listen, so that none meets MLX's back-off."""
        return range(1, size)

    def probe_setup(self, cluster: Cluster, endpoints: Sequence[Sequence[Endpoint]]) -> ProbeSetup:
        """`endpoints` is by rank. It is asked only of a backend that has no `why_no_probe`."""
        raise NotImplementedError


def endpoint_at(address: str, port: str) -> Endpoint | None:
    return Endpoint(address, int(port)) if re.fullmatch("[0-9]{1,5}", port) else None
