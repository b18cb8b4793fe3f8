"""The relay: it starts the command, and serves it for as long as anything writes to it."""

import json
import os
import select
import signal
from contextlib import suppress

from ringdoctor.descriptors import place_of, redirect_to_null
from ringdoctor.relay.copying import Copier, Outbox
from ringdoctor.relay.leader import lead
from ringdoctor.relay.messages import ENDING_SIGNALS, FORWARDED_SIGNALS, Kind, receive
from ringdoctor.relay.terminal import Terminal

# Nothing announces a change of modes, or `fg` for a job that is running.
_TERMINAL_POLL_S = 0.05
_READ_BYTES = 1024


def main(watch: int) -> None:
    os.set_inheritable(watch, False)
    # Unlike an ignored signal, a handled one is back to its default in the command.
    for number in FORWARDED_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, FORWARDED_SIGNALS)
    if (order := receive(watch)) is None:
        return
    _, stdout, command = order
    terminal = next((Terminal(stream) for stream in (0, stdout, 2) if os.isatty(stream)), None)
    on_terminal = terminal.streams if terminal else []
    # Streams that go to one place share a pipe, which keeps their order.
    targets = {place_of(stream): stream for stream in (2, stdout) if stream not in on_terminal}
    pipes = {place: os.pipe() for place in targets}

    def for_command(stream: int) -> int:
        if terminal and stream in on_terminal:
            return terminal.slave
        # Any other input is the command's to read directly.
        return 0 if stream == 0 else pipes[place_of(stream)][1]

    streams = [for_command(stream) for stream in (0, stdout, 2)]
    leader, to_relay = os.pipe()
    if os.fork() == 0:
        try:
            ours = [terminal.master, terminal.real] if terminal else []
            for descriptor in (watch, leader, *ours, *(source for source, _ in pipes.values())):
                os.close(descriptor)
            lead(json.loads(command), streams, terminal.slave if terminal else None, to_relay)
        finally:
            os._exit(0)
    for descriptor in {to_relay, *streams, *([terminal.slave] if terminal else [])} - {0}:
        os.close(descriptor)
    # The terminal's modes have to be restored from the background too.
    for number in (signal.SIGTTOU, signal.SIGTTIN):
        signal.signal(number, signal.SIG_IGN)
    outbox = Outbox(watch)
    copiers = [Copier(pipes[place][0], os.dup(n), n, outbox) for place, n in targets.items()]
    if terminal:
        screen = os.dup(terminal.real)
        copiers.append(
            Copier(terminal.master, screen, on_terminal[-1], outbox, terminal.as_written)
        )
    # Whoever reads our output must see it end when the command's does.
    redirect_to_null(0, 1, 2)
    try:
        _Relay(watch, leader, terminal, copiers, outbox).run()
    finally:
        if terminal:
            terminal.give_back()
    for copier in copiers:
        copier.note_exit()
        copier.release()
    for copier in copiers:
        copier.drained.wait()
    outbox.post(Kind.DRAINED)
    outbox.flush()
    # From here on, only orphans write.
    os.close(watch)
    for copier in copiers:
        copier.join()


class _Relay:
    def __init__(
        self,
        watch: int,
        leader: int,
        terminal: Terminal | None,
        copiers: list[Copier],
        outbox: Outbox,
    ) -> None:
        self._watch, self._leader = watch, leader
        self._terminal = terminal
        self._copiers = copiers
        self._outbox = outbox
        self._pid = 0
        self._watched = self._running = True
        self._held = self._suspended = False
        self._typed = b""
        self._signals, wake_up = os.pipe()
        os.set_blocking(wake_up, False)
        signal.set_wakeup_fd(wake_up, warn_on_full_buffer=False)
        if terminal:
            os.set_blocking(terminal.master, False)
            signal.signal(signal.SIGWINCH, lambda *_: None)

    def run(self) -> None:
        """Until the command has ended."""
        for copier in self._copiers:
            copier.start()
        while self._running:
            self._step()

    def _step(self) -> None:
        terminal = self._terminal
        sources = [self._leader, self._signals]
        if self._watched:
            sources.append(self._watch)
        if terminal:
            self._tend(terminal)
            if terminal.is_taken and not self._typed:
                sources.append(terminal.real)
        ready = select.select(sources, [], [], _TERMINAL_POLL_S if terminal else None)[0]
        if self._signals in ready:
            numbers = os.read(self._signals, _READ_BYTES)
            self._echo(numbers)
            if not self._watched:
                self._signal(*(number for number in numbers if number in ENDING_SIGNALS))
        if terminal and terminal.real in ready:
            self._read_keys(terminal)
        if self._watch in ready:
            self._obey_watch()
        if self._leader in ready:
            self._hear_leader()

    def _tend(self, terminal: Terminal) -> None:
        terminal.follow_size()
        if self._pid and self._watched and not (self._held or self._suspended):
            terminal.take(self._pid)
        else:
            terminal.give_back()
        if self._typed:
            with suppress(OSError):
                self._typed = self._typed[os.write(terminal.master, self._typed) :]

    def _read_keys(self, terminal: Terminal) -> None:
        try:
            self._typed = os.read(terminal.real, _READ_BYTES)
        except OSError:
            # We have just been put in the background, which the next step notices.
            return
        # A terminal that has hung up is always ready and always empty.
        terminal.has_keyboard = bool(self._typed)
        for number in terminal.signals_in(self._typed):
            self._outbox.post(Kind.KEY_SIGNAL, number)

    def _echo(self, numbers: bytes) -> None:
        if self._terminal and self._terminal.is_taken:
            echo = b"".join(map(self._terminal.echo_of, numbers))
            if echo and select.select([], [self._terminal.real], [], 0)[1]:
                self._outbox.post(Kind.OUTPUT, self._terminal.streams[-1], echo)
                with suppress(OSError):
                    os.write(self._terminal.real, echo)

    def _obey_watch(self) -> None:
        message = receive(self._watch)
        kind = message[0] if message else None
        self._watched = message is not None
        if self._suspended and not self._watched:
            self._signal(signal.SIGCONT)
        if kind is Kind.RESUME:
            self._suspended = False
            return
        self._held = kind is Kind.HOLD
        for copier in self._copiers:
            if self._held:
                copier.hold()
            else:
                copier.release()
        if self._held:
            self._report(Kind.HELD)

    def _signal(self, *numbers: int) -> None:
        """In place of a `watch` that was killed."""
        for number in numbers if self._pid else ():
            with suppress(OSError):
                os.killpg(self._pid, number)

    def _hear_leader(self) -> None:
        message = receive(self._leader)
        if message is None:
            self._running = False
        elif message[0] is Kind.SUSPENDED:
            self._suspended = True
            self._report(Kind.SUSPENDED)
        else:
            self._running = message[0] is Kind.STARTED
            self._pid = message[1] if self._running else 0
            self._outbox.post(*message)

    def _report(self, kind: Kind) -> None:
        """Someone else is about to use the terminal."""
        if self._terminal:
            self._terminal.give_back()
        self._outbox.post(kind)
