"""Self-assigned addresses that are routed over the wrong interface, as Thunderbolt Bridge ships."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Interface, IPv4Network

from ringdoctor.backends.fabric import Fabric
from ringdoctor.checks import PATH_DETAILS, PATHS, check
from ringdoctor.facts.detours import Detour, network_to, ways_to
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import MISROUTED, Link
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.interfaces import THUNDERBOLT, WIFI, Interface
from ringdoctor.parse.probes import Dial
from ringdoctor.report.model import Finding, Quote, Severity, Skip
from ringdoctor.sources.network import NETWORK_ROUTE, PINNED_DIAL, ROUTE_IS_CLONED, SECOND_DIAL
from ringdoctor.text import listing

LINK_LOCAL_ROUTE = Kind(
    "link-local-route",
    "A self-assigned address is routed the wrong way",
    "macOS routes all of 169.254 over its primary interface, often Wi-Fi, and not over the "
    "Thunderbolt cable. A connection works only while ARP has left a route to that one peer, "
    "which lasts about twenty minutes, so a job starts on some tries and hangs on others.",
    "Once each end has a static address, put those addresses in the hostfile. For a ring, this "
    "writes a new one: `ringdoctor check --hosts HOSTS --write-hostfile static.json`.",
    Proof.STAND_IN,
    Stage.NETWORK_SETTINGS,
    explains=("port-unreachable", "probe-failed", "ring-peer-unreachable", "slow-fabric"),
)


# Away from the subnets of home routers and of mlx.distributed_config, which count up from 0.
_SPARE_SUBNETS = [
    IPv4Network(f"{n}.{k}.0/24") for n in ("192.168", "10.77") for k in range(200, 256)
]
# A host and the name of one of its interfaces.
_End = tuple[str, str]


@check(
    "ports",
    "interfaces",
    "probes",
    needs=PATHS,
    uses=[*PATH_DETAILS, NETWORK_ROUTE, SECOND_DIAL, PINNED_DIAL],
)
def link_local_routes(facts: Facts) -> Iterator[Finding | Skip]:
    for fabric in facts.fabrics:
        detoured = [link for link in facts.links(fabric) if link.detours]
        if detoured and (fabric in facts.needed_fabrics or _is_worth_mending(facts, detoured)):
            yield _wrong_route(facts, fabric, detoured)
        yield from _unknown_network_routes(facts, fabric)


def _is_worth_mending(facts: Facts, spare: Sequence[Link]) -> bool:
    """Idle ports need lead nowhere. And a ring over the coordinator's address is no news."""
    used = {stop.address for fabric in facts.needed_fabrics for stop in fabric.stops}
    ends = {stop.address for link in spare for stop in (link.hop.source, link.hop.target)}
    return not used & ends and any(link.detours[0].meant.kind == THUNDERBOLT for link in spare)


def _unknown_network_routes(facts: Facts, fabric: Fabric) -> Iterator[Skip]:
    """A cloned route says nothing of where the next connection will go."""
    for hop in fabric.hops:
        node, address = facts.nodes[hop.source.host], hop.target.address
        network = network_to(ways_to(node, facts.nodes[hop.target.host], address), address)
        is_clone = node.read(ROUTE_IS_CLONED, address)
        if network and is_clone and node.read(NETWORK_ROUTE, network) is None:
            name = NETWORK_ROUTE.name(node.os)
            reason = f"{name}: the route that {network} takes once ARP forgets the peer is unknown"
            vital = fabric in facts.needed_fabrics and name in facts.known_sources
            yield Skip("interfaces", node.host, reason, vital=vital)


def _wrong_route(facts: Facts, fabric: Fabric, links: Sequence[Link]) -> Finding:
    failed = [link for link in links if link.state == MISROUTED]
    first = (failed or links)[0]
    detour = first.detours[0]
    hosts = [detour.host for link in links for detour in link.detours]
    pinned = [dial for link in failed if (dial := _further_dials(facts, link)[1])]
    if failed:
        outcome = f"so {first.hop.source.host} cannot connect to {first.hop.target.host}"
    elif facts.nodes[detour.host].route(detour.address) != detour.taken:
        outcome = "so it can connect only while a cloned route lasts"
    else:
        outcome = "so the job would not use that link"
    others = [host for host in hosts if host != detour.host]
    also = f"; the route is wrong on {listing(others)} too" if others else ""
    unused = "" if fabric in facts.needed_fabrics else "; this job does not use these addresses"
    advice = ["Give each end a static address:", *_commands(facts, fabric)]
    if not all(dial.ok for dial in pinned):
        advice.append(
            "A connection that was pinned to the right interface failed too, so check the cable "
            "and the firewall as well."
        )
    return finding(
        LINK_LOCAL_ROUTE,
        f"On {detour.host}, 169.254 is routed over {_named(detour.taken)} and not "
        f"{_named(detour.meant)}, {outcome}{also}{unused}",
        _severity(facts, fabric, bool(failed)),
        "confirmed" if any(dial.ok for dial in pinned) else "likely",
        hosts=hosts,
        ranks=facts.ranks_on(hosts),
        evidence=dict.fromkeys(q for link in (*failed, *links) for q in _quotes(facts, link)),
        fix="\n".join(advice),
    )


def _severity(facts: Facts, fabric: Fabric, fails: bool) -> Severity:
    if fabric in facts.needed_fabrics:
        return "error" if fails else "warning"
    # It may be why the job is left with Wi-Fi.
    used = [link for needed in facts.needed_fabrics for link in facts.links(needed)]
    has_data = facts.backend.has_socket_ring
    return "warning" if has_data and any(link.kind == WIFI for link in used) else "info"


def _named(interface: Interface) -> str:
    return f"{interface.name} ({interface.kind})"


def _further_dials(facts: Facts, link: Link) -> tuple[Dial | None, Dial | None]:
    """The second dial, and the one that was pinned."""
    node, key = facts.nodes[link.hop.source.host], link.hop.dial_key(link.endpoint)
    return node.read(SECOND_DIAL, key), node.read(PINNED_DIAL, key)


def _quotes(facts: Facts, link: Link) -> Iterator[Quote]:
    for detour in link.detours:
        yield quote(detour.host, "route", _route_words(facts, detour))
    labels = ("dial", "second dial", "pinned dial")
    for label, dial in zip(labels, (link.dial, *_further_dials(facts, link)), strict=True):
        if dial:
            source = f" from {dial.source}" if dial.source else ""
            result = "ok" if dial.ok else dial.errno or "a stranger answered"
            yield quote(link.hop.source.host, label, f"{link.hop.target.address}{source}: {result}")


def _route_words(facts: Facts, detour: Detour) -> str:
    now = facts.nodes[detour.host].route(detour.address)
    if now and now != detour.taken:
        return f"{detour.address}: {now.name} for now, but {detour.taken.name} beneath that"
    return f"{detour.address}: {detour.taken.name}"


def _commands(facts: Facts, fabric: Fabric) -> Iterator[str]:
    """One subnet for each set of interfaces that face each other."""
    taken = [a.network for n in facts.reached for i in n.interfaces.values() for a in i.addresses]
    free = (net for net in _SPARE_SUBNETS if not any(map(net.overlaps, taken)))
    for ends, subnet in zip(_segments(facts, fabric), free, strict=False):
        for (host, name), ip in zip(ends, subnet.hosts(), strict=False):
            node, address = facts.nodes[host], IPv4Interface((ip, subnet.prefixlen))
            port = node.hardware_ports.get(name, name)
            yield on_host(host, *node.platform.set_address_command(port, address))


def _segments(facts: Facts, fabric: Fabric) -> list[list[_End]]:
    segments: list[set[_End]] = []
    for hop in fabric.hops:
        source, target = facts.nodes[hop.source.host], facts.nodes[hop.target.host]
        if ways := ways_to(source, target, hop.target.address):
            far = target.owners[hop.target.address]
            ends = {(source.host, ways[0].name), (target.host, far.name)}
            joined = ends.union(*(segment for segment in segments if segment & ends))
            segments = [*(segment for segment in segments if not segment & ends), joined]
    hosts = list(facts.nodes)
    return [sorted(segment, key=lambda end: (hosts.index(end[0]), end[1])) for segment in segments]
