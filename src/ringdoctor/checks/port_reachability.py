"""Hops that cannot connect."""

from collections.abc import Iterator, Sequence

from ringdoctor.backends.fabric import Fabric
from ringdoctor.checks import PATH_DETAILS, PATHS, check, several_nodes
from ringdoctor.checks.firewall import FIREWALL_STATE
from ringdoctor.facts import links
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import Link
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.sources.network import DIAL
from ringdoctor.sources.run import VITAL_SKIPS
from ringdoctor.text import counted, listing

PORT_UNREACHABLE = Kind(
    "port-unreachable",
    "A rank cannot reach the next one",
    "A connection to ringdoctor's own listener, on the port that the job would use, was "
    "refused, dropped or had no route.",
    "Allow the TCP port between the two nodes, and check the cable and the route. Until then a "
    "job waits at start-up and prints nothing.",
    Proof.FAULT,
    Stage.CONNECTING,
    avoid="Never test a running job's port with nc or telnet: the rank takes it for its peer.",
)

# With more blocked hops than this, one finding tells of them all.
_MAX_SEPARATE = 3
# For each state of a link: what happened, and what to do.
_BLOCKS = {
    links.REFUSED: (
        "the connection is refused although ringdoctor listens there",
        "A firewall rejects it, or another machine has that address. Allow TCP port {port}.",
    ),
    links.DROPPED: (
        "its packets are dropped",
        "A firewall on either node, or between them, drops them. Allow TCP port {port}.",
    ),
    links.UNROUTED: (
        "there is no route to it",
        "See that the cable is in, that the interface is up, and that both ends share a subnet.",
    ),
    links.NO_SOURCE: (
        "it has no address or free port to connect from",
        "Its interface may have just lost or changed its address, or the node has used up its "
        "outgoing ports.",
    ),
    links.STRANGER: (
        "something other than ringdoctor's listener answers",
        "Another machine has that address, or a proxy or VPN takes the connection.",
    ),
}


@check("ports", "probes", needs=PATHS, uses=[*PATH_DETAILS, FIREWALL_STATE])
def blocked_hops(facts: Facts) -> Iterator[Finding | Skip]:
    """The firewall's state decides which interpreter listens."""
    for fabric in facts.fabrics:
        blocked = [link for link in facts.links(fabric) if link.state in _BLOCKS]
        if fabric in facts.needed_fabrics:
            yield from _blocked_findings(facts, fabric, blocked)
        elif blocked:
            yield Skip("probes", "", f"{fabric.name} is not in use, and {_what_failed(blocked[0])}")
    yield from _untried(facts)
    searched = facts.cluster and len(facts.cluster.members) > 1 and facts.sought_fabrics
    if searched and not facts.fabrics and all(node.interfaces for node in facts.nodes.values()):
        yield finding(
            PORT_UNREACHABLE,
            "The nodes share no subnet, and no ring of point-to-point links joins them",
            confidence="likely",
            evidence=(quote(h, "addresses", listing(n.owners)) for h, n in facts.nodes.items()),
            fix="Connect them, or list routed addresses in a hostfile.",
        )


def _untried(facts: Facts) -> Iterator[Skip]:
    """Unknown is never healthy."""
    if not facts.sought_fabrics or facts.captures.all(VITAL_SKIPS):
        return
    unknown = [node.host for node in facts.reached if not node.interfaces]
    if unknown and several_nodes(facts) and not facts.fabrics:
        reason = f"the addresses of {listing(unknown)} are unknown, so no path was tried"
        yield Skip("ports", "", reason, vital=True)
    for fabric in (fabric for fabric in facts.needed_fabrics if not fabric.backend.uses_mpirun):
        if not fabric.hops or any(link.state == links.UNTRIED for link in facts.links(fabric)):
            reason = f"not every hop of {fabric.name} could be tried (no result of `{DIAL.name()}`)"
            yield Skip("ports", "", reason, vital=True)


def _what_failed(link: Link, target_role: str = "") -> str:
    hop = link.hop
    return (
        f"{hop.source.host} cannot reach {hop.target.host} at {link.endpoint}{target_role}: "
        f"{_BLOCKS[link.state][0]}"
    )


def _blocked_findings(facts: Facts, fabric: Fabric, blocked: Sequence[Link]) -> Iterator[Finding]:
    ends = [{link.hop.source, link.hop.target} for link in blocked]
    # Hops that all fail at one node are that node's fault.
    common = set.intersection(*ends) if len(blocked) > 1 else set()
    whole = len(common) == 1 or len(blocked) > _MAX_SEPARATE
    for group in [blocked] if whole else [[link] for link in blocked]:
        first = group[0]
        stops = [stop for link in group for stop in (link.hop.target, link.hop.source)]
        culprits = list(common) if len(common) == 1 else stops
        more = f"; {counted(len(group) - 1, 'other hop')} failed too" if group[1:] else ""
        advice = [_BLOCKS[first.state][1].format(port=first.endpoint.port)]
        if first.state != links.REFUSED:
            advice.append(facts.nodes[first.hop.source.host].platform.dial_advice)
        role = " (the coordinator)" if fabric.backend.has_coordinator else ""
        yield finding(
            PORT_UNREACHABLE,
            _what_failed(first, role) + more,
            hosts=(stop.host for stop in culprits),
            ranks=(stop.rank for stop in culprits),
            evidence=map(_dial_quote, group),
            fix="\n".join(advice),
        )


def _dial_quote(link: Link) -> Quote:
    way = f" through {link.out.name}" if link.out else ""
    errno = f" ({link.dial.errno})" if link.dial and link.dial.errno else ""
    return quote(link.hop.source.host, "dial", f"{link.endpoint}{way}: {link.state}{errno}")
