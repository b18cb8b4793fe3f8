"""Which SSH connection started a process. It names the user's machine, so it is no evidence."""

import re
from collections.abc import Sequence

from ringdoctor.remote.node import Node

# As SSH_CONNECTION gives it: the client's address and port, then the server's.
Connection = tuple[str, int, str, int]

_VARIABLE = r"SSH_CONNECTION=([\w.:%-]+) (\d{1,5}) ([\w.:%-]+) (\d{1,5})"
_WHOLE_VARIABLE = r"SSH_CONNECTION=[\w.:%-]+ \d+ [\w.:%-]+ \d+"


def read_logins(node: Node, pids: Sequence[int]) -> dict[int, Connection]:
    """By pid, for those that have one."""
    # ps prints the environment after the arguments, so the last match is the real one.
    return {
        pid: connection(client, int(client_port), server, int(server_port))
        for pid, text in node.read_variable(pids, _WHOLE_VARIABLE).items()
        for client, client_port, server, server_port in re.findall(_VARIABLE, text)
    }


def connection(client: str, client_port: int, server: str, server_port: int) -> Connection:
    return _bare(client), client_port, _bare(server), server_port


def _bare(address: str) -> str:
    """The two ends of a connection name its zone differently, and one may map IPv4 into IPv6."""
    return address.partition("%")[0].removeprefix("::ffff:")
