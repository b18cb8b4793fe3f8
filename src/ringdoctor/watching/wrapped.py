"""The command that `watch` starts: its streams and signals pass through, and its log is kept."""

import io
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from ringdoctor.descriptors import fill_closed_streams, place_of, write_all
from ringdoctor.errors import InputError
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.inputs.sieve import WHOLE_BYTES, excerpt
from ringdoctor.parse.log import Log, parse_log
from ringdoctor.relay.leader import Command
from ringdoctor.relay.messages import ENDING_SIGNALS, FORWARDED_SIGNALS, Kind, receive, send
from ringdoctor.remote.node import clock_s
from ringdoctor.sources.run import OUTPUT_NAME, USER_FILE

# How long a command has to end after a signal. If it lives longer, it has survived it.
_GRACE_S = 5.0
_HOLD_WAIT_S = 10.0
_TAIL_BYTES = 64
# Read before the fleet raises it, since the command must get the limit that we were given.
_OPEN_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)
_AT_LINE_START = re.compile(rb"\n(?:\r|\x1b\[[\d;?]*[mhl])*\Z")
_RELAY = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from ringdoctor.relay.main import main; main(int(sys.argv[2]))"
)


class Wrapped:
    """The running command, as seen through the relay that holds its streams."""

    def __init__(self, argv: Sequence[str], stdout: int) -> None:
        """`stdout` is the descriptor that the command's output is copied to."""
        self.started_s = self.resumed_s = clock_s()
        self.output_bytes = 0
        self.has_alarmed = False
        self._parsed = 0, parse_log("")
        self._kept = bytearray()
        self._sift_at_bytes = WHOLE_BYTES
        self._tails: dict[tuple[int, int], bytes] = {}
        # When each signal that asks it to end was last passed on.
        self._signalled_s: dict[int, float] = {}
        self._status: int | None = None
        self._exited_s: float | None = None
        self._suspended = False
        self._held, self._done = threading.Event(), threading.Event()
        # Signals wait here until there is a command to pass them to.
        early: list[int] = []
        _handle_signals(lambda number, _: early.append(number))
        self._relay = _start_relay()
        command = Command(argv=list(argv), env=_environment(), open_files=_OPEN_FILES)
        send(self._relay, Kind.RUN, stdout, json.dumps(command).encode())
        self.pid = self._await_start(argv[0])
        threading.Thread(target=self._listen, daemon=True).start()
        _handle_signals(self._on_signal)
        for number in early:
            self._forward(number)

    @property
    def is_running(self) -> bool:
        return self._status is None and not self._done.is_set()

    @property
    def ended_by(self) -> int:
        """The signal of ours that it is ending by, or has ended by. 0 if there is none."""
        now_s = self._exited_s or clock_s()
        for number, sent_s in sorted(self._signalled_s.items(), key=lambda pair: -pair[1]):
            if now_s - sent_s < _GRACE_S or self._status in (-number, 128 + number):
                return number
        return 0

    def wait(self, timeout_s: float | None) -> int | None:
        """Its exit status once all its output has been copied, and until then None."""
        if not self._done.wait(timeout_s):
            return None
        # With no status the relay was killed, and the command has lost its output.
        return -signal.SIGPIPE if self._status is None else self._status

    def log(self) -> Capture:
        return Capture(
            NO_HOST, USER_FILE.name(), OUTPUT_NAME, text=self._kept.decode(errors="replace")
        )

    def parsed_log(self) -> Log:
        """Parsed again only once it has grown."""
        if self._parsed[0] != self.output_bytes:
            self._parsed = self.output_bytes, parse_log(self.log().text)
        return self._parsed[1]

    def stop(self) -> None:
        """mlx.launch does not clean up on a signal; its ranks end when their ssh does."""
        self._forward(signal.SIGTERM)
        self._forward(signal.SIGCONT)
        if self.wait(_GRACE_S) is None:
            self._forward(signal.SIGKILL)

    @contextmanager
    def interrupted(self, stream: int) -> Iterator[None]:
        """Its output waits while we write to `stream`, on a new line and in the usual modes."""
        self._held.clear()
        if not self._done.is_set():
            send(self._relay, Kind.HOLD)
            self._held.wait(_HOLD_WAIT_S)
        try:
            if not _AT_LINE_START.search(self._tails.pop(place_of(stream), b"\n")):
                with suppress(OSError):
                    write_all(stream, b"\x1b[0m\r\n" if os.isatty(stream) else b"\n")
            yield
        finally:
            send(self._relay, Kind.RELEASE)

    def _await_start(self, name: str) -> int:
        while (message := receive(self._relay)) and message[0] is Kind.OUTPUT:
            self._keep(*message[1:])
        if message and message[0] is Kind.STARTED:
            return message[1]
        reason = message[2].decode() if message else ""
        raise InputError(f"cannot run {name}: {reason or 'its streams could not be set up'}")

    def _listen(self) -> None:
        try:
            while (message := receive(self._relay)) and message[0] is not Kind.DRAINED:
                kind, number, data = message
                if kind is Kind.OUTPUT:
                    self._keep(number, data)
                elif kind is Kind.HELD:
                    self._held.set()
                elif kind is Kind.KEY_SIGNAL and number in ENDING_SIGNALS:
                    self._signalled_s[number] = clock_s()
                elif kind is Kind.SUSPENDED:
                    # Only the main thread may change how a signal is handled.
                    self._suspended = True
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTSTP)
                elif kind is Kind.EXITED:
                    self._status, self._exited_s = number, clock_s()
        finally:
            self._done.set()
            self._held.set()

    def _on_signal(self, number: int, _: object) -> None:
        if self._exited_s and number in ENDING_SIGNALS:
            # Nothing is left to pass it to, and we may be waiting for a reader that never reads.
            raise SystemExit(1 if self.has_alarmed else 128 + number)
        if number == signal.SIGTSTP and self._suspended:
            self._suspend()
        else:
            self._forward(number)

    def _suspend(self) -> None:
        """Stop as the command has, so that the shell notices. This returns after `fg` or `bg`."""
        self._suspended = False
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._on_signal)
        self.resumed_s = clock_s()
        send(self._relay, Kind.RESUME)
        self._forward(signal.SIGCONT)

    def _forward(self, number: int) -> None:
        """In a session of its own, it gets each signal exactly once: from us."""
        if number in (*ENDING_SIGNALS, signal.SIGKILL):
            self._signalled_s[number] = clock_s()
        if self.is_running:
            with suppress(OSError):
                os.killpg(self.pid, number)

    def _keep(self, stream: int, data: bytes) -> None:
        place = place_of(stream)
        self._tails[place] = (self._tails.get(place, b"") + data)[-_TAIL_BYTES:]
        self.output_bytes += len(data)
        self._kept += data
        if len(self._kept) > self._sift_at_bytes:
            self._kept = bytearray(excerpt(bytes(self._kept), io.BytesIO(), OUTPUT_NAME))
            self._sift_at_bytes = len(self._kept) + WHOLE_BYTES


def _handle_signals(handler: Callable[[int, object], None]) -> None:
    for number in FORWARDED_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _start_relay() -> int:
    """The descriptor that it is spoken to over."""
    fill_closed_streams()
    ours, theirs = socket.socketpair()
    with theirs:
        theirs.set_inheritable(True)
        root = str(Path(__file__).parents[2])
        argv = [sys.executable, "-I", "-S", "-c", _RELAY, root, str(theirs.fileno())]
        # It shares our process group, and must live through a Ctrl-C while it starts.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, FORWARDED_SIGNALS)
        try:
            subprocess.Popen(argv, close_fds=False)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return ours.detach()


def _environment() -> dict[str, str]:
    """As we were given it: in the C locale, Python sets LC_CTYPE for itself."""
    env = dict(os.environ)
    with suppress(psutil.Error):
        given = psutil.Process().environ()
        env.pop("LC_CTYPE", None)
        env |= {name: value for name, value in given.items() if name == "LC_CTYPE"}
    return env
