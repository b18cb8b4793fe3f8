"""Ports of the job on which another process listens."""

import re
from collections.abc import Iterator

from ringdoctor.checks import PATHS, check
from ringdoctor.cluster.model import WILDCARD, Endpoint
from ringdoctor.facts import links
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import grouped
from ringdoctor.parse.sockets import Socket
from ringdoctor.report.model import Finding
from ringdoctor.sources.network import DIAL, LISTEN_ERROR, LISTENERS
from ringdoctor.text import listing

PORT_IN_USE = Kind(
    "port-in-use",
    "A port of the job is taken",
    "Another process listens where a rank would. MLX binds with SO_REUSEPORT, so it may share "
    "the port without an error and lose its neighbour to that process.",
    "End that process, or pass mlx.launch another --starting-port, below 49152.",
    Proof.FAULT,
    Stage.NETWORK_SETTINGS,
)

_MAY_BE_A_RANK = re.compile(r"(?i)python|exo")
# Control Center, as lsof cuts its name. Its AirPlay Receiver listens on ports 5000 and 7000.
_AIRPLAY = "ControlCe"


@check("ports", "probes", needs=PATHS, uses=[DIAL, LISTENERS])
def taken_ports(facts: Facts) -> Iterator[Finding]:
    taken = {
        (link.hop.target, link.endpoint): link.hop.target.host
        for fabric in facts.needed_fabrics
        for link in facts.links(fabric)
        if link.state == links.TAKEN
    }
    for host, places in grouped(taken).items():
        endpoint = places[0][1]
        holders = _holders(facts.nodes[host], endpoint)
        named = [socket for socket in holders if socket.pid]
        if named:
            who = listing(f"{socket.process} (pid {socket.pid})" for socket in named)
            fix = on_host(host, "ps", "-p", str(named[0].pid), "-o", "user,etime,command")
        else:
            who = "a process that this login cannot see"
            fix = on_host(host, "sudo", "lsof", "-nP", f"-iTCP:{endpoint.port}")
        yield finding(
            PORT_IN_USE,
            f"{endpoint} on {host} is held by {who}",
            hosts=[host],
            ranks=(stop.rank for stop, _ in places),
            evidence=[quote(host, "listeners", f"{s.local} LISTEN {s.process}") for s in holders]
            or [quote(host, "listen", f"{endpoint} could not be bound")],
            fix=fix,
        )


@check("ports", "probes", needs=PATHS, uses=[DIAL, LISTENERS])
def shared_ports(facts: Facts) -> Iterator[Finding]:
    stops = {
        link.hop.target: None
        for fabric in facts.needed_fabrics
        for link in facts.links(fabric)
        if link.state != links.TAKEN
    }
    for stop, endpoint in ((one, end) for one in stops for end in one.endpoints):
        if holders := sharers(facts.nodes[stop.host], endpoint):
            name, pid = holders[0].process, holders[0].pid
            yield finding(
                PORT_IN_USE,
                f"{name} (pid {pid}) listens on port {endpoint.port} of {stop.host}. The rank can "
                "bind it too, but a neighbour that connects before then reaches that program",
                "warning",
                "likely",
                hosts=[stop.host],
                ranks=[stop.rank],
                evidence=(
                    quote(stop.host, "listeners", f"{s.local} LISTEN {name}") for s in holders
                ),
                fix="That is AirPlay Receiver, in System Settings > General > AirDrop & Handoff."
                if name.startswith(_AIRPLAY)
                else "",
            )


def sharers(node: NodeFacts, endpoint: Endpoint) -> list[Socket]:
    """Those that hold the port, if MLX could bind it all the same (xnu's in_pcb.c).

    That takes the same user, and lsof shows no other's.
    """
    refused = node.read(LISTEN_ERROR, str(endpoint)) == "EADDRINUSE"
    holders = _holders(node, endpoint) if refused and node.platform.binds_beside_wildcard else []
    harmless = all(
        socket.local.address == WILDCARD and not _MAY_BE_A_RANK.match(socket.process)
        for socket in holders
    )
    return holders if harmless else []


def _holders(node: NodeFacts, endpoint: Endpoint) -> list[Socket]:
    return [
        socket
        for socket in node.read(LISTENERS) or ()
        if socket.local.port == endpoint.port
        and socket.local.address in (endpoint.address, WILDCARD)
    ]
