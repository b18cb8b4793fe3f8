"""Reading and writing the user's files: bounded, and whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ringdoctor.errors import InputError

STDIN = "-"
_SNIFFED_BYTES = 4096


@contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    try:
        source = 0 if name == STDIN else name
        with open(source, "rb", closefd=name != STDIN) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error


def text_of(head: bytes, name: str) -> str:
    if b"\0" in head[:_SNIFFED_BYTES]:
        raise InputError(f"{name} is not UTF-8 text (is it binary, compressed or saved as UTF-16?)")
    return head.decode("utf-8-sig", "replace")


def check_writable(path: Path, *, overwrite: bool) -> None:
    """Refuse a bad destination before any work is done for it."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a directory")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; pass --overwrite to replace it")
    if os.path.lexists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file")
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no directory {path.parent}")


def write_whole(path: Path, content: bytes, *, overwrite: bool, private: bool = False) -> None:
    check_writable(path, overwrite=overwrite)
    path = Path(os.path.realpath(path))
    unfinished: list[str | Path] = []
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".ringdoctor-")
        unfinished.append(draft)
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
        if not private:
            os.chmod(draft, 0o644)
        if not overwrite:
            # Claims the name, in case another run took it since the check above.
            path.touch(exist_ok=False)
            unfinished.append(path)
        os.replace(draft, path)
        unfinished.clear()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for leftover in unfinished:
            with suppress(OSError):
                os.unlink(leftover)
