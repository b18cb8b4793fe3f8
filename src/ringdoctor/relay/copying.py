"""Copying the command's output to where it belongs, and to `watch`."""

import os
import queue
import select
import threading
from collections.abc import Callable
from contextlib import suppress

from ringdoctor.descriptors import redirect_to_null, write_all
from ringdoctor.relay.messages import Kind, send

_READ_BYTES = 64 * 1024
# The most that a pipe can be made to hold. What comes after that is an orphan's.
_PIPE_BYTES = 1024 * 1024
_BACKLOG_BYTES = 32 * 1024 * 1024
# `watch` may be stuck on a reader of its own, and the job must not wait for that.
_LONGEST_HOLD_S = 5.0


class Outbox:
    """Messages to `watch`, which may be stopped. The job never waits for it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._queue: queue.Queue[tuple[Kind, int, bytes]] = queue.Queue()
        self._counting = threading.Lock()
        self._backlog_bytes = 0
        threading.Thread(target=self._deliver, daemon=True).start()

    def post(self, kind: Kind, number: int = 0, data: bytes = b"") -> None:
        with self._counting:
            if kind is not Kind.OUTPUT or self._backlog_bytes < _BACKLOG_BYTES:
                self._backlog_bytes += len(data)
                self._queue.put((kind, number, data))

    def flush(self) -> None:
        self._queue.join()

    def _deliver(self) -> None:
        while True:
            kind, number, data = self._queue.get()
            send(self._descriptor, kind, number, data)
            with self._counting:
                self._backlog_bytes -= len(data)
            self._queue.task_done()


class Copier(threading.Thread):
    """Each has a thread, so that a slow reader holds up neither the others nor the keyboard."""

    def __init__(
        self,
        source: int,
        target: int,
        stream: int,
        outbox: Outbox,
        convert: Callable[[bytes], bytes] = bytes,
    ) -> None:
        """`stream` is the number under which `watch` knows the place that `target` leads to."""
        super().__init__(daemon=True)
        self.drained = threading.Event()
        self._source, self._target, self._stream = source, target, stream
        self._outbox = outbox
        self._convert = convert
        self._writing = threading.Lock()
        self._released = threading.Event()
        self._released.set()
        self._exited, self._exit_notice = os.pipe()

    def hold(self) -> None:
        """Returns once nothing is being written."""
        self._released.clear()
        if self._writing.acquire(timeout=_LONGEST_HOLD_S):
            self._writing.release()

    def release(self) -> None:
        self._released.set()

    def note_exit(self) -> None:
        os.close(self._exit_notice)

    def run(self) -> None:
        while self._exited not in select.select([self._source, self._exited], [], [])[0]:
            if self._copy() is None:
                break
        # Orphans may keep it open, so the end of the command's output is where it runs dry.
        left_bytes = _PIPE_BYTES
        while left_bytes > 0 and select.select([self._source], [], [], 0)[0]:
            if not (copied_bytes := self._copy()):
                break
            left_bytes -= copied_bytes
        self.drained.set()
        while select.select([self._source], [], []) and self._copy() is not None:
            pass
        redirect_to_null(self._target)

    def write(self, data: bytes) -> None:
        if not self._released.wait(_LONGEST_HOLD_S):
            self.release()
        with self._writing:
            data = self._convert(data)
            self._outbox.post(Kind.OUTPUT, self._stream, data)
            # A reader that has gone must not end the job.
            with suppress(OSError):
                write_all(self._target, data)

    def _copy(self) -> int | None:
        """How many bytes were copied. None at the end, which on Linux a terminal tells by EIO."""
        try:
            data = os.read(self._source, _READ_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            return None
        if data:
            self.write(data)
        return len(data) or None
