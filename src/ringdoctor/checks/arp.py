"""Interfaces of one node that share a subnet."""

from collections import defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network

from ringdoctor.checks import PATH_DETAILS, PATHS, check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.interfaces import LOOPBACK_KIND, VPN, WIFI, Interface
from ringdoctor.report.model import Finding, Quote
from ringdoctor.sources.network import NEIGHBOURS
from ringdoctor.text import listing

ARP_FLUX = Kind(
    "arp-flux",
    "Two interfaces share a subnet",
    "Traffic for one interface can arrive on the other, so a job stalls now and then, or runs "
    "over the slower link. It is confirmed when a peer has learned the wrong MAC.",
    "Give each interface a subnet of its own, or turn one of them off.",
    Proof.FAULT,
    Stage.NETWORK_SETTINGS,
    explains=("port-unreachable", "probe-failed", "ring-peer-unreachable", "slow-fabric"),
)


@check("arp", needs=PATHS, uses=[*PATH_DETAILS, NEIGHBOURS])
def arp_flux(facts: Facts) -> Iterator[Finding]:
    used = {IPv4Address(h.target.address) for fabric in facts.needed_fabrics for h in fabric.hops}
    learned: dict[str, list[tuple[str, str]]] = defaultdict(list)
    shared = [(node, *pair) for node in facts.reached for pair in _shared_subnets(node).items()]
    for peer in facts.reached:
        for entry in peer.read(NEIGHBOURS) or ():
            learned[entry.address].append((peer.host, entry.mac))
    for node, network, interfaces in shared:
        wrong = list(_wrong_macs(node, network, interfaces, learned))
        matters = bool(wrong) or any(address in network for address in used)
        wifi = next((i.name for i in interfaces if i.kind == WIFI), "")
        turn_off = node.platform.wifi_off_command(wifi) if wifi else ()
        yield finding(
            ARP_FLUX,
            f"{node.host} has {listing(f'{i.name} ({i.kind})' for i in interfaces)} on {network}"
            + (", and a peer has learned the wrong one's MAC" if wrong else "")
            + ("" if matters else ", which this job does not use"),
            "warning" if matters else "info",
            "confirmed" if wrong else "possible",
            hosts=[node.host],
            ranks=facts.ranks_on([node.host]),
            evidence=[
                *wrong,
                *(quote(node.host, i.name, f"{listing(i.addresses)}, {i.mac}") for i in interfaces),
            ],
            fix=on_host(node.host, *turn_off) if turn_off else "",
        )


def _shared_subnets(node: NodeFacts) -> dict[IPv4Network, list[Interface]]:
    """Every Mac has several idle ports on 169.254/16, so that subnet proves nothing."""
    subnets: dict[IPv4Network, dict[str, Interface]] = defaultdict(dict)
    for interface in node.interfaces.values():
        if (
            interface.live
            and not interface.host_only
            and interface.kind not in (LOOPBACK_KIND, VPN)
        ):
            for address in interface.addresses:
                if not address.is_link_local and address.network.prefixlen < 32:
                    subnets[address.network][interface.name] = interface
    return {network: list(found.values()) for network, found in subnets.items() if len(found) > 1}


def _wrong_macs(
    node: NodeFacts,
    network: IPv4Network,
    interfaces: list[Interface],
    learned: dict[str, list[tuple[str, str]]],
) -> Iterator[Quote]:
    names = {interface.mac: interface.name for interface in interfaces}
    for interface in interfaces:
        for address in (str(a.ip) for a in interface.addresses if a.network == network):
            for peer, mac in learned[address]:
                if peer != node.host and mac != interface.mac and mac in names:
                    text = f"{address} is at {mac}, which is {names[mac]}, not {interface.name}"
                    yield quote(peer, "arp", text)
