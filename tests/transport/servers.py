"""SSH servers with settings of their own on lab nodes, and a client configuration for them."""

import itertools
import subprocess
from dataclasses import dataclass
from pathlib import Path

from ringdoctor.evidence import Capture, Evidence
from ringdoctor.remote.fleet import Access, Fleet
from ringdoctor.remote.node import Node
from ringdoctor.sources.source import Query, Source, from_text
from ringdoctor.transport.base import SshOptions
from tests.lab.cluster import Lab, wait_until
from tests.lab.installed import system_tool


@dataclass(frozen=True)
class Server:
    port: int
    log: Path

    def count(self, words: str) -> int:
        return self.log.read_text().count(words)


class Client:
    """One transport's way to the lab. The calling thread must be on the hub's network."""

    def __init__(self, lab: Lab, transport: str) -> None:
        self.lab = lab
        self.transport = transport
        self.config = lab.new_path("ssh_config")
        self.known_hosts = lab.new_path("known_hosts")
        self._hosts: dict[str, dict[str, object]] = {}
        self._ports = itertools.count(2200)
        self.known_hosts.touch()
        for node, host in enumerate(lab.hosts):
            self.add(host, node)

    def add(self, name: str, node: int, port: int = 22, **settings: object) -> None:
        """`settings` are those of ssh_config, and replace the ones that would work."""
        self._hosts[name] = {
            "HostName": self.lab.management_address(node),
            "Port": port,
            "User": self.lab.user,
            "IdentityFile": self.lab.image.keys / "user",
            "IdentitiesOnly": "yes",
            "UserKnownHostsFile": self.known_hosts,
            "GlobalKnownHostsFile": "/dev/null",
            **settings,
        }
        self.config.write_text(
            "".join(
                f"Host {host}\n" + "".join(f"  {key} {value}\n" for key, value in values.items())
                for host, values in self._hosts.items()
            )
        )
        with self.known_hosts.open("a") as file:
            host_key = (self.lab.image.keys / "host.pub").read_text()
            file.write(f"{self.known_name(name)} {host_key}")

    def known_name(self, name: str) -> str:
        address, port = self._hosts[name]["HostName"], self._hosts[name]["Port"]
        return f"{address}" if port == 22 else f"[{address}]:{port}"

    def serve(self, node: int, **settings: object) -> Server:
        """A second sshd. `settings` are those of sshd_config."""
        server = Server(next(self._ports), self.lab.new_path("sshd", ".log"))
        argv = [system_tool("sshd"), "-D", "-E", server.log, "-p", server.port]
        argv += ["-f", self.lab.dir / "sshd_config", *(f"-o{k}={v}" for k, v in settings.items())]
        self.lab.spawn(node, argv, user="root", stdout=subprocess.DEVNULL)
        wait_until(lambda: server.port in self.lab.machines[node].listening_ports())
        return server

    def fleet(
        self, *hosts: str, timeout_s: float = 10, password: str | None = None, **access
    ) -> Fleet:
        options = SshOptions(str(self.config), timeout_s, password)
        return Fleet(hosts, Access(options, self.transport == "paramiko", **access), Evidence(""))


ANY_OUTPUT = Source("test", any_os=Query("test", from_text(str)))


def run(node: Node, *argv: str, **options) -> Capture:
    return node.record(node.run(ANY_OUTPUT, argv, **options))[0]


def outcomes(fleet: Fleet) -> dict[str, str]:
    """For each host, `reached` or the kind of its failure."""
    return {c.host: c.key for c in fleet.evidence.captures if c.source == "connection"}


def connect(fleet: Fleet) -> dict[str, str]:
    with fleet:
        fleet.connect()
    return outcomes(fleet)
