"""gzip, zip and tar, streamed. Nothing is written to disk, so a member's name is only a label."""

import gzip
import io
import posixpath
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast

from ringdoctor.errors import InputError
from ringdoctor.inputs.members import (
    NOT_A_FILE,
    NOT_A_LOG,
    Budget,
    OverLimit,
    Unread,
    is_litter,
    is_no_log,
)
from ringdoctor.inputs.stream import File, Stream
from ringdoctor.limits import MAX_INDEX_BYTES, MAX_NESTING, MAX_PIPED_ZIP_BYTES, MIB
from ringdoctor.text import byte_size, clip, plain

_TAR_MAGIC_AT = 257
_ENCRYPTED_FLAG = 1
# What the standard library raises on bytes that are not what their format says.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    struct.error,
    EOFError,
    OSError,
    ValueError,
    IndexError,
    OverflowError,
    RuntimeError,
)


class BadArchive(InputError):
    """Nothing more of it can be trusted."""


def decompressed(file: File, budget: Budget) -> File:
    """The file itself, unless it is gzipped."""
    while file.stream.peek(2) == b"\x1f\x8b":
        file = _gunzipped(file, budget)
    return file


def archive_members(file: File, budget: Budget) -> Iterator[File | Unread] | None:
    """None if it is no archive. Each member can be read until the next is asked for."""
    start = file.stream.peek(tarfile.BLOCKSIZE)
    if start.startswith((b"PK\3\4", b"PK\5\6")):
        return _zip_members(file, budget)
    if start.startswith((b"ustar\0", b"ustar  \0"), _TAR_MAGIC_AT):
        return _tar_members(file, budget)
    return None


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = clip(str(error), 120) or "it ends too early"
        raise BadArchive(f"{name} is truncated or damaged: {cause}") from error


def _guarded(read: Callable[[int], bytes], name: str) -> Stream:
    return Stream(_damage_named(name)(read))


def _inner_depth(file: File) -> int:
    if file.depth >= MAX_NESTING:
        raise OverLimit(f"{file.name} is over the limit of {MAX_NESTING} nested archives")
    return file.depth + 1


def _gunzipped(file: File, budget: Budget) -> File:
    depth = _inner_depth(file)
    packed = gzip.GzipFile(mode="rb", fileobj=cast(BinaryIO, file.stream))

    def read(size: int) -> bytes:
        data = packed.read(size)
        budget.add_unpacked(len(data), depth)
        return data

    return File(file.name, _guarded(read, file.name), depth=depth)


def _member(
    archive: File, path: str, size_bytes: int, content: Callable[[], Stream] | None
) -> Iterator[File | Unread]:
    """`content` is None for what is no regular file."""
    name = f"{archive.name}/{clip(plain(posixpath.normpath(path).lstrip('/')), 1000)}"
    if is_litter(path):
        return
    if is_no_log(path):
        yield Unread(name, NOT_A_LOG)
    elif content is None:
        yield Unread(name, NOT_A_FILE)
    else:
        yield File(name, content(), size_bytes, _inner_depth(archive))


def _zip_members(file: File, budget: Budget) -> Iterator[File | Unread]:
    source = _Bounded(file.seekable or _in_memory(file), file.name)
    with _damage_named(file.name):
        if not zipfile.is_zipfile(source):
            raise EOFError("the list of members at its end is missing")
        archive = zipfile.ZipFile(cast(BinaryIO, source))
    entries = archive.infolist()
    budget.add_members(len(entries))
    budget.add_unpacked(sum(entry.file_size for entry in entries), _inner_depth(file))
    if any(entry.flag_bits & _ENCRYPTED_FLAG for entry in entries):
        raise BadArchive(f"{file.name} is encrypted: unpack it yourself, and name the folder")
    # zipfile puts no bound on what one block of bzip2 or LZMA unpacks to.
    if {entry.compress_type for entry in entries} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise BadArchive(
            f"{file.name} is not compressed with deflate: unpack it yourself, and name the folder"
        )
    for entry in entries:

        def content(entry: zipfile.ZipInfo = entry) -> Stream:
            with _damage_named(file.name):
                return _guarded(archive.open(entry).read, file.name)

        # The upper half of this field is the Unix mode.
        is_link = stat.S_ISLNK(entry.external_attr >> 16)
        if not entry.filename.endswith("/"):
            yield from _member(file, entry.filename, entry.file_size, None if is_link else content)


def _in_memory(file: File) -> BinaryIO:
    """A zip's index is at its end."""
    whole = io.BytesIO()
    while chunk := file.stream.read(MIB):
        whole.write(chunk)
        if whole.tell() > MAX_PIPED_ZIP_BYTES:
            raise OverLimit(
                f"{file.name} is over the limit of {byte_size(MAX_PIPED_ZIP_BYTES)} for a zip in "
                "a pipe or in another archive: save it as a file of its own"
            )
    return whole


def _tar_members(file: File, budget: Budget) -> Iterator[File | Unread]:
    source = _Bounded(cast(BinaryIO, _Forward(file.stream)), file.name)
    with _damage_named(file.name):
        archive = tarfile.TarFile(fileobj=cast(BinaryIO, source))
        for entry in archive:
            budget.add_members(1)
            budget.add_unpacked(entry.size, _inner_depth(file))

            def content(entry: tarfile.TarInfo = entry) -> Stream:
                return _guarded(cast(BinaryIO, archive.extractfile(entry)).read, file.name)

            if not entry.isdir():
                yield from _member(file, entry.name, entry.size, content if entry.isreg() else None)
        # tarfile takes a header that is missing or garbled for the archive's end.
        if source.last_read != bytes(tarfile.BLOCKSIZE):
            raise EOFError("a member's header is missing")
    # gzip's checksum comes last.
    file.stream.read(MIB)


class _Bounded:
    """zipfile and tarfile read an index or a header in one piece, whatever size it claims."""

    def __init__(self, source: BinaryIO, name: str) -> None:
        self._source, self._name = source, name
        self.seek, self.tell = source.seek, source.tell
        self.last_read = b""

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if size > MAX_INDEX_BYTES:
            raise OverLimit(
                f"{self._name} is over the limit of {byte_size(MAX_INDEX_BYTES)} for the list of "
                "its members: it has too many, or is damaged"
            )
        self.last_read = self._source.read(size)
        return self.last_read


class _Forward:
    """As much of a file as tarfile needs, to read each member in turn."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._position = 0

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("its members overlap")
        while self.read(min(position - self._position, MIB)):
            pass
