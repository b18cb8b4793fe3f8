"""Text in columns that break only at spaces, so that an address or a `file:line` can be copied."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.text import Text

from ringdoctor.report.tables import Table
from ringdoctor.text import plain

_GAP = "  "
# A cell this short, such as a figure with its unit, is never wrapped.
_SHORT = 11
# Stands in for a space while the text is wrapped. `plain` leaves no NUL in the text.
_NO_BREAK_SPACE = "\0"


def wrapped(words: str, width: int) -> list[str]:
    """A word that is longer than the line runs over, and the terminal folds it.

    A command in backticks counts as one word, if it fits a line.
    """

    def bound(command: re.Match[str]) -> str:
        return command[0].replace(" ", _NO_BREAK_SPACE) if len(command[0]) < width else command[0]

    lines = (
        textwrap.wrap(line, max(width, 1), break_long_words=False, break_on_hyphens=False)
        for line in re.sub("`[^`\n]+`", bound, plain(words)).splitlines()
    )
    return [line.replace(_NO_BREAK_SPACE, " ") for paragraph in lines for line in paragraph]


def hanging(label: Text, words: str, width: int, style: str = "") -> Iterator[Text]:
    for number, line in enumerate(wrapped(words, width - label.cell_len)):
        yield Text.assemble(" " * label.cell_len if number else label, (line, style))


def table_lines(table: Table, width: int) -> Iterator[Text]:
    """A column for which there is no room goes on a line of its own, under each row."""
    columns = [
        [plain(cell) for cell in cells] for cells in zip(table.header, *table.rows, strict=True)
    ]
    widths = _widths(columns, width)
    yield from _row(table.header, widths, "dim")
    for row in table.rows:
        yield from _row(row, widths, "")
        for index, cell in enumerate(row):
            if index not in widths:
                yield from hanging(Text(f"{_GAP}{table.header[index]}: ", "dim"), cell, width)


def _widths(columns: Sequence[Sequence[str]], room: int) -> dict[int, int]:
    """By the index of each column that fits."""
    least = {index: max(map(_least_width, cells)) for index, cells in enumerate(columns)}
    while len(least) > 1 and _total(least) > room:
        # The first column says what a row is about, so it stays.
        del least[max(list(least)[1:], key=least.__getitem__)]
    widths = {index: max(map(cell_len, columns[index])) for index in least}
    while _total(widths) > room and (loose := [i for i in widths if widths[i] > least[i]]):
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _least_width(cell: str) -> int:
    words = [cell] if cell_len(cell) <= _SHORT else cell.split()
    return max(map(cell_len, words), default=0)


def _total(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(_GAP) * (len(widths) - 1)


def _row(cells: Sequence[str], widths: dict[int, int], style: str) -> Iterator[Text]:
    folded = [wrapped(cells[index], width) for index, width in widths.items()]
    for parts in zip_longest(*folded, fillvalue=""):
        padded = (p + " " * (w - cell_len(p)) for p, w in zip(parts, widths.values(), strict=True))
        yield Text(_GAP.join(padded).rstrip(), style)
