"""Hops that carry far less than their peers, or than their links promise."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ringdoctor.backends.fabric import Fabric
from ringdoctor.checks import PATH_DETAILS, PATHS, check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import Link
from ringdoctor.facts.probes import SLOW_RATIO
from ringdoctor.facts.speeds import Way, slow_ways, standard_for, ways_of
from ringdoctor.findings import NothingThere, finding, quote
from ringdoctor.knowledge.speed import SLOW_LINK
from ringdoctor.parse.interfaces import WIFI
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.sources.network import FLOW, OWN_FLOW
from ringdoctor.text import link_speed, listing

# A way that is no more than this many times as fast as a slow one is slow too.
_ALIKE_RATIO = 1.5
_SHARED = "No node stands out, so start with what they share: the switch, or a setting on them all."


@check("speed", needs=PATHS, uses=[FLOW], applies=lambda facts: "speed" in facts.only)
def hops_were_measured(facts: Facts) -> Iterator[Skip]:
    if not any(ways_of(facts, fabric) for fabric in facts.fabrics):
        yield NothingThere("speed", "", "no hop of a TCP ring between two nodes was measured")


@check("speed", "probes", needs=PATHS, uses=[*PATH_DETAILS, FLOW, OWN_FLOW])
def slow_links(facts: Facts) -> Iterator[Finding | Skip]:
    for fabric in facts.needed_fabrics:
        yield from slow_links_of(facts, fabric)
        ways = ways_of(facts, fabric)
        slow = list(slow_ways(ways))
        if unproven := [w for w in ways if w.breaks_promise and not (slow or w.is_link_bound)]:
            reason = (
                f"{_route(unproven[0])} carried only {_speed(unproven[0].mbps)}, but a busy "
                "processor could not be ruled out: check again when the nodes are idle"
            )
            yield Skip(FLOW.topic, "", reason)


def slow_links_of(facts: Facts, fabric: Fabric) -> Iterator[Finding]:
    ways = ways_of(facts, fabric)
    # That a hop uses Wi-Fi is `slow-fabric`.
    slow = [way for way in slow_ways(ways) if way.link.kind != WIFI]
    links = list(dict.fromkeys(way.link for way in slow))
    # In a long ring not every way is repeated, and the rest are no faster for that.
    alike = {way.link for way in ways if any(way.mbps <= one.mbps * _ALIKE_RATIO for one in slow)}
    if len({host for way in slow for host in way.ends}) > 2 and alike == {w.link for w in ways}:
        yield _found(facts, f"Every hop of {fabric.name} is slow", [], slow, ways, _SHARED)
        return
    for host in _slow_nodes(links):
        own = [way for way in slow if host in way.ends]
        opening = f"Both hops of {host} on {fabric.name} are slow{_direction(host, own)}"
        fix = f"Start with the port, adapter and rate limits of {host}, which both hops share."
        yield _found(facts, opening, [host], own, ways, fix)
        links = [link for link in links if host not in _hosts(link)]
    for link in links:
        own = [way for way in slow if way.link is link]
        hop = f"between {listing(_hosts(link))}" if own[1:] else f"from {_route(own[0])}"
        yield _found(facts, f"The hop {hop} on {fabric.name} is slow", _hosts(link), own, ways)


def _direction(host: str, slow: Sequence[Way]) -> str:
    """Nothing, if it is slow both ways."""
    sends = [way.ends[0] == host for way in slow]
    if all(sends):
        return " when it sends"
    return "" if any(sends) else " towards it"


def _hosts(link: Link) -> tuple[str, str]:
    return link.hop.source.host, link.hop.target.host


def _slow_nodes(links: Sequence[Link]) -> list[str]:
    """Those between two slow links, except where both neighbours already explain them."""
    peers: dict[str, set[str]] = defaultdict(set)
    for source, target in map(_hosts, links):
        peers[source].add(target)
        peers[target].add(source)
    between = {host for host in peers if len(peers[host]) > 1}
    return [host for host in peers if host in between and not peers[host] <= between]


def _found(
    facts: Facts,
    opening: str,
    hosts: Sequence[str],
    slow: Sequence[Way],
    ways: Sequence[Way],
    fix: str = "",
) -> Finding:
    slow = sorted(slow, key=lambda way: way.mbps)
    worst, standard = slow[0], standard_for(slow[0], ways)
    rated = f"its link is rated at {_speed(worst.nominal_mbps)}" if worst.nominal_mbps else ""
    if standard:
        against = f", where {_route(standard)} carries {_speed(standard.mbps)}"
    else:
        against = f", though {rated}" if rated else ""
    evidence = [*map(_quote, slow), *([_quote(standard)] if standard else [])]
    if standard:
        fix = "\n".join(filter(None, [_negotiated(worst, standard), fix]))
    return finding(
        SLOW_LINK,
        f"{opening}: {_speed(worst.mbps)}{against}",
        "warning",
        "confirmed" if standard and worst.breaks_promise else "likely",
        hosts=hosts,
        ranks=facts.ranks_on(hosts),
        evidence=evidence,
        fix=fix,
    )


def _negotiated(worst: Way, standard: Way) -> str:
    ends = zip(_hosts(worst.link), (worst.link.out, worst.link.back), strict=True)
    low = [
        f"{end.name} of {host} came up at {_speed(end.speed_mbps)}"
        for host, end in ends
        if end and end.speed_mbps and end.speed_mbps * SLOW_RATIO < (standard.nominal_mbps or 0)
    ]
    return f"{listing(low)}: a poor cable, or a slower port or adapter." if low else ""


def _route(way: Way) -> str:
    return " to ".join(way.ends)


def _speed(mbps: float | None) -> str:
    return link_speed(mbps) or "nothing"


def _quote(way: Way) -> Quote:
    rounds = ", ".join(map(_speed, way.repeats_mbps))
    nominal = f"; nominal {_speed(way.nominal_mbps)}" if way.nominal_mbps else ""
    return quote(way.ends[0], f"to {way.ends[1]}", rounds + nominal)
