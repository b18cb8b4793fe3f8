"""How Macs are cabled over Thunderbolt."""

from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.backends.fabric import Hop
from ringdoctor.checks import PATHS, check, several_nodes
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import OK, Link
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.interfaces import THUNDERBOLT
from ringdoctor.report.model import Finding
from ringdoctor.sources.network import INTERFACES, THUNDERBOLT_PORTS
from ringdoctor.text import listing

CABLE_MISMATCH = Kind(
    "cable-mismatch",
    "The cables do not match the hostfile",
    "Ranks that must be neighbours have no Thunderbolt cable between them, or the RDMA matrix "
    "names a port that faces another Mac.",
    "Reorder the hosts or move the cable. `ringdoctor check --hosts HOSTS --write-hostfile "
    "new-hosts.json` orders a ring by its cables, and `mlx.distributed_config` writes an RDMA "
    "matrix.",
    Proof.STAND_IN,
    Stage.ADDRESS,
    explains=("port-unreachable", "probe-failed", "ring-peer-unreachable", "slow-fabric"),
)
BRIDGE_LOOP = Kind(
    "bridge-loop",
    "Thunderbolt Bridge forms a loop",
    "Bridged Macs are cabled in a cycle, so broadcasts circle forever and flood the links.",
    "Turn Thunderbolt Bridge off and give each cable a subnet of its own, or pull one cable.",
    Proof.STAND_IN,
    Stage.NETWORK_SETTINGS,
    explains=("port-unreachable", "probe-failed", "ring-peer-unreachable", "slow-fabric"),
)


@check("mac", needs=[THUNDERBOLT_PORTS, INTERFACES], applies=several_nodes)
def bridge_loops(facts: Facts) -> Iterator[Finding]:
    bridged = [
        cable
        for cable in facts.cables
        if facts.nodes[cable.host].bridge_of(cable.interface)
        and facts.nodes[cable.peer].bridge_of(cable.peer_interface)
    ]
    peers: dict[str, list[str]] = defaultdict(list)
    for cable in bridged:
        peers[cable.host].append(cable.peer)
    # What is left once every dead end is trimmed is a cycle.
    while leaves := {host for host, others in peers.items() if len(others) < 2}:
        peers = {h: [p for p in o if p not in leaves] for h, o in peers.items() if h not in leaves}
    if peers:
        looped = [cable for cable in bridged if cable.host in peers and cable.peer in peers]
        first = looped[0]
        bridge = facts.nodes[first.host].bridge_of(first.interface)
        yield finding(
            BRIDGE_LOOP,
            f"{listing(peers)} are cabled in a cycle, with every port of it in Thunderbolt Bridge",
            "warning",
            "likely",
            hosts=peers,
            ranks=facts.ranks_on(peers),
            evidence=(
                quote(c.host, c.interface, f"bridged, and cabled to {c.peer}") for c in looped
            ),
            fix=on_host(first.host, "sudo", "ifconfig", bridge, "down"),
        )


@check("mac", needs=[THUNDERBOLT_PORTS, *PATHS], applies=several_nodes)
def cable_order(facts: Facts) -> Iterator[Finding]:
    joined = {(cable.host, cable.peer) for cable in facts.cables}
    for fabric in facts.needed_fabrics:
        uncabled = [
            link
            for link in facts.links(fabric)
            if (link.hop.source.host, link.hop.target.host) not in joined
            and _needs_a_cable(facts, link.hop)
        ]
        if joined and uncabled and fabric.backend.has_socket_ring:
            yield _missing_cables(facts, uncabled)


def _needs_a_cable(facts: Facts, hop: Hop) -> bool:
    """Whether it is meant to run over Thunderbolt, between Macs whose cables are known."""
    source, target = facts.nodes[hop.source.host], facts.nodes[hop.target.host]
    owner = target.owners.get(hop.target.address)
    known = source is not target and bool(source.receptacles and target.receptacles)
    return known and owner is not None and owner.kind == THUNDERBOLT


def _missing_cables(facts: Facts, links: list[Link]) -> Finding:
    stops = [stop for link in links for stop in (link.hop.source, link.hop.target)]
    pairs = listing(f"{link.hop.source.host} to {link.hop.target.host}" for link in links)
    relayed = all(link.state == OK for link in links)
    return finding(
        CABLE_MISMATCH,
        f"The rank order needs a Thunderbolt cable from {pairs}, and there is none"
        + (", so another Mac has to relay that traffic" if relayed else ""),
        "info" if relayed else "warning",
        hosts=(stop.host for stop in stops),
        ranks=(stop.rank for stop in stops),
        evidence=(
            quote(c.host, c.interface, f"cabled to {c.peer} at {c.speed_gbps} Gb/s")
            for c in facts.cables
            if c.host < c.peer
        ),
    )
