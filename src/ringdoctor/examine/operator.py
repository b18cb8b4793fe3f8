"""What a command needs from the person who runs it."""

from typing import Protocol

from ringdoctor.report.tables import Table


class Operator(Protocol):
    """The person at the terminal."""

    def say(self, doing: str, table: Table | None = None) -> None:
        """Replace the live progress."""

    def tell(self, news: str) -> None:
        """Print a line that stays."""

    def consents(self, risk: str) -> bool | None:
        """None if there is no terminal to ask on."""
