"""File descriptors that other processes share."""

import os
import select
from contextlib import suppress


def write_all(descriptor: int, data: bytes) -> None:
    """It may be non-blocking: mlx.launch makes its input so, and that may be the same open file."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


def place_of(descriptor: int) -> tuple[int, int]:
    """Equal for descriptors that lead to one file, pipe or terminal."""
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino


def redirect_to_null(*descriptors: int) -> None:
    """Like closing them, but their numbers cannot be given to other files."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in descriptors:
        os.dup2(null, descriptor)
    if null not in descriptors:
        os.close(null)


def fill_closed_streams() -> None:
    """Otherwise the next file to be opened would pass for a standard stream."""
    with suppress(OSError):
        while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(null, True)
        os.close(null)
