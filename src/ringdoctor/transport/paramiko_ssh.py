"""SSH without the ssh program: for one password on all nodes, or a controller that lacks it."""

import contextlib
import errno
import io
import logging
import socket
import subprocess
from collections.abc import Callable
from functools import cache
from typing import IO, Any

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from ringdoctor.errors import NodeError, SshFailure
from ringdoctor.transport.base import REMOTE_COMMAND, Shell, SshOptions
from ringdoctor.transport.openssh import LOCKED_BANNER, of_jump_host
from ringdoctor.transport.ssh_config import HostSettings, jump_settings, settings_for

_MAX_JUMPS = 8
_FAILURES = (paramiko.SSHException, OSError, EOFError)

# Without a handler, paramiko prints a traceback for every failed handshake.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class ParamikoTransport:
    def __init__(self, options: SshOptions) -> None:
        self._options = options

    def open(self, host: str) -> Shell:
        with contextlib.ExitStack() as resources:
            try:
                connection = self._log_in(settings_for(host, self._options), resources)
                channel = connection.open_session(timeout=self._options.timeout_s)
                channel.exec_command(REMOTE_COMMAND)
            except _FAILURES as error:
                raise _node_error(error) from error
            return _ChannelShell(channel, resources.pop_all())

    def _log_in(
        self,
        settings: HostSettings,
        resources: contextlib.ExitStack,
        jumps: tuple[str, ...] = (),
        depth: int = 0,
    ) -> paramiko.Transport:
        if depth > _MAX_JUMPS:
            raise NodeError(SshFailure.OTHER, "ProxyJump leads in a circle")
        timeout_s = self._options.timeout_s
        stream: Any
        if jumps := jumps or settings.jumps:
            jump = jump_settings(jumps[-1], self._options)
            try:
                bastion = self._log_in(jump, resources, jumps[:-1], depth + 1)
            except (NodeError, *_FAILURES) as error:
                raise of_jump_host(_node_error(error)) from error
            stream = bastion.open_channel(
                "direct-tcpip", (settings.hostname, settings.port), ("", 0), timeout=timeout_s
            )
        elif settings.proxy_command:
            stream = _start_proxy(settings.proxy_command, resources)
        else:
            stream = socket.create_connection((settings.hostname, settings.port), timeout_s)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        resources.callback(stream.close)
        client = resources.enter_context(paramiko.SSHClient())
        client.get_host_keys()._entries = list(_known_hosts(settings.known_hosts))  # type: ignore[attr-defined]
        client.set_missing_host_key_policy(_UnknownKeyPolicy(settings.accepts_new_keys))
        client.connect(
            settings.key_alias or settings.hostname,
            22 if settings.key_alias else settings.port,
            settings.user,
            password=self._options.password,
            key_filename=list(settings.identities),
            allow_agent=not (settings.identities_only and settings.identities),
            look_for_keys=False,
            sock=stream,
            timeout=timeout_s + 1,
            banner_timeout=timeout_s,
            auth_timeout=timeout_s,
            transport_factory=_Connection,  # type: ignore[arg-type]
        )
        connection = client.get_transport()
        assert connection is not None
        return connection


class _Connection(paramiko.Transport):
    def auth_publickey(self, *arguments: Any, **options: Any) -> list[str]:
        """The banner comes with the first key, and paramiko forgets it at the next."""
        try:
            return super().auth_publickey(*arguments, **options)
        except paramiko.AuthenticationException as error:
            banner = (self.get_banner() or b"").decode(errors="replace")
            if LOCKED_BANNER in banner:
                raise NodeError(SshFailure.LOCKED, " ".join(banner.split())) from error
            raise


class _UnknownKeyPolicy(paramiko.MissingHostKeyPolicy):
    def __init__(self, accepts: bool) -> None:
        self._accepts = accepts

    def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
        if not self._accepts:
            raise NodeError(SshFailure.UNKNOWN_HOST_KEY, f"{hostname} is not in known_hosts")


class _Receiver(io.RawIOBase):
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class _ChannelShell:
    attempts = 0

    def __init__(self, channel: paramiko.Channel, resources: contextlib.ExitStack) -> None:
        self._channel = channel
        self._resources = resources
        self.stdout: IO[bytes] = io.BufferedReader(_Receiver(channel.recv))
        self.stderr: IO[bytes] = io.BufferedReader(_Receiver(channel.recv_stderr))

    def send(self, data: bytes) -> None:
        try:
            self._channel.sendall(data)
        except (EOFError, paramiko.SSHException) as error:
            raise BrokenPipeError from error

    def end_input(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._channel.shutdown_write()

    def close(self) -> None:
        with contextlib.suppress(OSError, EOFError):
            self._resources.close()


@cache
def _known_hosts(paths: tuple[str, ...]) -> list[HostKeyEntry]:
    """Read once for all nodes. paramiko's own loader gives up at the first `@` marker."""
    lines = []
    for path in paths:
        with open(path, errors="replace") as file:
            lines += [line.strip() for line in file]
    revoked = {word for line in lines if line.startswith("@revoked") for word in line.split()[3:4]}
    entries = []
    for line in lines:
        if not line.startswith(("#", "@")) and revoked.isdisjoint(line.split()):
            with contextlib.suppress(InvalidHostKey, paramiko.SSHException, ValueError):
                entries.append(HostKeyEntry.from_line(line))
    return [entry for entry in entries if entry]


def _start_proxy(command: str, resources: contextlib.ExitStack) -> socket.socket:
    """paramiko's ProxyCommand uses no shell, and spins once the command is dead."""
    ours, theirs = socket.socketpair()
    with theirs:
        proxy = subprocess.Popen(
            ["/bin/sh", "-c", f"exec {command}"],
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    resources.callback(proxy.wait)
    resources.callback(proxy.kill)
    return ours


def _node_error(error: Exception) -> NodeError:
    if isinstance(error, NodeError):
        return error
    return NodeError(_kind_of(error), str(error) or "connection closed")


def _kind_of(error: Exception) -> SshFailure:
    if isinstance(error, paramiko.BadHostKeyException):
        return SshFailure.CHANGED_HOST_KEY
    if isinstance(error, socket.gaierror):
        return SshFailure.UNKNOWN_NAME
    words = str(error).lower()
    if isinstance(error.__context__ or error, TimeoutError) or "timeout" in words:
        return SshFailure.TIMEOUT
    if isinstance(error, EOFError | ConnectionResetError) or "protocol banner" in words:
        return SshFailure.TURNED_AWAY
    if isinstance(error, OSError) and error.errno == errno.EHOSTUNREACH:
        return SshFailure.NO_ROUTE
    if isinstance(error, OSError | paramiko.ChannelException):
        return SshFailure.UNREACHABLE
    # After a refused key, paramiko tries the file as each other key type and reports that.
    if isinstance(error, paramiko.AuthenticationException) or "key" in words or "auth" in words:
        return SshFailure.LOGIN_REFUSED
    return SshFailure.OTHER
