"""The Thunderbolt cabling map."""

from collections.abc import Iterable
from dataclasses import dataclass

from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse.thunderbolt import Receptacle

THUNDERBOLT_5_GBPS = 80


@dataclass(frozen=True)
class Cable:
    """Seen from one end, so each cable appears twice."""

    host: str
    interface: str
    peer: str
    peer_interface: str
    speed_gbps: int


def find_cables(nodes: Iterable[NodeFacts]) -> list[Cable]:
    ports = {port.uuid: (node, port) for node in nodes for port in node.receptacles}
    return [
        Cable(node.host, _device(node, port), peer.host, _device(peer, far), port.speed_gbps)
        for node, port in ports.values()
        if port.peer_uuid in ports
        for peer, far in [ports[port.peer_uuid]]
    ]


def _device(node: NodeFacts, port: Receptacle) -> str:
    name = f"Thunderbolt {port.number}"
    return next((device for device, label in node.hardware_ports.items() if label == name), "")
