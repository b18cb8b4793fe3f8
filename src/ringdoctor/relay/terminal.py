"""The command's terminal, kept like the real one, and the keyboard that it is fed from."""

import fcntl
import os
import signal
import termios
from contextlib import suppress
from typing import Any

from ringdoctor.descriptors import place_of

# Positions in the list that termios.tcgetattr gives.
_IFLAG, _OFLAG, _LFLAG, _CC = 0, 1, 3, 6
_TRANSLATES_NEWLINES = termios.OPOST | termios.ONLCR
_ECHOES_CONTROLS = termios.ECHO | termios.ECHOCTL
_SIGNAL_KEYS: dict[int, int] = {
    signal.SIGINT: termios.VINTR,
    signal.SIGQUIT: termios.VQUIT,
    signal.SIGTSTP: termios.VSUSP,
}
_ERRORS = (OSError, termios.error)


class Terminal:
    def __init__(self, stream: int) -> None:
        """`stream` is one of ours that is a terminal."""
        self.streams = [n for n in (0, 1, 2) if place_of(n) == place_of(stream)]
        try:
            # The stream itself may be open in one direction only.
            self.real = os.open(os.ttyname(stream), os.O_RDWR | os.O_NOCTTY)
        except OSError:
            self.real = os.dup(self.streams[-1])
        self.master, self.slave = os.openpty()
        # A script's background job has no input and ignores SIGINT. The keyboard is not for it.
        ignoring = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
        self.has_keyboard = 0 in self.streams or not ignoring
        self._size = b""
        # While we have the keyboard: the modes that we found, and those that we asked for and got.
        self._found: list[Any] | None = None
        self._asked: list[Any] = []
        self._got: list[Any] = []
        modes = termios.tcgetattr(self.real)
        # In the background, the modes are those of the shell's line editor.
        if self._foreground() is not False:
            termios.tcsetattr(self.slave, termios.TCSANOW, modes)
        self.follow_size()

    @property
    def is_taken(self) -> bool:
        return self._found is not None

    def follow_size(self) -> None:
        with suppress(OSError):
            size = fcntl.ioctl(self.real, termios.TIOCGWINSZ, bytes(8))
            if size != self._size:
                fcntl.ioctl(self.master, termios.TIOCSWINSZ, size)
                self._size = size

    def take(self, group: int) -> None:
        """Leave line editing and echo to the command's terminal. `group` is the command's."""
        foreground = self._foreground()
        if not self.has_keyboard or foreground is False:
            self.give_back()
            return
        with suppress(*_ERRORS):
            self._found = self._found or termios.tcgetattr(self.real)
            # Keys that signal go on doing so here, so that a script or a pipeline around us
            # gets them too. `watch` passes them on, but only to the command's own group.
            signals = bool(foreground) and os.tcgetpgrp(self.master) == group
            modes = _passing_keys_on(self._found, termios.tcgetattr(self.master), signals)
            if modes != self._asked or termios.tcgetattr(self.real) != self._got:
                termios.tcsetattr(self.real, termios.TCSANOW, modes)
                self._asked, self._got = modes, termios.tcgetattr(self.real)

    def give_back(self) -> None:
        found, self._found, self._asked = self._found, None, []
        with suppress(*_ERRORS):
            # If the modes are no longer ours, a shell has already set its own.
            if found and termios.tcgetattr(self.real) == self._got:
                termios.tcsetattr(self.real, termios.TCSANOW, found)

    def as_written(self, output: bytes) -> bytes:
        """Undo a translation of newlines that the real terminal is going to make again."""
        with suppress(*_ERRORS):
            flags = termios.tcgetattr(self.real)[_OFLAG]
            if flags & _TRANSLATES_NEWLINES == _TRANSLATES_NEWLINES:
                return output.replace(b"\r\n", b"\n")
        return output

    def signals_in(self, typed: bytes) -> list[int]:
        with suppress(*_ERRORS):
            modes = termios.tcgetattr(self.master)
            if modes[_LFLAG] & termios.ISIG:
                return [number for number, key in _SIGNAL_KEYS.items() if modes[_CC][key] in typed]
        return []

    def echo_of(self, number: int) -> bytes:
        """The `^C` that the command's terminal would have shown, had the key reached it."""
        with suppress(*_ERRORS):
            modes = termios.tcgetattr(self.master)
            if number in _SIGNAL_KEYS and modes[_LFLAG] & _ECHOES_CONTROLS == _ECHOES_CONTROLS:
                return bytes([ord("^"), ord(modes[_CC][_SIGNAL_KEYS[number]]) ^ 0x40])
        return b""

    def _foreground(self) -> bool | None:
        """None if it is not our controlling terminal, so that there is no job control."""
        try:
            return os.tcgetpgrp(self.real) == os.getpgrp()
        except OSError:
            return None


def _passing_keys_on(found: list[Any], inner: list[Any], signals: bool) -> list[Any]:
    """Raw modes for the real terminal, from those that it had and those of the command's."""
    modes: list[Any] = [*found[:_CC], list(inner[_CC])]
    modes[_IFLAG] &= ~(termios.ICRNL | termios.INLCR | termios.IGNCR | termios.IXON)
    modes[_LFLAG] &= ~(termios.ICANON | termios.ECHO | termios.ECHONL | termios.IEXTEN)
    modes[_LFLAG] &= ~termios.ISIG
    modes[_LFLAG] |= inner[_LFLAG] & termios.ISIG if signals else 0
    # Others write here too, such as the `tee` after us, and they count on the translation.
    modes[_OFLAG] = inner[_OFLAG]
    modes[_CC][termios.VMIN], modes[_CC][termios.VTIME] = 1, 0
    return modes
