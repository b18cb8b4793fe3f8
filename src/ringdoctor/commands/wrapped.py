"""The command that `watch` starts: its streams and signals pass through, and its log is kept."""

import io
import os
import select
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from ringdoctor.collect.node import clock_s
from ringdoctor.collect.sieve import WHOLE_BYTES, excerpt
from ringdoctor.errors import InputError
from ringdoctor.evidence import NO_HOST, Capture

_FORWARDED = (
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
)
_READ_BYTES = 64 * 1024
_GRACE_S = 5.0
_NAME = "the job's output"


class Wrapped:
    def __init__(self, argv: Sequence[str], stdout: int) -> None:
        """`stdout` is the descriptor that the command's output is copied to."""
        self.started_s = clock_s()
        try:
            # In a session of its own, it gets each signal exactly once: from us.
            self._process = subprocess.Popen(
                argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True
            )
        except OSError as error:
            raise InputError(f"cannot run {argv[0]}: {error.strerror}") from error
        self.output_bytes = 0
        # The last signal that was passed on to end it.
        self.ended_by = 0
        self._kept = bytearray()
        self._sift_at_bytes = WHOLE_BYTES
        self._keeping = threading.Lock()
        self._copiers = [
            threading.Thread(target=self._copy, args=pair, daemon=True)
            for pair in ((self._process.stdout, stdout), (self._process.stderr, 2))
        ]
        for copier in self._copiers:
            copier.start()
        for number in _FORWARDED:
            signal.signal(number, lambda number, _: self._forward(number))

    def wait(self, timeout_s: float | None) -> int | None:
        """Its exit status, or None while it runs."""
        try:
            status = self._process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None
        for copier in self._copiers:
            copier.join(1)
        return status

    def log(self) -> Capture:
        return Capture(NO_HOST, "file", _NAME, text=self._kept.decode(errors="replace"))

    def stop(self) -> None:
        """mlx.launch does not clean up on a signal; its ranks end when their ssh does."""
        self._forward(signal.SIGTERM)
        self._forward(signal.SIGCONT)
        if self.wait(_GRACE_S) is None:
            self._forward(signal.SIGKILL)

    def _forward(self, number: int) -> None:
        if number not in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT):
            self.ended_by = number
        if self._process.returncode is None:
            with suppress(OSError):
                os.killpg(self._process.pid, number)

    def _copy(self, source: IO[bytes], target: int) -> None:
        while data := os.read(source.fileno(), _READ_BYTES):
            self._keep(data)
            # A reader of ours that has gone must not end the job.
            with suppress(OSError):
                _write_all(target, data)

    def _keep(self, data: bytes) -> None:
        with self._keeping:
            self.output_bytes += len(data)
            self._kept += data
            if len(self._kept) > self._sift_at_bytes:
                self._kept = bytearray(excerpt(bytes(self._kept), io.BytesIO(), _NAME))
                self._sift_at_bytes = len(self._kept) + WHOLE_BYTES


def _write_all(descriptor: int, data: bytes) -> None:
    """mlx.launch makes its input non-blocking, and on a terminal that is our output too."""
    while data:
        select.select([], [descriptor], [])
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]
