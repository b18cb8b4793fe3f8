"""The system's ssh, which is what mlx.launch uses."""

import math
import re

from ringdoctor.errors import NodeError, SshFailure
from ringdoctor.transport.base import REMOTE_COMMAND, ProcessShell, Shell, SshOptions

# ssh exits 255 whatever went wrong, so only its words tell. The first match wins.
_COMPLAINTS = (
    (SshFailure.CHANGED_HOST_KEY, r"REMOTE HOST IDENTIFICATION HAS CHANGED|REVOKED HOST KEY"),
    (SshFailure.UNKNOWN_HOST_KEY, r"No \S+ host key is known|Host key verification failed"),
    (SshFailure.LOGIN_REFUSED, r"Permission denied \(|Too many authentication failures"),
    (
        SshFailure.UNKNOWN_NAME,
        r"Could not resolve hostname|open failed: .*(?:not known|name resolution)",
    ),
    (SshFailure.TIMEOUT, r"timed out|Timeout, server"),
    (
        SshFailure.UNREACHABLE,
        r"Connection refused|No route to host|Network is unreachable|Host is down",
    ),
    (
        SshFailure.TURNED_AWAY,
        r"kex_exchange_identification|banner exchange|Connection (?:closed|reset) by",
    ),
)


class OpenSshTransport:
    def __init__(self, options: SshOptions) -> None:
        self._options = options

    def open(self, host: str) -> Shell:
        settings = (
            "BatchMode=yes",
            f"ConnectTimeout={math.ceil(self._options.timeout_s)}",
            "ServerAliveInterval=15",
            "ForwardAgent=no",
            "ForwardX11=no",
            "ClearAllForwardings=yes",
            "RemoteCommand=none",
            # A user's LogLevel=QUIET would hide why a login failed.
            "LogLevel=INFO",
            # An existing master is still used, but none is left behind.
            "ControlMaster=no",
        )
        argv = ["ssh", "-T", *config_arguments(self._options)]
        argv += [f"-o{setting}" for setting in settings]
        try:
            return ProcessShell([*argv, "--", host, REMOTE_COMMAND])
        except OSError as error:
            raise NodeError(SshFailure.NO_SSH, f"cannot run ssh: {error.strerror}") from error


def config_arguments(options: SshOptions) -> list[str]:
    return ["-F", options.config_file] if options.config_file else []


def failure_from(stderr: str) -> NodeError | None:
    for kind, pattern in _COMPLAINTS:
        if line := re.search(f"(?m)^.{{0,200}}?(?:{pattern}).*", stderr):
            return NodeError(kind, line[0].strip("@ \r"))
    return None
