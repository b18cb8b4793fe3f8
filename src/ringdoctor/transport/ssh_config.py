"""The user's SSH settings for one host, for a client that is not ssh."""

import getpass
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import paramiko

from ringdoctor.errors import NodeError, SshFailure
from ringdoctor.text import last_line
from ringdoctor.transport.base import SshOptions
from ringdoctor.transport.openssh import config_arguments

_DEFAULT_IDENTITIES = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"]
_JUMP = re.compile(r"(?:ssh://)?(?P<host>.+?)(?::(?P<port>\d+))?")


@dataclass(frozen=True)
class HostSettings:
    hostname: str
    port: int
    user: str
    identities: tuple[str, ...]
    identities_only: bool
    known_hosts: tuple[str, ...]
    key_alias: str
    accepts_new_keys: bool
    jumps: tuple[str, ...]
    proxy_command: str


def settings_for(target: str, options: SshOptions, port: str | None = None) -> HostSettings:
    # paramiko's own reader ignores Include, so ssh is asked wherever there is one.
    values = (_ask_ssh if shutil.which("ssh") else _read_config)(target, options)

    def one(name: str, default: str = "") -> str:
        value = values.get(name, [default])[0]
        return default if value == "none" else value

    hostname = one("hostname")
    user = one("user", getpass.getuser())
    port = port or one("port", "22")
    tokens = {"h": hostname, "p": port, "r": user, "d": os.path.expanduser("~"), "%": "%"}

    def expand(text: str) -> str:
        return os.path.expanduser(re.sub("%(.)", lambda match: tokens.get(match[1], ""), text))

    identities = map(expand, values.get("identityfile", _DEFAULT_IDENTITIES))
    known_hosts = one("userknownhostsfile", "~/.ssh/known_hosts").split()
    known_hosts += one("globalknownhostsfile", "/etc/ssh/ssh_known_hosts").split()
    return HostSettings(
        hostname=hostname,
        port=int(port),
        user=user,
        identities=tuple(filter(os.path.isfile, identities)),
        identities_only=one("identitiesonly") == "yes",
        known_hosts=tuple(filter(os.path.isfile, map(expand, known_hosts))),
        key_alias=one("hostkeyalias"),
        accepts_new_keys=one("stricthostkeychecking") in ("no", "false", "off", "accept-new"),
        jumps=tuple(filter(None, one("proxyjump").split(","))),
        proxy_command=expand(one("proxycommand")),
    )


def jump_settings(jump: str, options: SshOptions) -> HostSettings:
    match = _JUMP.fullmatch(re.sub(r"[][]", "", jump))
    assert match is not None
    return settings_for(match["host"], options, match["port"])


def _ask_ssh(target: str, options: SshOptions) -> dict[str, list[str]]:
    argv = ["ssh", "-G", *config_arguments(options), "--", target]
    try:
        answer = subprocess.run(
            argv,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=options.timeout_s,
            # Ctrl-C must not look like a failure of this node's settings.
            start_new_session=True,
        )
    except subprocess.TimeoutExpired as error:
        raise NodeError(SshFailure.TIMEOUT, "ssh -G did not finish") from error
    if answer.returncode:
        raise NodeError(SshFailure.OTHER, last_line(answer.stderr))
    values: dict[str, list[str]] = {}
    for line in answer.stdout.splitlines():
        name, _, value = line.partition(" ")
        values.setdefault(name, []).append(value)
    return values


def _read_config(target: str, options: SshOptions) -> dict[str, list[str]]:
    path = options.config_file or os.path.expanduser("~/.ssh/config")
    config = paramiko.SSHConfig.from_path(path) if os.path.exists(path) else paramiko.SSHConfig()
    user, _, host = target.rpartition("@")
    found: dict[str, str | list[str]] = {**config.lookup(host), **({"user": user} if user else {})}
    return {name: [v] if isinstance(v, str) else v for name, v in found.items() if v}
