"""Packet sizes, and interfaces that share a subnet."""

from collections import defaultdict
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import SMALL_ONLY
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse.interfaces import LOOPBACK_KIND, VPN, WIFI, Interface
from ringdoctor.report.model import Finding, Quote
from ringdoctor.rules.common import finding, grouped, odd_ones, on_host, quote, ranks_on
from ringdoctor.text import listing


def mtu_mismatches(facts: Facts) -> Iterator[Finding]:
    for fabric in facts.needed_fabrics:
        mtus: dict[tuple[str, str], int] = {}
        unequal = False
        for link in facts.links(fabric):
            if link.out and link.back and LOOPBACK_KIND not in (link.out.kind, link.back.kind):
                mtus[link.hop.source.host, link.out.name] = link.out.mtu
                mtus[link.hop.target.host, link.back.name] = link.back.mtu
                unequal = unequal or link.out.mtu != link.back.mtu
        holes = [link for link in facts.links(fabric) if link.state == SMALL_ONLY]
        evidence = [
            quote(link.hop.source.host, "dial", f"{link.endpoint}: only small packets pass")
            for link in holes
        ]
        if unequal:
            odd = odd_ones(mtus)
            groups = grouped(mtus)
            sizes = [f"{mtu} on {listing(h for h, _ in ends)}" for mtu, ends in groups.items()]
            evidence += [quote(host, name, f"mtu {mtus[host, name]}") for host, name in odd]
            host, name = next(end for end in odd if mtus[end] != next(iter(groups)))
            hosts = [host for host, _ in odd]
            yield finding(
                "mtu-mismatch",
                f"The MTU on {fabric.name} is {', but '.join(sizes)}"
                + (", and full-size packets are lost" if holes else ""),
                "error" if holes else "warning",
                hosts=hosts,
                ranks=ranks_on(facts, hosts),
                evidence=evidence,
                fix=_set_mtu(facts.nodes[host], name, next(iter(groups))),
            )
        elif holes:
            ends = [{link.hop.source, link.hop.target} for link in holes]
            stops = set.intersection(*ends) or set.union(*ends)
            pairs = listing(f"{link.hop.source.host} to {link.hop.target.host}" for link in holes)
            yield finding(
                "mtu-mismatch",
                f"Small packets pass from {pairs}, but full-size ones are lost",
                confidence="likely",
                hosts=sorted(stop.host for stop in stops),
                ranks=(stop.rank for stop in stops),
                evidence=evidence,
            )


def _set_mtu(node: NodeFacts, name: str, mtu: int) -> str:
    if node.is_mac:
        return on_host(node.host, "sudo", "networksetup", "-setMTU", name, str(mtu))
    return on_host(node.host, "sudo", "ip", "link", "set", name, "mtu", str(mtu))


def arp_flux(facts: Facts) -> Iterator[Finding]:
    used = {IPv4Address(h.target.address) for fabric in facts.needed_fabrics for h in fabric.hops}
    learned: dict[str, list[tuple[str, str]]] = defaultdict(list)
    shared = [(node, *pair) for node in facts.reached for pair in _shared_subnets(node).items()]
    for peer in facts.reached if shared else ():
        for entry in peer.neighbours:
            learned[entry.address].append((peer.host, entry.mac))
    for node, network, interfaces in shared:
        wrong = list(_wrong_macs(node, network, interfaces, learned))
        matters = bool(wrong) or any(address in network for address in used)
        spare = next((i for i in interfaces if i.kind == WIFI and node.is_mac), None)
        yield finding(
            "arp-flux",
            f"{node.host} has {listing(f'{i.name} ({i.kind})' for i in interfaces)} on {network}"
            + (", and a peer has learned the wrong one's MAC" if wrong else "")
            + ("" if matters else ", which this job does not use"),
            "warning" if matters else "info",
            "confirmed" if wrong else "possible",
            hosts=[node.host],
            ranks=ranks_on(facts, [node.host]),
            evidence=[
                *wrong,
                *(quote(node.host, i.name, f"{listing(i.addresses)}, {i.mac}") for i in interfaces),
            ],
            fix=on_host(node.host, "networksetup", "-setairportpower", spare.name, "off")
            if spare
            else "",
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
