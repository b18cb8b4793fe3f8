"""Live progress and questions, on stderr and only at a terminal."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

import typer

from ringdoctor.descriptors import write_all
from ringdoctor.report.tables import Table
from ringdoctor.text import plain

if TYPE_CHECKING:
    from rich.live import Live


class Progress:
    def __init__(self, *, yes: bool) -> None:
        self.shown = os.isatty(2)
        # Makes room on a descriptor that a job writes to as well.
        self.interrupting: Callable[[int], AbstractContextManager[object]] = nullcontext
        self._yes = yes
        self._live: Live | None = None

    def say(self, doing: str, table: Table | None = None) -> None:
        if not self.shown:
            return
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        from ringdoctor.report.columns import table_lines

        if self._live is None:
            self._spinner = Spinner("dots")
            self._live = Live(console=Console(stderr=True), transient=True, refresh_per_second=8)
            self._live.start()
        self._spinner.update(text=Text(plain(doing)))
        lines = table_lines(table, self._live.console.width) if table and table.rows else ()
        self._live.update(Group(self._spinner, *lines))

    def clear(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def tell(self, news: str) -> None:
        self.clear()
        # A closed terminal is no reason to stop watching.
        with self.interrupting(2), suppress(OSError):
            write_all(2, f"ringdoctor: {plain(news)}\n".encode(errors="replace"))

    def consents(self, risk: str) -> bool | None:
        if not self._yes and not (os.isatty(0) and os.isatty(2)):
            return None
        self.tell(risk)
        return self._yes or typer.confirm("Go on?", err=True)
