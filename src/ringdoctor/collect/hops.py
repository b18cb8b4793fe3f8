"""Trying every hop of every fabric against our own listeners."""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence

from ringdoctor.cluster.model import Endpoint
from ringdoctor.collect.fleet import Fleet, in_parallel
from ringdoctor.collect.inventory import ask_listeners, ask_neighbours, ask_route
from ringdoctor.collect.node import Node
from ringdoctor.facts.fabrics import Fabric

_LOCK_PORT = 32322
_LOCK_WAIT_S = 15.0
# Longer than the second after which TCP repeats a lost SYN, and than Linux's 3 s of ARP.
_DIAL_TIMEOUT_S = 3.5
_SPARE_DIAL_TIMEOUT_S = 1.5


def take_turn(fleet: Fleet, hostnames: dict[str, str], wait_s: float = _LOCK_WAIT_S) -> bool:
    """Two doctors on one cluster would take each other's listeners and probes for faults."""
    nodes = sorted(fleet.nodes, key=lambda node: hostnames.get(node.host, ""))
    deadline = time.monotonic() + wait_s
    while nodes and nodes[0].agent.request("lock", port=_LOCK_PORT).reply().errno == "EADDRINUSE":
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def try_hops(fleet: Fleet, fabrics: Sequence[Fabric], *, dial: bool) -> None:
    """Without `dial`, only the routes are looked up."""
    hops = [
        (hop, fabric.in_use or not any(other.in_use for other in fabrics))
        for fabric in fabrics
        for hop in fabric.hops
        if fleet.node(hop.source.host) and fleet.node(hop.target.host)
    ]
    nonce = secrets.token_hex(8)
    wanted: dict[str, dict[Endpoint, None]] = defaultdict(dict)
    for hop, _ in hops if dial else ():
        wanted[hop.target.host].update(dict.fromkeys(hop.target.endpoints))
    held = dict(
        in_parallel(lambda n: (n.host, _listen(n, list(wanted[n.host]), nonce)), fleet.nodes)
    )
    outgoing, incoming = defaultdict(list), defaultdict(list)
    for hop, needed in hops:
        outgoing[hop.source.host].append((hop, needed))
        incoming[hop.target.host].append(hop)

    def cross(node: Node) -> None:
        dials = {
            hop.dial_key(endpoint): (endpoint, _DIAL_TIMEOUT_S if needed else _SPARE_DIAL_TIMEOUT_S)
            for hop, needed in reversed(outgoing[node.host])
            for endpoint in hop.target.endpoints
            if endpoint in held.get(hop.target.host, ())
        }
        asked = [
            node.ask("dial", "dial", key, 4 * wait_s, nonce=nonce, timeout_s=wait_s, **to._asdict())
            for key, (to, wait_s) in dials.items()
        ]
        node.record(*asked, *(ask_route(node, address) for address in peers(node)))
        if node.evidence.wants("arp"):
            node.record(ask_neighbours(node))

    def peers(node: Node) -> list[str]:
        """Data flows both ways, and the way back may use another interface."""
        ahead = [hop.target.address for hop, _ in outgoing[node.host]]
        return sorted({*ahead, *(hop.back_address for hop in incoming[node.host])} - {""})

    fleet.each(cross)
    fleet.each(lambda node: node.agent.request("unlisten").reply())


def _listen(node: Node, endpoints: list[Endpoint], nonce: str) -> set[Endpoint]:
    """The endpoints that the node confirms it alone holds. No other is ever dialled."""
    held = set()
    for endpoint in endpoints:
        asked = node.ask("listen", "listen", str(endpoint), nonce=nonce, **endpoint._asdict())
        if node.record(asked)[0].status == 0:
            held.add(endpoint)
    if len(held) < len(endpoints):
        node.record(ask_listeners(node))
    return held
