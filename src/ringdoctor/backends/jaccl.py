"""JACCL, which is RDMA over Thunderbolt, as a mesh or as a ring of cables."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ringdoctor.backends.backend import Backend, Group, ProbeSetup
from ringdoctor.cluster.model import Cluster, Endpoint
from ringdoctor.knowledge.frames import Doing
from ringdoctor.knowledge.jaccl import JACCL_CONNECT_FAILED
from ringdoctor.limits import MAX_RANKS


class Jaccl(Backend):
    name = "jaccl"
    label = "JACCL"
    has_coordinator = True
    uses_rdma = True
    # jaccl/mesh_impl.h
    max_ranks: int | None = 8
    group_file_variables = ("JACCL_IBV_DEVICES", "MLX_IBV_DEVICES")
    coordinator_variables = ("MLX_JACCL_COORDINATOR", "JACCL_COORDINATOR")
    wait_frames = (Doing.JACCL_POLL,)
    start_failure = JACCL_CONNECT_FAILED
    probe_risk = (
        "The probe will use JACCL. If its start fails or it has to be killed, RDMA resources can "
        "leak, and only a reboot gives them back."
    )

    def claims(self, env: Mapping[str, str]) -> bool:
        return any(name in env for name in self.group_file_variables)

    def group(self, env: Mapping[str, str], group_file: str | None) -> Group:
        try:
            matrix = json.loads(group_file or "")
        except (ValueError, RecursionError):
            return Group()
        return Group(len(matrix) if isinstance(matrix, list) and len(matrix) <= MAX_RANKS else None)

    def probe_setup(self, cluster: Cluster, endpoints: Sequence[Sequence[Endpoint]]) -> ProbeSetup:
        matrix = [member.rdma for member in cluster.members]
        env = {"MLX_JACCL_COORDINATOR": str(endpoints[0][0])}
        return ProbeSetup(Jaccl.name, "MLX_IBV_DEVICES", matrix, env)


class JacclRing(Jaccl):
    name = "jaccl-ring"
    max_ranks = None
    # jaccl/ring_impl.h
    max_cables_per_hop = 4

    def probe_setup(self, cluster: Cluster, endpoints: Sequence[Sequence[Endpoint]]) -> ProbeSetup:
        setup = super().probe_setup(cluster, endpoints)
        return replace(setup, env={**setup.env, "MLX_JACCL_RING": "1"})
