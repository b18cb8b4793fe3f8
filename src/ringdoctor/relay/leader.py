"""The head of the command's session.

The command cannot head it itself. The kernel ignores Ctrl-Z for a process group with no parent in
its session, and hangs up on the foreground when the head exits, which would end orphaned ranks.
"""

import fcntl
import os
import resource
import signal
import subprocess
import termios
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from ringdoctor.descriptors import redirect_to_null
from ringdoctor.relay.messages import Kind, send

_JOB_CONTROL = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_LINGER_POLL_S = 0.5


class Command(TypedDict):
    argv: list[str]
    env: dict[str, str]
    open_files: tuple[int, int]


def lead(command: Command, streams: Sequence[int], terminal: int | None, relay: int) -> None:
    os.setsid()
    if terminal is not None:
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, command["open_files"])
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for stream in set(streams) - {0, 1, 2, terminal}:
        os.close(stream)

    # Were it ignored, the command's status would be thrown away.
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def become_a_job() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        os.setpgid(0, 0)
        _take_foreground(terminal)

    try:
        # Descriptors that `watch` inherited, as from `<(…)`, are the command's too.
        process = subprocess.Popen(
            command["argv"], env=command["env"], close_fds=False, preexec_fn=become_a_job
        )
    except OSError as error:
        send(relay, Kind.NOT_STARTED, data=str(error.strerror).encode())
        return
    redirect_to_null(0, 1, 2)
    send(relay, Kind.STARTED, process.pid)
    while os.WIFSTOPPED(status := os.waitpid(process.pid, os.WUNTRACED)[1]):
        # SIGSTOP is a fault to be watched, not a request to suspend.
        if os.WSTOPSIG(status) in _JOB_CONTROL:
            send(relay, Kind.SUSPENDED)
    _take_foreground(terminal)
    send(relay, Kind.EXITED, os.waitstatus_to_exitcode(status))
    # macOS revokes the terminal when we exit, and orphans may still be writing to it.
    with suppress(OSError):
        while terminal is not None:
            os.killpg(process.pid, 0)
            time.sleep(_LINGER_POLL_S)


def _take_foreground(terminal: int | None) -> None:
    if terminal is not None:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        with suppress(OSError):
            os.tcsetpgrp(terminal, os.getpgrp())
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
