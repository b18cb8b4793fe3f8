"""An mlx.launch hostfile over the fastest fabric that passed."""

import json
from typing import Any

from ringdoctor.backends.fabric import Fabric
from ringdoctor.cluster.hostfile import is_runtime_shape
from ringdoctor.facts.facts import Facts
from ringdoctor.parse.interfaces import KINDS

# A fabric must beat the user's own by more than noise to replace it.
_INCUMBENT_BONUS = 1.25


def best_fabric(facts: Facts) -> Fabric | None:
    """With no probes at all, the best kind of link that connects."""
    if not facts.probes:
        connected = [fabric for fabric in facts.fabrics if facts.connects(fabric)]
        return min(connected, key=lambda fabric: _kind(facts, fabric), default=None)
    failed = {probe.run.fabric for probe in facts.probes if not probe.passed}
    speeds = {
        probe.run.fabric: max(size.busbw_gbps for size in probe.sizes)
        for probe in facts.probes
        if probe.run.fabric not in failed and probe.sizes
    }
    return max(
        (fabric for fabric in facts.fabrics if fabric.name in speeds),
        key=lambda fabric: speeds[fabric.name] * (_INCUMBENT_BONUS if fabric.in_use else 1),
        default=None,
    )


def _kind(facts: Facts, fabric: Fabric) -> tuple[bool, int, bool]:
    worst = max(KINDS.index(link.kind) for link in facts.links(fabric))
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
