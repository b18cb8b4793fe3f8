"""What Open MPI's tools print, and what `node/mpi_rank.py` reports."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ringdoctor.parse.strict import strict
from ringdoctor.text import clip, plain

# From 5.0 a space follows the tag, and the job's number may be a name.
_TAG = re.compile(r"\[[^][\s]{1,300},(\d{1,5})\]<std(out|err)>: ?")
_VERSION = re.compile(r"\((?:Open MPI|OpenRTE)\) (\d+\.\d+[\w.]*)|^Open MPI v(\d+\.\d+[\w.]*)")
# In lowered text. Not the rank that is "calling abort", which may only have lost its peer.
_SIGNALLED = re.compile(
    r"noticed that process rank (\d{1,5}) with pid \d+ on\s+node\s+\S+\s+exited\s+on\s+"
    r"signal\s+(\d{1,3})"
)
_FAILED = re.compile(r"process name: \[\S{1,300},(\d{1,5})\]\s+exit code:\s+(\d{1,3})")
_HUNG_UP = re.compile(
    r"An error occurred in Socket closed\s.{0,300}?reported by process \[\d+,(\d{1,5})\]", re.DOTALL
)
_ABORTED = re.compile(r"due to process rank (\d{1,5}) with PID \d+ on\s+node\s+\S+\s+calling")
# The help texts' proc-exit-no-sync, which 4.1 and 5.0 wrap at different words.
_IMPROPER = re.compile(
    r"exited due to process rank (\d{1,5}) with PID \d+ on\s+node\s+\S+\s+exiting\s+improperly"
)


@dataclass(frozen=True)
class HangUps:
    """What ranks said when a peer closed its connection."""

    noticed_by: frozenset[int]
    # The hosts of the peers, where Open MPI named them.
    peers: frozenset[str]
    line: str


@dataclass(frozen=True)
class Mpirun:
    """The answer to `mpirun --version`."""

    first_line: str
    # Empty if it is not Open MPI's.
    version: str


class MpiLibrary(msgspec.Struct, frozen=True):
    """The library that one rank's MLX looked for."""

    name: str
    usable: bool
    # Its own word, if it could be loaded. Otherwise the loader's complaint.
    version: str = ""
    error: str = ""


def open_mpi_version(text: str) -> str:
    match = _VERSION.search(plain(text))
    return (match[1] or match[2]) if match else ""


def parse_mpirun_version(text: str) -> Mpirun:
    return Mpirun(clip(plain(text).strip().partition("\n")[0], 200), open_mpi_version(text))


@strict
def parse_mpi_library(text: str) -> MpiLibrary:
    return msgspec.json.decode(text, type=MpiLibrary)


def parse_libmpi_name(text: str) -> str:
    """From `ldd` or `otool -L` of ompi_info, as mlx.launch's get_mpi_libname reads it."""
    line = next((line for line in plain(text).splitlines() if "libmpi" in line), "")
    return "".join(line.split()[:1]).removeprefix("@rpath/")


def untagged(line: str) -> list[tuple[int | None, bool, str]]:
    """Under --tag-output: whose it is (None for mpirun's own), whether it is stderr, and its text.

    One rank's line may follow another's unfinished one, or the NUL that ends a warning.
    """
    own, *rest = _TAG.split(line.replace("\0", ""))
    tagged = zip(rest[::3], rest[1::3], rest[2::3], strict=True)
    parts: list[tuple[int | None, bool, str]] = [(None, True, own)] if own else []
    return parts + [(int(rank), stream == "err", text) for rank, stream, text in tagged]


def mpirun_exits(lowered: str) -> Iterator[tuple[int, int, re.Match[str]]]:
    """The rank that mpirun saw fail first, and its code, which is negative for a signal."""
    for sign, pattern in ((-1, _SIGNALLED), (1, _FAILED)):
        yield from ((int(m[1]), sign * int(m[2]), m) for m in pattern.finditer(lowered))


def improper_exit(text: str) -> tuple[int, str] | None:
    """The rank that exited without MPI_Finalize, and mpirun's words. An abort can look the same."""
    match = _IMPROPER.search(text)
    if match is None or int(match[1]) in parse_hang_ups(text).noticed_by:
        return None
    return int(match[1]), " ".join(match[0].split())


def parse_hang_ups(text: str) -> HangUps:
    """The rank that mpirun then blames for "calling abort" has only noticed, too."""
    text = plain(text) if "Socket closed" in text else ""
    reports = list(_HUNG_UP.finditer(text))
    noticed = [*(report[1] for report in reports), *_ABORTED.findall(text)]
    return HangUps(
        frozenset(map(int, noticed)),
        frozenset(re.findall(r"Peer host: +(\S+)", text)),
        " ".join(reports[0][0].split()) if reports else "An error occurred in Socket closed",
    )
