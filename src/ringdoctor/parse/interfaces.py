"""Network interfaces: `ifconfig -a -v` and `networksetup` on macOS, `ip` and sysfs on Linux."""

import re
from dataclasses import dataclass, replace
from ipaddress import IPv4Interface

import msgspec

from ringdoctor.errors import ParseError
from ringdoctor.parse.strict import strict

THUNDERBOLT = "thunderbolt"
ETHERNET = "ethernet"
VIRTUAL = "virtual"
LOOPBACK_KIND = "loopback"
VPN = "vpn"
WIFI = "wifi"
UNKNOWN = "unknown"
# From best to worst. A path is as good as its worst interface.
KINDS = (LOOPBACK_KIND, THUNDERBOLT, ETHERNET, VIRTUAL, UNKNOWN, VPN, WIFI)

_MAC_TYPES = {
    "Wi-Fi": WIFI,
    "Ethernet": ETHERNET,
    "USB Ethernet": ETHERNET,
    "IP over Thunderbolt": THUNDERBOLT,
}
_RATE_MBPS = {"K": 0.001, "M": 1, "G": 1000}
# A bridge over a VLAN over a bond.
_STACK_DEPTH = 3
_LINUX_ON_ONE_PORT = ("vlan", "macvlan", "ipvlan")
_LINUX_TUNNELS = ("tun", "wireguard", "ipip", "gre", "ovpn", "ovpn-dco", "ppp")


@dataclass(frozen=True)
class Interface:
    name: str
    kind: str
    # Up, with a carrier.
    live: bool
    mtu: int
    addresses: tuple[IPv4Interface, ...] = ()
    mac: str = ""
    speed_mbps: float | None = None
    # The ports of a bridge or a bond.
    members: tuple[str, ...] = ()
    # A bridge for this machine's containers or virtual machines, which leads to no other node.
    host_only: bool = False


def normal_mac(text: str) -> str:
    """macOS's arp drops the leading zeros that its ifconfig keeps."""
    return ":".join(octet.zfill(2) for octet in text.lower().split(":"))


@strict
def parse_hardware_ports(text: str) -> dict[str, str]:
    """Read `networksetup -listallhardwareports`: each device's port name."""
    ports = re.findall(r"(?m)^Hardware Port: (.+)\nDevice: (\S+)", text)
    if not ports:
        raise ParseError("no 'Hardware Port:' line")
    return {device: port.strip() for port, device in ports}


@strict
def parse_ifconfig(text: str, ports: dict[str, str] | None = None) -> list[Interface]:
    blocks = re.findall(r"(?m)^(\w+): flags=\w+<([^>\n]*)> mtu (\d+)(.*(?:\n[ \t].*)*)", text)
    if not blocks:
        raise ParseError("no interface")
    interfaces = [
        _mac_interface(name, flags.split(","), int(mtu), body, (ports or {}).get(name, ""))
        for name, flags, mtu, body in blocks
    ]
    vlans = {
        name: parent[1]
        for name, _, _, body in blocks
        if (parent := re.search(r"vlan: \d+ parent interface: (\w+)", body))
    }
    return _stacked(interfaces, set(), vlans)


def _mac_interface(name: str, flags: list[str], mtu: int, body: str, port: str) -> Interface:
    def field(label: str) -> str:
        match = re.search(rf"(?m)^[ \t]+{label} (.*)", body)
        return match[1].strip() if match else ""

    bonded = re.findall(r"(?m)^[ \t]+bond interface: (\w+)", body)
    addresses = re.findall(r"(?m)^[ \t]+inet ([\d.]+)(?: --> \S+)? netmask 0x(\w+)", body)
    return Interface(
        name=name,
        kind=_mac_kind(name, flags, field("type:"), field("media:"), port),
        live="UP" in flags and field("status:") != "inactive",
        mtu=mtu,
        addresses=tuple(IPv4Interface((ip, int(mask, 16).bit_count())) for ip, mask in addresses),
        mac=normal_mac(field("ether")) if field("ether") else "",
        speed_mbps=_mac_speed(field("link rate:") or field("downlink rate:"), field("media:")),
        members=(*re.findall(r"(?m)^[ \t]+member: (\w+)", body), *bonded),
    )


def _mac_kind(name: str, flags: list[str], declared: str, media: str, port: str) -> str:
    if "LOOPBACK" in flags:
        return LOOPBACK_KIND
    if "POINTOPOINT" in flags:
        return VPN
    if re.fullmatch(r"Thunderbolt (\d+|Bridge)", port):
        return THUNDERBOLT
    if port in ("Wi-Fi", "AirPort"):
        return WIFI
    if re.match(r"vmenet|vmnet|vboxnet|vnic|feth|tap", name):
        return VIRTUAL
    if declared in _MAC_TYPES:
        return _MAC_TYPES[declared]
    return ETHERNET if re.search(r"(?i)base|Ethernet|LAN", f"{media} {port}") else UNKNOWN


def _mac_speed(rate: str, media: str) -> float | None:
    if match := re.match(r"([\d.]+) ([KMG])bps", rate):
        return float(match[1]) * _RATE_MBPS[match[2]] or None
    if match := re.search(r"(?i)\b(\d+)(G?)base", media):
        return int(match[1]) * (1000.0 if match[2] else 1.0)
    return None


class _LinuxAddress(msgspec.Struct):
    family: str = ""
    local: str = ""
    prefixlen: int = 32


class _LinkInfo(msgspec.Struct):
    info_kind: str = ""


class _LinuxLink(msgspec.Struct):
    ifname: str
    flags: list[str]
    mtu: int
    address: str = ""
    master: str = ""
    link: str | None = None
    linkinfo: _LinkInfo = msgspec.field(default_factory=_LinkInfo)
    addr_info: list[_LinuxAddress] = []


@strict
def parse_ip_addr(text: str, sysfs: dict[str, str] | None = None) -> list[Interface]:
    """Read `ip -j -d address show`, with the files and links of /sys/class/net."""
    links = msgspec.json.decode(text, type=list[_LinuxLink])
    if not links:
        raise ParseError("no interface")
    members: dict[str, list[str]] = {}
    for link in links:
        members.setdefault(link.master, []).append(link.ifname)
    return _stacked(
        [_linux_interface(link, members.pop(link.ifname, []), sysfs or {}) for link in links],
        bridges={link.ifname for link in links if link.linkinfo.info_kind == "bridge"},
        parents={
            link.ifname: link.link
            for link in links
            if link.link and link.linkinfo.info_kind in _LINUX_ON_ONE_PORT
        },
    )


def _linux_interface(link: _LinuxLink, members: list[str], sysfs: dict[str, str]) -> Interface:
    def file(name: str) -> str:
        return sysfs.get(f"/sys/class/net/{link.ifname}/{name}", "").strip()

    if "LOOPBACK" in link.flags:
        kind = LOOPBACK_KIND
    elif file("phy80211") or "DEVTYPE=wlan" in file("uevent"):
        kind = WIFI
    elif "thunderbolt" in file("device/driver").rpartition("/")[2]:
        kind = THUNDERBOLT
    elif link.linkinfo.info_kind in _LINUX_TUNNELS or "POINTOPOINT" in link.flags:
        kind = VPN
    else:
        kind = VIRTUAL if link.linkinfo.info_kind else ETHERNET
    return Interface(
        name=link.ifname,
        kind=kind,
        live="LOWER_UP" in link.flags and "NO-CARRIER" not in link.flags,
        mtu=link.mtu,
        addresses=tuple(
            IPv4Interface((found.local, found.prefixlen))
            for found in link.addr_info
            if found.family == "inet"
        ),
        mac=link.address.lower(),
        speed_mbps=(float(file("speed")) or None) if file("speed").isdigit() else None,
        members=tuple(members),
    )


def _stacked(
    interfaces: list[Interface], bridges: set[str], parents: dict[str, str]
) -> list[Interface]:
    """A bridge, a bond or a VLAN is as good as the ports under it."""

    def judged(interface: Interface, known: dict[str, Interface]) -> Interface:
        if parent := known.get(parents.get(interface.name, "")):
            return replace(interface, kind=parent.kind, speed_mbps=parent.speed_mbps)
        if interface.members or interface.name in bridges:
            return _bridge(interface, [known.get(name) for name in interface.members])
        return interface

    known = {interface.name: interface for interface in interfaces}
    for _ in range(_STACK_DEPTH):
        known = {interface.name: judged(interface, known) for interface in interfaces}
    return list(known.values())


def _bridge(bridge: Interface, ports: list[Interface | None]) -> Interface:
    """With no real port it is host-only. None stands for a port that was not listed."""
    real = [port for port in ports if port and port.kind not in (VIRTUAL, VPN)]
    if not real:
        may_lead_out = bridge.kind == THUNDERBOLT or None in ports
        return bridge if may_lead_out else replace(bridge, kind=VIRTUAL, host_only=True)
    known = [port for port in real if port.kind != UNKNOWN]
    used = [port for port in known if port.live] or known
    return replace(
        bridge,
        kind=max((port.kind for port in used), key=KINDS.index, default=bridge.kind),
        speed_mbps=min((port.speed_mbps for port in used if port.speed_mbps), default=None),
    )
