"""JACCL, which is RDMA over Thunderbolt, as a mesh or as a ring of cables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import msgspec

from ringdoctor.backends.backend import Backend, Group, ProbeSetup, endpoint_at
from ringdoctor.cluster.model import Cluster, Endpoint, asks_for_jaccl_ring, jaccl_takes_ring
from ringdoctor.knowledge.frames import Doing
from ringdoctor.knowledge.jaccl import JACCL_CONNECT_FAILED
from ringdoctor.limits import MAX_RANKS


class Jaccl(Backend):
    name = "jaccl"
    label = "JACCL"
    has_coordinator = True
    keeps_coordinator = True
    uses_rdma = True
    # jaccl/mesh_impl.h
    max_ranks: int | None = 8
    group_file_variables = ("JACCL_IBV_DEVICES", "MLX_IBV_DEVICES")
    job_variables = ("JACCL_COORDINATOR", "MLX_JACCL_COORDINATOR")
    wait_frames = (Doing.JACCL_POLL,)
    start_failure = JACCL_CONNECT_FAILED
    probe_risk = (
        "The probe will use JACCL. If its start fails or it has to be killed, RDMA resources can "
        "leak, and only a reboot gives them back."
    )

    def claims(self, env: Mapping[str, str]) -> bool:
        return any(name in env for name in self.group_file_variables)

    def group(self, env: Mapping[str, str], group_file: str | None) -> Group:
        given = next(filter(None, map(env.get, self.job_variables)), "")
        address, _, port = given.rpartition(":")
        coordinator, devices = endpoint_at(address, port), _devices(group_file or "")
        return Group(len(devices) or None, coordinator=coordinator, devices=devices)

    def variant(self, env: Mapping[str, str], group_file: str | None) -> str:
        is_ring = jaccl_takes_ring(_devices(group_file or ""), asked=asks_for_jaccl_ring(env))
        return JacclRing.name if is_ring else Jaccl.name

    def probe_setup(self, cluster: Cluster, endpoints: Sequence[Sequence[Endpoint]]) -> ProbeSetup:
        env = {"MLX_JACCL_COORDINATOR": str(endpoints[0][0])}
        return ProbeSetup(Jaccl.name, "MLX_IBV_DEVICES", cluster.rdma_matrix, env)


class JacclRing(Jaccl):
    name = "jaccl-ring"
    max_ranks = None
    # jaccl/ring_impl.h
    max_cables_per_hop = 4

    def probe_setup(self, cluster: Cluster, endpoints: Sequence[Sequence[Endpoint]]) -> ProbeSetup:
        setup = super().probe_setup(cluster, endpoints)
        return replace(setup, env={**setup.env, "MLX_JACCL_RING": "1"})


@lru_cache(maxsize=8)
def _devices(group_file: str) -> tuple[tuple[tuple[str, ...], ...], ...]:
    try:
        matrix = msgspec.json.decode(group_file, type=list[list[str | list[str] | None]])
    except msgspec.DecodeError:
        return ()
    return tuple(
        tuple((cell,) if isinstance(cell, str) else tuple(cell or ()) for cell in row)
        for row in (matrix if len(matrix) <= MAX_RANKS else ())
    )
