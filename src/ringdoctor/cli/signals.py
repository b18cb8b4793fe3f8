"""The signals that end a run. Each drains the probes, as Ctrl-C does."""

import signal

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_IGNORED_AT_START = [number for number in _ENDING if signal.getsignal(number) == signal.SIG_IGN]


def interrupt_on_signals() -> None:
    """A script's background job inherits an ignored SIGINT, so only nohup's choice is kept."""
    for number in _ENDING:
        if number != signal.SIGHUP or number not in _IGNORED_AT_START:
            signal.signal(number, signal.default_int_handler)


def keep_ignored_signals() -> None:
    """For a command that we start, which must inherit what it would have without us."""
    for number in _IGNORED_AT_START:
        signal.signal(number, signal.SIG_IGN)
