"""This machine, without SSH."""

import socket
from functools import cache

import netifaces

from ringdoctor.cluster.model import LOOPBACK
from ringdoctor.transport.base import REMOTE_COMMAND, ProcessShell, Shell


class LocalTransport:
    def open(self, host: str) -> Shell:
        return ProcessShell([REMOTE_COMMAND])


def is_this_machine(host: str) -> bool:
    return host.lower() in _own_names()


@cache
def _own_names() -> frozenset[str]:
    name = socket.gethostname().lower().removesuffix(".local")
    addresses = (
        entry["addr"]
        for interface in netifaces.interfaces()
        for entry in netifaces.ifaddresses(interface).get(netifaces.AF_INET, [])
    )
    return frozenset([LOOPBACK, "localhost", name, f"{name}.local", *addresses])
