"""An mlx.launch hostfile over the fastest fabric that passed."""

import json
from typing import Any

from ringdoctor.backends.fabric import Fabric
from ringdoctor.checks.speed import repeated_slowdown
from ringdoctor.cluster.hostfile import is_runtime_shape
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.speeds import Way, nominal_mbps, slowest, ways_of
from ringdoctor.parse.interfaces import KINDS, WIFI

# A fabric must beat the user's own by this much, in every round, to replace it.
_INCUMBENT_BONUS = 1.25


def best_fabric(facts: Facts) -> Fabric | None:
    best = None
    for fabric in _candidates(facts):
        if best is None or _is_faster(facts, fabric, best):
            best = fabric
    return best


def contested_ways(facts: Facts) -> list[tuple[Fabric, Way]]:
    """The slowest way of the fabric that would stay, and of each that looks faster."""
    bottlenecks = [(f, way) for f in _candidates(facts) if (way := slowest(ways_of(facts, f)))]
    if not bottlenecks:
        return []
    (incumbent, to_beat), *others = bottlenecks
    rivals = [(fabric, way) for fabric, way in others if _leads(way.mbps, way, to_beat)]
    return [(incumbent, to_beat), *rivals] if rivals and not to_beat.is_processor_bound else []


def _candidates(facts: Facts) -> list[Fabric]:
    """Those that passed, or with no probes connect. The first stays unless another is faster."""
    if not facts.probes:
        connected = [fabric for fabric in facts.fabrics if facts.connects(fabric)]
        return sorted(connected, key=lambda fabric: _link_order(facts, fabric))
    failed = {probe.run.fabric for probe in facts.probes if not probe.passed}
    passed = {probe.run.fabric for probe in facts.probes if probe.sizes} - failed

    def preference(fabric: Fabric) -> tuple[object, ...]:
        links = facts.links(fabric)
        wireless = fabric.backend.has_socket_ring and any(link.kind == WIFI for link in links)
        nominal = min((nominal_mbps(facts, link) or 0 for link in links), default=0)
        return wireless, not fabric.in_use, _link_order(facts, fabric), -nominal

    return sorted((fabric for fabric in facts.fabrics if fabric.name in passed), key=preference)


def _is_faster(facts: Facts, rival: Fabric, incumbent: Fabric) -> bool:
    fast, slow = slowest(ways_of(facts, rival)), slowest(ways_of(facts, incumbent))
    worst_mbps = min(fast.repeats_mbps, default=fast.mbps) if fast else 0.0
    if fast and slow and slow.is_link_bound and _leads(worst_mbps, fast, slow):
        return True
    # A long round trip shows only in all_sum.
    return repeated_slowdown(facts, incumbent, rival) is not None


def _leads(mbps: float, fast: Way, slow: Way) -> bool:
    """More than a link's nominal rate is no merit of the link."""
    return min(mbps, fast.nominal_mbps or mbps) > slow.mbps * _INCUMBENT_BONUS


def _link_order(facts: Facts, fabric: Fabric) -> tuple[bool, int, bool]:
    """RDMA before TCP, then the better kind of link, then the fabric in use."""
    worst = max((KINDS.index(link.kind) for link in facts.links(fabric)), default=0)
    return fabric.backend.has_socket_ring, worst, not fabric.in_use


def hostfile_over(fabric: Fabric, original: Any) -> bytes:
    """`original` is the user's document, or None. What we do not decide is kept as it is."""
    if original is None or is_runtime_shape(original):
        original = [{"ssh": stop.host} for stop in sorted(fabric.stops, key=lambda s: s.rank)]
    entries = original["hosts"] if isinstance(original, dict) else original
    order = [stop.rank for stop in fabric.stops]
    hosts = []
    for stop in fabric.stops:
        entry = dict(entries[stop.rank])
        if stop.address:
            entry["ips"] = [stop.address]
        if len(entry.get("rdma") or ()) == len(order):
            entry["rdma"] = [entry["rdma"][rank] for rank in order]
        hosts.append(entry)
    document: Any = hosts
    if isinstance(original, dict) or any("rdma" in entry for entry in hosts):
        kept = original if isinstance(original, dict) else {}
        # mlx.launch up to 0.32.0 wants all three keys.
        document = {"envs": [], **kept, "backend": fabric.backend.name, "hosts": hosts}
    return json.dumps(document, indent=2).encode() + b"\n"
