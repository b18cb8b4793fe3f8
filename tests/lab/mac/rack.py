"""Thunderbolt cables between the lab's Macs, and hostfiles that use them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from tests.lab.cluster import Lab


def cable(lab: Lab, a: int, b: int, speed_gbps: int = 80, *, addressed: bool = True) -> None:
    """Takes the next free port of each. With `addressed`, it is a real link on its own subnet."""
    ports = {node: f"en{2 + len(lab.macs[node].cables)}" for node in (a, b)}
    for node, peer in ((a, b), (b, a)):
        end = {"peer": peer, "peer_port": ports[peer], "speed_gbps": speed_gbps}
        lab.change(node, cables={**lab.macs[node].cables, ports[node]: end})
    if addressed:
        switch = f"cable{a}-{b}"
        lab.hub_machine.sh(f"ip link add {switch} up type bridge")
        lab.on_reset(lambda: lab.hub_machine.sh(f"ip link delete {switch}"))
        for node, peer in ((a, b), (b, a)):
            lab.plug(node, ports[node], f"{cable_address(node, peer)}/30", switch)


def cable_address(node: int, peer: int) -> str:
    low, high = sorted((node, peer))
    return f"192.168.{low * 10 + high}.{1 if node == low else 2}"


def ring_hostfile(lab: Lab, order: Sequence[int]) -> Path:
    """Each Mac is listed under its address on the cable from the one before it."""
    hosts = [
        {"ssh": lab.hosts[node], "ips": [cable_address(node, order[rank - 1])]}
        for rank, node in enumerate(order)
    ]
    return write_hostfile(lab, hosts)


def jaccl_hosts(lab: Lab) -> list[dict]:
    """A mesh over the cables as they are, with the coordinator on the first fabric."""
    hosts = []
    for node, mac in lab.macs.items():
        facing = {end["peer"]: f"rdma_{port}" for port, end in mac.cables.items()}
        row = [facing.get(peer) for peer in lab.macs]
        hosts.append({"ssh": lab.hosts[node], "ips": [lab.address(node)], "rdma": row})
    return hosts


def write_hostfile(lab: Lab, hosts: list[dict], backend: str = "ring") -> Path:
    path = lab.new_path("hosts", ".json")
    path.write_text(json.dumps({"backend": backend, "envs": [], "hosts": hosts}))
    return path
