"""A log's text as its program printed it, of whatever size."""

import codecs
from collections.abc import Callable, Iterator

from ringdoctor.inputs.records import without_many_records, without_records
from ringdoctor.inputs.sieve import CHUNK_BYTES, excerpt, too_long
from ringdoctor.inputs.stream import File, Stream
from ringdoctor.inputs.wrapping import terminal_of, unwrapped_rows
from ringdoctor.limits import MAX_LOG_BYTES

# As much of a long log as decides whether all of it is rewritten, which is slower.
_SAMPLE_BYTES = 256 * 1024
_ZEROS = bytes(CHUNK_BYTES)


def skip_hole(file: File) -> None:
    """A log that was truncated under its writer starts with a NUL for each byte that it held."""
    # UTF-32's byte-order mark may start with two.
    if file.stream.peek(1) != b"\0" or file.stream.peek(4) == codecs.BOM_UTF32_BE:
        return
    for _ in range(MAX_LOG_BYTES // CHUNK_BYTES):
        if (chunk := file.stream.read(CHUNK_BYTES)) != _ZEROS:
            file.stream.put_back(chunk.lstrip(b"\0"))
            return
    raise too_long(file.name)


def log_text(file: File, whole_bytes: int) -> str:
    """Of a log longer than `whole_bytes`, only what the sieve keeps."""
    stream = file.stream
    if len(stream.peek(whole_bytes + 1)) > whole_bytes:
        sample = _decoded(stream.peek(_SAMPLE_BYTES)).rpartition("\n")[0]
        # The sieve cannot see a needle that is cut in two, or a traceback inside a record.
        if without_records(sample) != sample:
            stream = _rewritten(file, without_many_records)
        elif terminal := terminal_of(sample):
            stream = _rewritten(file, terminal.joined)
    content = excerpt(stream.read(whole_bytes + 1), stream, file.name, whole_bytes)
    text = without_records(_decoded(content))
    joined = unwrapped_rows(text)
    # A terminal wraps records too.
    return text if joined is text else without_records(joined)


def _decoded(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def _rewritten(file: File, rewrite: Callable[[str], str]) -> Stream:
    pieces = (rewrite(_decoded(piece)).encode() for piece in _whole_lines(file))
    ready = bytearray()

    def read(size: int) -> bytes:
        while len(ready) < size and (piece := next(pieces, None)) is not None:
            ready.extend(piece)
        data = bytes(ready[:size])
        del ready[:size]
        return data

    return Stream(read)


def _whole_lines(file: File) -> Iterator[bytes]:
    """Each piece ends with the shortest of its last rows, which a terminal has not cut."""
    total = 0
    while len(piece := file.stream.read(CHUNK_BYTES)) == CHUNK_BYTES:
        rows = piece.rsplit(b"\n", 200)
        if len(rows) > 2:
            last = min(range(len(rows) // 2, len(rows) - 1), key=lambda n: len(rows[n]))
            rest = b"\n".join(rows[last + 1 :])
            file.stream.put_back(rest)
            piece = piece[: len(piece) - len(rest)]
        total += len(piece)
        if total > MAX_LOG_BYTES:
            raise too_long(file.name)
        yield piece
    yield piece
