"""What is known of one node, whatever its OS."""

from functools import cached_property

from ringdoctor.cluster.hostfile import is_ipv4
from ringdoctor.cluster.model import is_loopback
from ringdoctor.environment import assignments
from ringdoctor.evidence import Capture
from ringdoctor.facts.captures import Captures
from ringdoctor.parse import interfaces, routes, sockets, system, thunderbolt
from ringdoctor.parse.interfaces import Interface
from ringdoctor.parse.mlx_info import MlxInfo, parse_mlx_info


class NodeFacts:
    def __init__(self, host: str, captures: Captures) -> None:
        self.host = host
        self.captures = captures
        connections = captures.all("connection", host)
        # The newest counts: `watch` reconnects.
        failed = connections and connections[-1].status is None
        self.failure: Capture | None = connections[-1] if failed else None
        self.greeting = captures.read(host, "connection", system.parse_greeting, "reached")
        uname = captures.get(host, "uname")
        self.uname = uname.text.strip() if uname else ""
        self.os = system.parse_os(self.uname)
        self.is_mac = self.os == "macos"

    @property
    def reached(self) -> bool:
        return self.greeting is not None and self.failure is None

    @cached_property
    def os_version(self) -> str:
        if self.is_mac:
            return self.captures.read(self.host, "sw_vers", system.parse_sw_vers) or ""
        return "".join(self.uname.split()[1:2]) if self.os else ""

    @cached_property
    def hardware(self) -> str:
        values = self.captures.read(self.host, "sysctl", system.parse_sysctl) or {}
        names = [values.get("machdep.cpu.brand_string"), values.get("hw.model")]
        return " ".join(filter(None, names)) or "".join(self.uname.split()[2:3])

    @cached_property
    def memory(self) -> system.Memory | None:
        if self.is_mac:
            return self.captures.read(self.host, "sysctl", system.parse_mac_memory)
        return self.captures.read_files(self.host, "meminfo", system.parse_linux_memory)

    @cached_property
    def job_env(self) -> dict[str, str]:
        """What a rank that mlx.launch starts here would see."""
        cluster = self.captures.evidence.cluster
        login = self.greeting.env if self.greeting else {}
        return {**login, **assignments(cluster.envs if cluster else ())}

    @cached_property
    def hardware_ports(self) -> dict[str, str]:
        return self.captures.read(self.host, "networksetup", interfaces.parse_hardware_ports) or {}

    @cached_property
    def interfaces(self) -> dict[str, Interface]:
        """Empty if unknown: every machine has at least its loopback."""
        if self.is_mac:
            found = self.captures.read(
                self.host, "ifconfig", lambda t: interfaces.parse_ifconfig(t, self.hardware_ports)
            )
        else:
            sysfs = self.captures.read_files(self.host, "sysfs-net", dict)
            found = self.captures.read(
                self.host, "ip-addr", lambda text: interfaces.parse_ip_addr(text, sysfs)
            )
        return {interface.name: interface for interface in found or ()}

    @cached_property
    def owners(self) -> dict[str, Interface]:
        """The interface of each address. A live one wins."""
        ordered = sorted(self.interfaces.values(), key=lambda interface: interface.live)
        return {str(a.ip): interface for interface in ordered for a in interface.addresses}

    @cached_property
    def machine(self) -> tuple[str, frozenset[str]]:
        """Equal for two names of one machine."""
        hostname = self.greeting.hostname if self.greeting and self.interfaces else self.host
        return hostname, frozenset(i.mac for i in self.interfaces.values() if i.addresses)

    def resolve(self, name: str) -> str:
        found = self.captures.get(self.host, "resolve", name)
        return found.text if found and is_ipv4(found.text) else name

    def lacks(self, address: str) -> bool:
        """Whether it is known not to have the address."""
        listens = (
            c for c in self.captures.all("listen", self.host) if c.key.startswith(f"{address}:")
        )
        if any(capture.error == "EADDRNOTAVAIL" for capture in listens):
            return True
        return bool(self.interfaces) and address not in self.owners and not is_loopback(address)

    def route(self, address: str) -> Interface | None:
        if self.is_mac:
            name = self.captures.read(self.host, "route", routes.parse_route_get, address)
        else:
            name = self.captures.read(self.host, "ip-route", routes.parse_ip_route, address)
        return self.interfaces.get(name or "")

    @cached_property
    def neighbours(self) -> list[routes.Neighbour]:
        if self.is_mac:
            return self.captures.read(self.host, "arp", routes.parse_arp) or []
        return self.captures.read(self.host, "ip-neigh", routes.parse_ip_neigh) or []

    @cached_property
    def listeners(self) -> list[sockets.Socket]:
        if self.is_mac:
            return self.captures.read(self.host, "lsof-listen", sockets.parse_lsof_sockets) or []
        return self.captures.read(self.host, "ss-listen", sockets.parse_ss) or []

    @cached_property
    def receptacles(self) -> list[thunderbolt.Receptacle]:
        return self.captures.read(self.host, "thunderbolt", thunderbolt.parse_thunderbolt) or []

    @cached_property
    def mlx(self) -> MlxInfo | None:
        """What the last interpreter tried has: the search stops at the first with MLX."""
        attempts = self.captures.all("mlx", self.host)
        try:
            return parse_mlx_info(attempts[-1].text) if attempts else None
        except (ValueError, RecursionError):
            return None

    @cached_property
    def mlx_version(self) -> str:
        """Of the ranks that run here, else of the interpreter that was found."""
        header = self.captures.get(self.host, "mlx-release")
        loaded = ".".join("".join(header.files.values()).split()) if header else ""
        return loaded or (self.mlx.version if self.mlx else "")

    @property
    def has_mlx(self) -> bool:
        return bool(self.mlx and self.mlx.version)

    @property
    def gpu_kind(self) -> str:
        return self.mlx.gpu if self.mlx else ""
