"""What `watch`, the relay and the leader tell each other."""

import os
import signal
import struct
from contextlib import suppress
from enum import IntEnum

from ringdoctor.descriptors import write_all

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
# `watch` passes these on. The relay and the leader only have to live through them.
FORWARDED_SIGNALS = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP)

_HEADER = struct.Struct("!BiI")


class Kind(IntEnum):
    """Each message has a number and some bytes, and most use one of the two."""

    # To the relay: the command as JSON, and the descriptor that its stdout is copied to.
    RUN = 1
    # To the relay: keep off the output and the terminal, and go on again.
    HOLD = 2
    RELEASE = 3
    # To the relay: the suspended command is about to be continued.
    RESUME = 4
    # The command's pid, or why it could not be run.
    STARTED = 5
    NOT_STARTED = 6
    # Bytes, and the descriptor that they were copied to.
    OUTPUT = 7
    HELD = 8
    # The signal that a key sent to the command without passing through `watch`.
    KEY_SIGNAL = 9
    SUSPENDED = 10
    # Its status, negative for a signal. DRAINED follows once all that it wrote has been copied.
    EXITED = 11
    DRAINED = 12


def send(descriptor: int, kind: Kind, number: int = 0, data: bytes = b"") -> None:
    """The other side may have gone, which `receive` shows."""
    with suppress(OSError):
        write_all(descriptor, _HEADER.pack(kind, number, len(data)) + data)


def receive(descriptor: int) -> tuple[Kind, int, bytes] | None:
    """None once the other side has gone."""
    try:
        kind, number, length = _HEADER.unpack(_read(descriptor, _HEADER.size))
        return Kind(kind), number, _read(descriptor, length)
    except (OSError, EOFError):
        return None


def _read(descriptor: int, length: int) -> bytes:
    data = b""
    while len(data) < length:
        if not (more := os.read(descriptor, length - len(data))):
            raise EOFError
        data += more
    return data
