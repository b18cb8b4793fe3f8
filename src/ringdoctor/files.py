"""Reading and writing the user's files: bounded, and whole or not at all."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ringdoctor.errors import InputError

STDIN = "-"
_SNIFFED_BYTES = 4096
# A longer run of NULs is what a writer leaves in a log that was truncated under it.
_NULS = re.compile(rb"(?<!\0)\0{1,15}(?!\0)")
# By its first bytes: what a file is, and the command that prints its text.
_CONVERTIBLE = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "saved as UTF-32", "iconv -f UTF-32 -t UTF-8"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "saved as UTF-16", "iconv -f UTF-16 -t UTF-8"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd", "zstd -dc"),
    (b"\xfd7zXZ\0", "compressed with xz", "xz -dc"),
    (tuple(b"BZh%d1AY" % level for level in range(1, 10)), "compressed with bzip2", "bzip2 -dc"),
)


class NotText(InputError):
    """Binary data, as far as its start shows."""


@contextmanager
def opened(name: str) -> Iterator[BinaryIO]:
    try:
        source = 0 if name == STDIN else name
        with open(source, "rb", closefd=name != STDIN) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error


def text_of(head: bytes, name: str) -> str:
    """Only UTF-8 is read. Anything else is refused, with the command that would convert it."""
    for starts, cause, command in _CONVERTIBLE:
        if head.startswith(starts):
            raise InputError(f"{name} is {cause}: convert it with `{command} <FILE >NEW`")
    runs = [run.start() for run in _NULS.finditer(head, 0, _SNIFFED_BYTES)]
    # A program may print a stray one.
    if len(runs) > 1 or (runs and b"\n" not in head[: runs[0]]):
        raise NotText(
            f"{name} is not UTF-8 text: it is binary, compressed or in another encoding. "
            "For UTF-16, convert it with `iconv -f UTF-16LE -t UTF-8 <FILE >NEW`"
        )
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
    unfinished: list[Path] = []
    try:
        draft = path.with_name(f".ringdoctor-{os.urandom(8).hex()}")
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(draft, flags, 0o600 if private else 0o644)
        unfinished.append(draft)
        with open(descriptor, "wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(descriptor)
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
