"""Hops whose ends disagree on the size of a packet."""

from collections.abc import Iterator, Sequence

from ringdoctor.backends.fabric import Fabric
from ringdoctor.checks import PATH_DETAILS, PATHS, check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import OK, SMALL_ONLY, Link
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import grouped, odd_ones, shared_or_all
from ringdoctor.parse.interfaces import LOOPBACK_KIND
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.sources.network import ROUTE
from ringdoctor.text import listing

MTU_MISMATCH = Kind(
    "mtu-mismatch",
    "The ends of a hop disagree on packet size",
    "Their MTUs differ, or something between them drops full-size packets. Then ping and "
    "start-up work, and the first large message hangs.",
    "Set one MTU on both ends and on every switch between them.",
    Proof.FAULT,
    Stage.PACKET_SIZE,
    explains=("probe-failed", "ring-peer-unreachable"),
)


# By host and interface.
_Mtus = dict[tuple[str, str], int]


@check("interfaces", "probes", needs=PATHS, uses=PATH_DETAILS)
def mtu_mismatches(facts: Facts) -> Iterator[Finding | Skip]:
    for fabric in facts.needed_fabrics:
        links = facts.links(fabric)
        black_holes = [link for link in links if link.state == SMALL_ONLY]
        ends = [pair for link in links if (pair := _ends(link))]
        if any(len(set(pair.values())) > 1 for pair in ends):
            mtus = {end: mtu for pair in ends for end, mtu in pair.items()}
            yield _unequal(facts, fabric, mtus, black_holes)
        elif black_holes:
            yield _lost_on_the_way(black_holes)
        yield from _unknown_routes(facts, links)


def _ends(link: Link) -> _Mtus:
    if link.detours:
        return {}
    if not (link.out and link.back) or LOOPBACK_KIND in (link.out.kind, link.back.kind):
        return {}
    source, target = link.hop.source.host, link.hop.target.host
    return {(source, link.out.name): link.out.mtu, (target, link.back.name): link.back.mtu}


def _unknown_routes(facts: Facts, links: Sequence[Link]) -> Iterator[Skip]:
    for link in (link for link in links if link.state == OK and link.out is None):
        node = facts.nodes[link.hop.source.host]
        reason = (
            f"{ROUTE.name(node.os) or 'route'}: the interface that the job would use is unknown"
        )
        yield Skip("interfaces", node.host, reason, vital=True)


def _unequal(facts: Facts, fabric: Fabric, mtus: _Mtus, black_holes: list[Link]) -> Finding:
    odd, groups = odd_ones(mtus), grouped(mtus)
    usual = next(iter(groups))
    sizes = [f"{mtu} on {listing(host for host, _ in ends)}" for mtu, ends in groups.items()]
    host, name = next(end for end in odd if mtus[end] != usual)
    hosts = [host for host, _ in odd]
    return finding(
        MTU_MISMATCH,
        f"The MTU on {fabric.name} is {', but '.join(sizes)}"
        + (", and full-size packets are lost" if black_holes else ""),
        "error" if black_holes else "warning",
        hosts=hosts,
        ranks=facts.ranks_on(hosts),
        evidence=[
            *map(_black_hole_quote, black_holes),
            *(quote(*end, f"mtu {mtus[end]}") for end in odd),
        ],
        fix=on_host(host, *facts.nodes[host].platform.set_mtu_command(name, usual)),
    )


def _lost_on_the_way(black_holes: list[Link]) -> Finding:
    ends = [{link.hop.source, link.hop.target} for link in black_holes]
    stops = sorted(shared_or_all(ends), key=lambda stop: stop.rank)
    pairs = listing(f"{link.hop.source.host} to {link.hop.target.host}" for link in black_holes)
    return finding(
        MTU_MISMATCH,
        f"Small packets pass from {pairs}, but full-size ones are lost",
        confidence="likely",
        hosts=(stop.host for stop in stops),
        ranks=(stop.rank for stop in stops),
        evidence=map(_black_hole_quote, black_holes),
    )


def _black_hole_quote(link: Link) -> Quote:
    return quote(link.hop.source.host, "dial", f"{link.endpoint}: only small packets pass")
