"""What each node is: its interfaces, listeners, memory and Mac settings. Read-only."""

from ringdoctor.cluster.hostfile import is_ipv4
from ringdoctor.cluster.model import Cluster
from ringdoctor.collect.node import Asked, Node

FIREWALL = "/usr/libexec/ApplicationFirewall/socketfilterfw"
# system_profiler is slow on a busy Mac.
_PROFILER_TIMEOUT_S = 20.0


def ask_hardware(node: Node) -> list[Asked]:
    if node.is_mac:
        names = ["hw.model", "hw.memsize", "machdep.cpu.brand_string", "vm.swapusage"]
        names += ["kern.memorystatus_vm_pressure_level", "iogpu.wired_limit_mb"]
        return [
            node.run("sw_vers", ["sw_vers"]),
            node.run("sysctl", ["sysctl", *names]),
            node.run("vm_stat", ["vm_stat"]),
        ]
    files = ["/proc/meminfo", "/proc/pressure/memory"]
    return [node.read("meminfo", files=files, keep=r"(?m)^(?:Mem|Swap[TF]|some).*")]


def ask_interfaces(node: Node) -> list[Asked]:
    if node.is_mac:
        return [
            node.run("ifconfig", ["ifconfig", "-a", "-v"]),
            node.run("networksetup", ["networksetup", "-listallhardwareports"]),
        ]
    return [
        node.run("ip-addr", ["ip", "-j", "-d", "address", "show"]),
        node.read(
            "sysfs-net",
            files=["/sys/class/net/*/speed", "/sys/class/net/*/uevent"],
            links=["/sys/class/net/*/device/driver", "/sys/class/net/*/phy80211"],
        ),
    ]


def ask_names(node: Node, cluster: Cluster) -> list[Asked]:
    """MLX accepts names for addresses, and each rank resolves its own."""
    names = {name for m in cluster.members if m.host == node.host for name in m.addresses}
    return [node.ask("resolve", "resolve", n, name=n) for n in sorted(names) if not is_ipv4(n)]


def ask_listeners(node: Node) -> Asked:
    if node.is_mac:
        return node.run("lsof-listen", ["lsof", "-nP", "-iTCP", "-sTCP:LISTEN", "-FpcfnT"])
    return node.run("ss-listen", ["ss", "-ltnp"])


def ask_route(node: Node, address: str) -> Asked:
    if node.is_mac:
        return node.run("route", ["route", "-n", "get", address], address)
    return node.run("ip-route", ["ip", "-j", "route", "get", address], address)


def ask_neighbours(node: Node) -> Asked:
    if node.is_mac:
        return node.run("arp", ["arp", "-an"])
    return node.run("ip-neigh", ["ip", "-j", "-4", "neigh", "show"])


def ask_mac_settings(node: Node) -> list[Asked]:
    return [
        node.run("pmset", ["pmset", "-g"]),
        node.run("firewall", [FIREWALL, "--getglobalstate"]),
    ]


def ask_cables(node: Node) -> Asked:
    argv = ["system_profiler", "SPThunderboltDataType", "-json"]
    return node.run("thunderbolt", argv, timeout_s=_PROFILER_TIMEOUT_S)


def ask_rdma(node: Node) -> list[Asked]:
    return [
        node.run("rdma_ctl", ["rdma_ctl", "status"]),
        node.run("ibv_devices", ["ibv_devices"]),
        node.run("ibv_devinfo", ["ibv_devinfo"]),
    ]
