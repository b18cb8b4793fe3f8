"""The files that a lab machine sees, as steps for init.py."""

import os
import stat
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.lab.installed import CONTROLLER_BIN, REPOSITORY, mlx_environment, system_tool
from tests.lab.machine import SYSTEM_PATH, USER_ID

Step = tuple
# OpenSSH's default exchange costs each login a fifth of a second.
_QUICK_KEX = "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org\n"


class Image:
    """Every machine has the same paths under `directory`, some with contents of its own."""

    def __init__(self, directory: Path, user: str) -> None:
        self.directory = directory
        self.user = user
        self.home = directory / "home"
        self.venv = directory / "venv"
        self.proc = directory / "proc"
        self.scratch = directory / "scratch"
        self.keys = directory / "keys"
        self.ssh_config = directory / "ssh_config"
        self.node_path = f"{self.venv}/bin:{SYSTEM_PATH}"
        for path in (self.home, self.venv, self.proc, self.scratch, self.keys):
            path.mkdir()

    def write_ssh_files(self, names: Sequence[str], default_kex: bool) -> None:
        for key in ("host", "user"):
            make_key(self.keys / key)
        host_key = (self.keys / "host.pub").read_text()
        (self.keys / "known_hosts").write_text("".join(f"{name} {host_key}" for name in names))
        self.ssh_config.write_text(
            f"User {self.user}\n"
            f"IdentityFile {self.keys}/user\n"
            "IdentitiesOnly yes\n"
            f"UserKnownHostsFile {self.keys}/known_hosts\n"
            "GlobalKnownHostsFile /dev/null\n"
            "StrictHostKeyChecking yes\n"
        )
        (self.directory / "sshd_config").write_text(
            f"HostKey {self.keys}/host\n"
            f"AuthorizedKeysFile {self.keys}/user.pub\n"
            "StrictModes no\nUsePAM no\nPidFile none\nAddressFamily inet\n"
            "PasswordAuthentication no\nPrintMotd no\nPrintLastLog no\n"
            + ("" if default_kex else _QUICK_KEX)
        )

    def base(self, name: str, addresses: Mapping[str, str], shell: str = "bash") -> list[Step]:
        login = f"{self.home}:{system_tool(shell)}"
        users = {"root": 0, self.user if self.user != "root" else "guest": USER_ID}
        etc = {
            "passwd": [f"{user}:x:{uid}:{uid}::{login}" for user, uid in users.items()]
            + ["sshd:x:100:65534::/run/sshd:/usr/sbin/nologin"],
            "shadow": [f"{user}:*:::::::" for user in users],
            "hosts": ["127.0.0.1 localhost", *(f"{ip} {host}" for host, ip in addresses.items())],
            "nsswitch.conf": [f"{table}: files" for table in ("passwd", "shadow", "hosts")],
        }
        steps: list[Step] = [
            ("mount", "proc", "/proc", "proc"),
            ("mount", "sysfs", "/sys", "sysfs"),
            *(("empty", covered, _needed()) for covered in _covered()),
            ("mount", "proc", self.proc, "proc"),
            ("empty", self.home),
            ("empty", self.scratch),
            ("empty", "/run"),
            ("makedirs", "/run/sshd"),
            ("write", "/proc/sys/kernel/hostname", name),
            # A new network namespace inherits these from the real machine.
            ("write", "/proc/sys/net/ipv4/ip_forward", "0"),
        ]
        for setting in ("rp_filter", "arp_ignore", "arp_filter"):
            for scope in ("all", "default"):
                steps.append(("write", f"/proc/sys/net/ipv4/conf/{scope}/{setting}", "0"))
        for file, lines in etc.items():
            steps.append(("write", self.scratch / file, "\n".join(lines) + "\n"))
            steps.append(("bind", self.scratch / file, f"/etc/{file}"))
        return [*steps, ("bind", self.ssh_config, "/etc/ssh/ssh_config")]

    def mlx(self, release: str | None) -> list[Step]:
        if release is None:
            # The controller's own environment holds an MLX, and ringdoctor would find it.
            return [("empty", sys.prefix)]
        source = mlx_environment(release)
        launcher = (source / "bin/mlx.launch").read_text().replace(str(source), str(self.venv))
        return [
            ("overlay", [source], self.venv, self.scratch / "venv"),
            ("write", self.venv / "bin/mlx.launch", launcher),
        ]

    def site_packages(self, release: str) -> Path:
        (found,) = mlx_environment(release).glob("lib/*/site-packages")
        return self.venv / found.relative_to(mlx_environment(release))

    def sshd(self, path: str) -> Step:
        options = ["-D", "-f", self.directory / "sshd_config", f"-oSetEnv=PATH={path}"]
        return ("start", system_tool("sshd"), *options)


def without_samplers(kept: str = "") -> list[Step]:
    """py-spy, which shows only Python's frames, stays with gdb."""
    names = {"gdb", "pystack", "py-spy"} - {kept, "py-spy" if kept == "gdb" else ""}
    paths = [*(CONTROLLER_BIN / name for name in names), *filter(None, map(system_tool, names))]
    return [("bind", os.devnull, path) for path in paths if os.path.exists(path)]


def make_key(path: Path) -> None:
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


def _needed() -> list[str]:
    """The checkout, and the interpreters that its virtual environments were made from."""
    pythons = REPOSITORY.glob(".lab/mlx-*/bin/python")
    prefixes = [sys.prefix, sys.base_prefix, *(python.resolve().parents[1] for python in pythons)]
    return sorted({str(path) for path in (REPOSITORY, *prefixes)})


def _covered() -> list[str]:
    """/tmp is private, and a closed directory such as /root would shut out an ordinary user."""
    parents = {parent for path in _needed() for parent in Path(path).parents}
    closed = {str(parent) for parent in parents if not parent.stat().st_mode & stat.S_IXOTH}
    return sorted({"/tmp", *closed})
