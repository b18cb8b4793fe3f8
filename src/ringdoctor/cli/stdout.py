"""Printing to a standard output that may be closed, full or not a terminal."""

import io
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ringdoctor.descriptors import write_all
from ringdoctor.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

_PIPED_COLUMNS = 110
_WIDEST_COLUMNS = 140


def write(content: bytes) -> None:
    try:
        with suppress(BrokenPipeError):
            write_all(1, content)
    except OSError as error:
        raise InputError(f"cannot print the report: {error.strerror}") from error


def draw(drawing: Callable[["Console"], None]) -> None:
    from rich.console import Console

    columns = shutil.get_terminal_size((_PIPED_COLUMNS, 0)).columns
    page = io.StringIO()
    coloured = os.isatty(1) and not os.environ.get("NO_COLOR")
    drawing(Console(file=page, force_terminal=coloured, width=min(columns, _WIDEST_COLUMNS)))
    lines = (line.rstrip() for line in page.getvalue().splitlines())
    write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
