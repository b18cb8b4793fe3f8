"""Settings and cabling that only Macs have, and memory on any node."""

from collections import defaultdict
from collections.abc import Iterator

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.links import OK
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse import system
from ringdoctor.parse.interfaces import THUNDERBOLT
from ringdoctor.report.model import Confidence, Finding, Severity
from ringdoctor.rules.common import finding, on_host, quote, ranks_on
from ringdoctor.text import byte_size, listing

_BLOCK_ALL = 2
# The driver's panics were reported with nearly all memory wired.
_WIRED_SHARE = 0.95


def firewalls(facts: Facts) -> Iterator[Finding]:
    if len({node.machine for node in facts.reached}) < 2:
        return
    dialled = [link for fabric in facts.needed_fabrics for link in facts.links(fabric)]
    for node in facts.reached:
        state = facts.captures.read(node.host, "firewall", system.parse_firewall_state)
        entry = facts.captures.get(node.host, "firewall-app")
        blocked = facts.captures.read(node.host, "firewall-app", system.parse_app_blocked)
        if not state or (state != _BLOCK_ALL and blocked is False):
            continue
        tool = facts.captures.all("firewall", node.host)[-1].command.partition(" ")[0]
        python = node.mlx.binary or node.mlx.python if node.mlx else "python3"
        incoming = [link.state for link in dialled if link.hop.target.host == node.host]
        severity: Severity = "warning"
        confidence: Confidence = "likely"
        if state == _BLOCK_ALL:
            what, steps = "blocks all incoming connections", [["--setblockall", "off"]]
        elif blocked:
            what, steps = f"blocks {python}", [["--unblockapp", python]]
        else:
            what, steps = f"has no rule for {python}", [["--add", python], ["--unblockapp", python]]
            confidence = "possible"
            # Signed programs are let in without a rule.
            severity = "info" if incoming and set(incoming) == {OK} else "warning"
        yield finding(
            "firewall-blocks",
            f"The firewall on {node.host} {what}",
            severity,
            confidence,
            hosts=[node.host],
            ranks=ranks_on(facts, [node.host]),
            evidence=[
                quote(node.host, "socketfilterfw", entry.text if entry else f"State {state}")
            ],
            fix="\n".join(on_host(node.host, "sudo", tool, *step) for step in steps),
        )


def sleepers(facts: Facts) -> Iterator[Finding]:
    minutes = {
        node.host: found
        for node in facts.reached
        if (found := facts.captures.read(node.host, "pmset", system.parse_sleep_minutes))
    }
    if minutes and len(facts.nodes) > 1:
        yield finding(
            "sleep-enabled",
            f"Idle sleep is on for {listing(minutes)}",
            "info",
            hosts=minutes,
            evidence=(quote(host, "pmset", f"sleep after {n} min") for host, n in minutes.items()),
            fix=on_host(next(iter(minutes)), "sudo", "pmset", "-a", "sleep", "0"),
        )


def short_memory(facts: Facts) -> Iterator[Finding]:
    for node in facts.reached:
        if (memory := node.memory) is None:
            continue
        wired = facts.captures.read(node.host, "vm_stat", system.parse_wired_bytes)
        figures = f"{byte_size(memory.total_bytes)}, {byte_size(memory.swap_used_bytes)} swapped"
        figures += f", {byte_size(wired)} wired" if wired else ""
        if memory.under_pressure:
            summary, fix = f"{node.host} is under memory pressure", ""
        elif memory.wired_limit_bytes > _WIRED_SHARE * memory.total_bytes:
            limit = byte_size(memory.wired_limit_bytes)
            summary = f"{node.host} lets the GPU wire {limit}, which leaves macOS too little"
            safe_mb = int(0.9 * memory.total_bytes) >> 20
            fix = on_host(node.host, "sudo", "sysctl", f"iogpu.wired_limit_mb={safe_mb}")
        elif memory.swap_used_bytes > memory.total_bytes / 4:
            summary, fix = f"{node.host} has swapped out over a quarter of its memory", ""
        else:
            continue
        evidence = [quote(node.host, "memory", figures)]
        yield finding(
            "memory-pressure", summary, "warning", hosts=[node.host], evidence=evidence, fix=fix
        )


def bridge_of(node: NodeFacts, port: str) -> str:
    """The live bridge that the port belongs to, if any."""
    return next((i.name for i in node.interfaces.values() if i.live and port in i.members), "")


def bridge_loops(facts: Facts) -> Iterator[Finding]:
    bridged = [
        cable
        for cable in facts.cables
        if bridge_of(facts.nodes[cable.host], cable.interface)
        and bridge_of(facts.nodes[cable.peer], cable.peer_interface)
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
        bridge = bridge_of(facts.nodes[first.host], first.interface)
        yield finding(
            "bridge-loop",
            f"{listing(peers)} are cabled in a cycle, with every port of it in Thunderbolt Bridge",
            "warning",
            "likely",
            hosts=peers,
            ranks=ranks_on(facts, peers),
            evidence=(
                quote(c.host, c.interface, f"bridged, and cabled to {c.peer}") for c in looped
            ),
            fix=on_host(first.host, "sudo", "ifconfig", bridge, "down"),
        )


def cable_order(facts: Facts) -> Iterator[Finding]:
    """Only for a ring that is meant to run over Thunderbolt, on Macs whose cables are known."""
    joined = {(cable.host, cable.peer) for cable in facts.cables}
    for fabric in facts.needed_fabrics if joined else ():
        uncabled = [
            link
            for link in facts.links(fabric)
            if fabric.backend == "ring"
            and (source := facts.nodes[link.hop.source.host]).receptacles
            and (target := facts.nodes[link.hop.target.host]).receptacles
            and source is not target
            and (owner := target.owners.get(link.hop.target.address))
            and owner.kind == THUNDERBOLT
            and (source.host, target.host) not in joined
        ]
        if uncabled:
            stops = [stop for link in uncabled for stop in (link.hop.source, link.hop.target)]
            pairs = listing(
                f"{link.hop.source.host} to {link.hop.target.host}" for link in uncabled
            )
            relayed = all(link.state == OK for link in uncabled)
            yield finding(
                "cable-mismatch",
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
