"""This machine, without SSH."""

import socket
from functools import cache

import netifaces

from ringdoctor.cluster.hostfile import is_ipv4
from ringdoctor.cluster.model import LOOPBACK
from ringdoctor.transport.base import REMOTE_COMMAND, ProcessShell, Shell


class LocalTransport:
    def open(self, host: str) -> Shell:
        return ProcessShell([REMOTE_COMMAND])


def is_this_machine(host: str) -> bool:
    name = socket.gethostname().lower().removesuffix(".local")
    named = host.lower() in (LOOPBACK, "localhost", name, f"{name}.local")
    return named or (is_ipv4(host) and host in _own_addresses())


@cache
def _own_addresses() -> frozenset[str]:
    return frozenset(
        entry["addr"]
        for interface in netifaces.interfaces()
        for entry in netifaces.ifaddresses(interface).get(netifaces.AF_INET, [])
    )
