"""One set of network, PID, UTS and mount namespaces, and running things inside it."""

import contextlib
import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from typing import IO

UNSHARE = ["unshare", "--net", "--pid", "--uts", "--mount", "--fork", "--kill-child"]
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"
USER_ID = 1000
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    state: str
    threads: int
    command: str


class Machine:
    """`steps` are those of init.py. `proc` is where they mount a procfs that is never hidden."""

    def __init__(self, steps: Sequence, proc: Path, cwd: Path, env: Mapping[str, str]) -> None:
        self._proc, self._cwd, self._env = proc, cwd, env
        self.spawned: list[subprocess.Popen] = []
        self._init = subprocess.Popen(
            [*UNSHARE, sys.executable, "-I", "-S", Path(__file__).with_name("init.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd="/",
            env={"PATH": SYSTEM_PATH},
            start_new_session=True,
        )
        print(json.dumps(steps, default=str), file=self._init.stdin, flush=True)

    def wait_for_boot(self) -> None:
        with self._init.stdout as answer:
            self.pid = int(answer.readline())

    def power_off(self) -> None:
        self._init.stdin.close()

    def wait_for_power_off(self) -> None:
        self._init.wait(30)

    def path(self, inner: str | Path) -> Path:
        """Where the test process finds one of this machine's files."""
        return Path(f"/proc/{self.pid}/root{inner}")

    def command(
        self,
        argv: Sequence,
        env: Mapping[str, str] | None = None,
        user: str = "root",
        *,
        fork: bool = True,
    ) -> list[str]:
        enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        enter += ["--pid"] if fork else []
        enter += [f"--setuid={USER_ID}", f"--setgid={USER_ID}"] if user != "root" else []
        variables = {**self._env, "USER": user, **(env or {})}
        settings = [f"{name}={value}" for name, value in variables.items()]
        return [*enter, "/usr/bin/env", "-i", f"--chdir={self._cwd}", *settings, *map(str, argv)]

    def sh(self, script: str, check: bool = True, path: str = "") -> subprocess.CompletedProcess:
        result = subprocess.run(
            self.command(["/bin/sh", "-ec", script], {"PATH": path or self._env["PATH"]}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        if check and result.returncode:
            raise RuntimeError(f"`{script}` exited {result.returncode}: {result.stderr}")
        return result

    def spawn(
        self, argv: Sequence, env: Mapping[str, str] | None = None, user: str = "root", **popen
    ) -> subprocess.Popen:
        """The Popen is the program itself, not an nsenter above it, so signals reach it."""
        command = self.command(argv, env, user, fork=False)
        popen = {"stdin": subprocess.DEVNULL, "start_new_session": True, **popen}
        started: Future[subprocess.Popen] = Future()

        def start_and_reap() -> None:
            try:
                self.enter("pid")
                started.set_result(subprocess.Popen(command, **popen))
            except Exception as error:
                started.set_exception(error)
            else:
                started.result().wait()

        threading.Thread(target=start_and_reap, daemon=True).start()
        self.spawned.append(started.result())
        return started.result()

    def enter(self, namespace: str) -> None:
        """Move the calling thread alone. For `pid`, that affects only the children it starts."""
        with open(f"/proc/{self.pid}/ns/{namespace}") as file:
            enter_namespace(file)

    def processes(self) -> dict[int, Process]:
        """By the pid that they have on this machine."""
        found = {}
        for directory in self.path(self._proc).glob("[0-9]*"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                fields = (directory / "stat").read_text().rpartition(")")[2].split()
                command = (directory / "cmdline").read_text().replace("\0", " ").strip()
                pid = int(directory.name)
                found[pid] = Process(pid, int(fields[1]), fields[0], int(fields[17]), command)
        return found

    def signal(self, pid: int, number: int) -> None:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            descriptor = os.open(self.path(self._proc / str(pid)), os.O_DIRECTORY)
            try:
                signal.pidfd_send_signal(descriptor, number)
            finally:
                os.close(descriptor)

    def listening_ports(self) -> set[int]:
        rows = [row.split() for row in Path(f"/proc/{self.pid}/net/tcp").read_text().splitlines()]
        return {int(row[1].split(":")[1], 16) for row in rows if row[3] == "0A"}


def enter_namespace(file: IO) -> None:
    if _libc.setns(file.fileno(), 0):
        raise OSError(ctypes.get_errno(), "setns failed")


def inner_pid(process: subprocess.Popen) -> int | None:
    """The pid that a spawned process has on its own machine, while it lives."""
    try:
        status = Path(f"/proc/{process.pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return int(status.partition("NSpid:")[2].splitlines()[0].split()[-1])
