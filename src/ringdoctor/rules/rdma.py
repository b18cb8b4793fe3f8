"""What JACCL needs of each Mac before any rank starts."""

from collections.abc import Iterator

from ringdoctor.cluster.model import Cluster
from ringdoctor.facts.cables import THUNDERBOLT_5_GBPS
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse import thunderbolt
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import finding, on_host
from ringdoctor.rules.mac import bridge_of
from ringdoctor.text import listing

_FIRST_MACOS = (26, 2)
# An id, what is wrong, and what to do.
Fault = tuple[str, str, str]


def rdma_faults(facts: Facts) -> Iterator[Finding]:
    cluster = facts.cluster
    if not (cluster and cluster.is_jaccl):
        return
    for rank, member in enumerate(cluster.members):
        node = facts.nodes[member.host]
        if node.reached and len(member.rdma) == len(cluster.members):
            # Later faults of one node follow from its first, or are not worth mending before it.
            fault = _unable(node) or next(_port_faults(facts, cluster, rank), None)
            if fault:
                id, summary, fix = fault
                yield finding(id, summary, hosts=[node.host], ranks=[rank], fix=fix)


def _unable(node: NodeFacts) -> Fault | None:
    host, captures, id = node.host, node.captures, "jaccl-no-device"
    if not node.is_mac:
        return id, f"{host} is not a Mac, and JACCL runs on macOS only", ""
    idle = [port.speed_gbps for port in node.receptacles if port.speed_gbps and not port.peer_uuid]
    fastest = max((port.speed_gbps for port in node.receptacles), default=0)
    if idle and fastest < THUNDERBOLT_5_GBPS:
        return id, f"{host} has Thunderbolt 4 ({fastest} Gb/s), which cannot do RDMA", ""
    if 0 < fastest < THUNDERBOLT_5_GBPS:
        return id, f"The links of {host} run at {fastest} Gb/s, too slow for RDMA", ""
    if () < version_tuple(node.os_version) < _FIRST_MACOS:
        return id, f"{host} runs macOS {node.os_version}", "Update it to macOS 26.2 or newer."
    wheel = node.mlx.backend if node.mlx else None
    built_for = version_tuple(wheel.tag.partition("macosx_")[2]) if wheel else ()
    if node.mlx and wheel and () < built_for < _FIRST_MACOS[:1]:
        reinstall = ("-m", "pip", "install", "--force-reinstall", f"mlx=={wheel.version}")
        summary = f"{host} has MLX's wheel for macOS {built_for[0]}, which does not link JACCL"
        return id, summary, on_host(host, node.mlx.python, *reinstall)
    if captures.read(host, "rdma_ctl", thunderbolt.parse_rdma_enabled) is False:
        fix = "Start that Mac in Recovery and run `rdma_ctl enable` there. SSH cannot do it."
        return (
            id,
            f"RDMA is disabled on {host}",
            fix if fastest else f"On Thunderbolt 5 only: {fix}",
        )
    devinfo = captures.get(host, "ibv_devinfo")
    if devinfo and devinfo.status is None and "did not finish" in devinfo.error:
        return "jaccl-protection-domain", f"ibv_devinfo hangs on {host}: its driver is wedged", ""
    return None


def _port_faults(facts: Facts, cluster: Cluster, rank: int) -> Iterator[Fault]:
    member = cluster.members[rank]
    node, host = facts.nodes[member.host], member.host
    devices = facts.captures.read(host, "ibv_devices", thunderbolt.parse_ibv_devices)
    states = facts.captures.read(host, "ibv_devinfo", thunderbolt.parse_ibv_devinfo) or {}
    cables = {cable.interface: cable for cable in facts.cables if cable.host == host}
    for peer in cluster.rdma_peers(rank):
        far = facts.nodes[cluster.members[peer].host]
        for device in member.rdma[peer]:
            port = device.removeprefix("rdma_")
            cable, interface = cables.get(port), node.interfaces.get(port)
            facing = [f"rdma_{name}" for name, c in cables.items() if c.peer == far.host]
            if devices is not None and device not in devices:
                has = listing(devices) or "none"
                yield "jaccl-no-device", f"{host} has no device {device}; it has {has}", ""
            elif far.receptacles and node.hardware_ports and facing and device not in facing:
                summary = f"{host} reaches {far.host} through {listing(facing)}, not {device}"
                yield "cable-mismatch", summary, ""
            elif far.receptacles and node.receptacles and node.hardware_ports and not facing:
                yield "cable-mismatch", f"No cable joins {host} and {far.host}", ""
            elif cable and 0 < cable.speed_gbps < THUNDERBOLT_5_GBPS:
                # A Thunderbolt 4 peer has its own finding.
                if not _unable(far):
                    summary = f"The cable from {host} to {far.host} runs at {cable.speed_gbps} Gb/s"
                    yield "jaccl-no-device", summary, "Use a Thunderbolt 5 cable."
            elif states.get(device, "PORT_ACTIVE") != "PORT_ACTIVE":
                # A port is also down while RDMA is off at its other end.
                if not (far.reached and _unable(far)):
                    yield "jaccl-protection-domain", f"{device} on {host} is {states[device]}", ""
            elif bridge := bridge_of(node, port):
                summary = f"{port} on {host} is a member of Thunderbolt Bridge"
                yield "jaccl-rtr-failed", summary, on_host(host, "sudo", "ifconfig", bridge, "down")
            elif interface and not interface.addresses:
                yield "jaccl-rtr-failed", f"{port} on {host} has no IPv4 address", ""
