"""What JACCL needs of each Mac before any rank starts."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from ringdoctor.checks import check, over_rdma
from ringdoctor.checks.cabling import CABLE_MISMATCH
from ringdoctor.checks.rdma_versions import macos_skew
from ringdoctor.evidence import Failure
from ringdoctor.facts.cables import THUNDERBOLT_5_GBPS, Cable
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.releases import planned_cluster
from ringdoctor.findings import finding, install_command, on_host, quote
from ringdoctor.knowledge.jaccl import (
    FIRST_MACOS,
    JACCL_GID_INDEX,
    JACCL_NO_DEVICE,
    JACCL_PROTECTION_DOMAIN,
    JACCL_RTR_FAILED,
    SOURCE_GID_INDEX,
)
from ringdoctor.knowledge.kind import Kind
from ringdoctor.parse.system import version_tuple
from ringdoctor.parse.thunderbolt import PORT_ACTIVE, parse_ibv_devices, parse_rdma_enabled
from ringdoctor.report.model import Confidence, Finding, Severity
from ringdoctor.sources.network import INTERFACES, PATHS_SOUGHT, THUNDERBOLT_PORTS
from ringdoctor.sources.rdma import RDMA_PORTS, RDMA_TABLES
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, When, from_text
from ringdoctor.sources.system import MLX, OS_VERSION, UNAME
from ringdoctor.text import listing

Value = TypeVar("Value")

# Before it, MLX's wheels for macOS 14 and 15 linked JACCL too.
_FIRST_IN_ONE_WHEEL = (0, 32)


def _tool(parse: Callable[[str], Value], *argv: str) -> Source[Value]:
    query = Query(argv[0], from_text(parse), FIXED_FORMAT, argv)
    return Source("rdma", macos=query, when=When.ON_LOGIN)


RDMA_ENABLED = _tool(parse_rdma_enabled, "rdma_ctl", "status")
RDMA_DEVICES = _tool(parse_ibv_devices, "ibv_devices")
RDMA_SOURCES: tuple[Source[object], ...] = (RDMA_ENABLED, RDMA_DEVICES, RDMA_PORTS)


class _Fault(NamedTuple):
    kind: Kind
    summary: str
    # The tool that shows it, and what it shows.
    source: str
    shown: str
    fix: str = ""
    severity: Severity = "error"
    confidence: Confidence = "confirmed"


@check(
    "rdma",
    "probes",
    needs=[*RDMA_SOURCES, THUNDERBOLT_PORTS, INTERFACES, OS_VERSION],
    uses=[MLX, PATHS_SOUGHT, RDMA_TABLES],
    applies=over_rdma,
)
def rdma_faults(facts: Facts) -> Iterator[Finding]:
    members = facts.cluster.members if facts.cluster else ()
    for rank, member in enumerate(members):
        node = facts.nodes[member.host]
        if not (node.reached and node.os and len(member.rdma) == len(members)):
            continue
        # Later faults of one node follow from its first, or are not worth fixing before it.
        if fault := _cannot_do_rdma(node) or _no_jaccl(node) or _gravest(_port_faults(facts, rank)):
            yield finding(
                fault.kind,
                fault.summary,
                fault.severity,
                fault.confidence,
                hosts=[node.host],
                ranks=[rank],
                evidence=[quote(node.host, fault.source, fault.shown)],
                fix=fault.fix,
            )
    yield from macos_skew(facts)


def _gravest(faults: Iterator[_Fault]) -> _Fault | None:
    return min(faults, key=lambda fault: fault.severity != "error", default=None)


def _cannot_do_rdma(node: NodeFacts) -> _Fault | None:
    return _wrong_hardware(node) or _wrong_macos(node) or _wrong_state(node)


def _wrong_hardware(node: NodeFacts) -> _Fault | None:
    if not node.platform.has_thunderbolt_rdma:
        summary = f"{node.host} is not a Mac, and JACCL runs on macOS only"
        return _Fault(JACCL_NO_DEVICE, summary, "uname", " ".join(node.read(UNAME) or ()))
    fastest = max((port.speed_gbps for port in node.receptacles), default=0)
    if not 0 < fastest < THUNDERBOLT_5_GBPS:
        return None
    # Only a port with no cable shows the Mac's own limit.
    if any(port.speed_gbps and not port.peer_uuid for port in node.receptacles):
        summary = f"{node.host} has Thunderbolt 4 ({fastest} Gb/s), which cannot do RDMA"
    else:
        summary = f"The links of {node.host} run at {fastest} Gb/s, too slow for RDMA"
    return _Fault(JACCL_NO_DEVICE, summary, "system_profiler", f"no port is over {fastest} Gb/s")


def _wrong_macos(node: NodeFacts) -> _Fault | None:
    if () < version_tuple(node.os_version) < FIRST_MACOS:
        summary = f"{node.host} runs macOS {node.os_version}"
        fix = "Update it to macOS 26.2 or newer."
        return _Fault(JACCL_NO_DEVICE, summary, "sw_vers", node.os_version, fix)
    return None


def _no_jaccl(node: NodeFacts) -> _Fault | None:
    """MLX's own word decides. A bundle that lacks it is judged by the wheel."""
    if node.mlx is None or node.mlx.jaccl:
        return None
    wheel = node.mlx.backend
    built_for = version_tuple(wheel.tag.partition("macosx_")[2]) if wheel else ()
    is_for_older_macos = () < built_for < FIRST_MACOS[:1]
    if wheel and is_for_older_macos and version_tuple(wheel.version) >= _FIRST_IN_ONE_WHEEL:
        summary = f"{node.host} has MLX's wheel for macOS {built_for[0]}, which does not link JACCL"
        fix = install_command(node.host, node.mlx, "--force-reinstall", f"mlx=={wheel.version}")
        return _Fault(JACCL_NO_DEVICE, summary, wheel.name, wheel.tag, fix)
    if node.mlx.jaccl is False:
        summary = f"MLX {node.mlx.version} on {node.host} says that it has no JACCL"
        fix = "Install a current release of MLX there, or build it against the macOS 26.2 SDK."
        shown = 'mx.distributed.is_available("jaccl") is False'
        return _Fault(JACCL_NO_DEVICE, summary, node.mlx.python, shown, fix)
    return None


def _wrong_state(node: NodeFacts) -> _Fault | None:
    if node.read(RDMA_ENABLED) is False:
        fix = "Start that Mac in Recovery and run `rdma_ctl enable` there. SSH cannot do it."
        if not any(port.speed_gbps for port in node.receptacles):
            fix = f"On Thunderbolt 5 only: {fix}"
        return _Fault(
            JACCL_NO_DEVICE, f"RDMA is disabled on {node.host}", "rdma_ctl", "disabled", fix
        )
    devinfo = node.captures.get(RDMA_PORTS)
    if devinfo and devinfo.failure in (Failure.TIMED_OUT, Failure.UNKILLABLE):
        summary = f"ibv_devinfo hangs on {node.host}: its driver is stuck"
        return _Fault(JACCL_PROTECTION_DOMAIN, summary, "ibv_devinfo", devinfo.error)
    return None


def _port_faults(facts: Facts, rank: int) -> Iterator[_Fault]:
    cluster = planned_cluster(facts)
    assert cluster
    members = cluster.members
    node = facts.nodes[members[rank].host]
    cables = {f"rdma_{cable.interface}": cable for cable in facts.cables if cable.host == node.host}
    for peer in cluster.rdma_peers(rank):
        far = facts.nodes[members[peer].host]
        for device in members[rank].rdma[peer]:
            if fault := _missing_device(node, device) or _miscabled(node, far, device, cables):
                yield fault
            elif fault := _dead_link(node, far, device, cables.get(device)):
                # A link is also slow or down when its other end cannot do RDMA.
                if not (far.reached and _cannot_do_rdma(far)):
                    yield fault
            elif fault := _no_address(node, device) or _wrong_gid(node, device):
                yield fault


def _missing_device(node: NodeFacts, device: str) -> _Fault | None:
    devices = node.read(RDMA_DEVICES)
    if devices is None or device in devices:
        return None
    has = listing(devices) or "none"
    return _Fault(
        JACCL_NO_DEVICE, f"{node.host} has no device {device}; it has {has}", "ibv_devices", has
    )


def _miscabled(
    node: NodeFacts, far: NodeFacts, device: str, cables: dict[str, Cable]
) -> _Fault | None:
    facing = [name for name, cable in cables.items() if cable.peer == far.host]
    known = far.reached and far.receptacles and node.receptacles and node.hardware_ports
    if device in facing or not known:
        return None
    shown = (
        listing(f"{c.interface} leads to {c.peer}" for c in cables.values()) or "no peer is cabled"
    )
    if facing:
        summary = f"{node.host} reaches {far.host} through {listing(facing)}, not {device}"
    else:
        summary = f"No cable joins {listing(sorted([node.host, far.host]))}"
    return _Fault(CABLE_MISMATCH, summary, "system_profiler", shown)


def _dead_link(node: NodeFacts, far: NodeFacts, device: str, cable: Cable | None) -> _Fault | None:
    if cable and 0 < cable.speed_gbps < THUNDERBOLT_5_GBPS:
        summary = f"The cable from {node.host} to {far.host} runs at {cable.speed_gbps} Gb/s"
        shown = f"{cable.interface}: {cable.speed_gbps} Gb/s"
        return _Fault(
            JACCL_NO_DEVICE, summary, "system_profiler", shown, "Use a Thunderbolt 5 cable."
        )
    state = (node.read(RDMA_PORTS) or {}).get(device, PORT_ACTIVE)
    if state == PORT_ACTIVE:
        return None
    summary = f"{device} on {node.host} is {state}"
    return _Fault(JACCL_PROTECTION_DOMAIN, summary, "ibv_devinfo", f"{device}: {state}")


def _no_address(node: NodeFacts, device: str) -> _Fault | None:
    port = device.removeprefix("rdma_")
    if bridge := node.bridge_of(port):
        summary = f"{port} on {node.host} is a member of Thunderbolt Bridge"
        fix = on_host(node.host, "sudo", "ifconfig", bridge, "down")
        return _Fault(JACCL_RTR_FAILED, summary, "ifconfig", f"{bridge} has member {port}", fix)
    if port in node.interfaces and not node.interfaces[port].addresses:
        summary = f"{port} on {node.host} has no IPv4 address"
        return _Fault(JACCL_RTR_FAILED, summary, "ifconfig", f"{port} has no inet line")
    return None


def _wrong_gid(node: NodeFacts, device: str) -> _Fault | None:
    tables = (node.read(RDMA_TABLES) or {}).get(device)
    if not (tables and tables.gids) or SOURCE_GID_INDEX in tables.ipv4_indexes:
        return None
    ipv4, shown = tables.ipv4_indexes, f"{device}: {tables.gid_listing}"
    if not ipv4:
        summary = f"{device} on {node.host} has no IPv4 address in its GID table"
        return _Fault(JACCL_RTR_FAILED, summary, "ibv_devinfo", shown)
    summary = (
        f"{device} on {node.host} has its IPv4 address at GID {ipv4[0]}, not {SOURCE_GID_INDEX}"
    )
    fault = _Fault(JACCL_GID_INDEX, summary, "ibv_devinfo", shown, confidence="likely")
    # The failure is reported only of an entry that is empty.
    taken = SOURCE_GID_INDEX in tables.gids
    return fault._replace(severity="warning", confidence="possible") if taken else fault
