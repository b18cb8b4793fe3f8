"""Disks that are nearly full."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.checks import check
from ringdoctor.errors import ParseError
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.report.model import Finding
from ringdoctor.sources.source import Query, Source, When, from_text
from ringdoctor.text import byte_size

DISK_NEARLY_FULL = Kind(
    "disk-nearly-full",
    "A disk is nearly full",
    "mlx.launch writes each rank's hostfile to a temporary file, models are downloaded into the "
    "home directory, and macOS swaps to the same disk. A rank that cannot write fails at start-up "
    "or at its first checkpoint, and the others wait for it.",
    "Free some space. Old models in ~/.cache/huggingface are often the largest files.",
    Proof.FAULT,
    Stage.RISK,
    explains=("rank-startup-failed",),
)

# Both, since a small tmpfs that is empty is fine, and so is a large disk with 5% left.
_LITTLE_BYTES = 2 << 30
_LITTLE_SHARE = 0.05
# POSIX fixes the columns of `df -P`. A filesystem's name and its mount point may hold spaces.
_ROW = re.compile(r"(?m)^.*? +\d+ +(\d+) +(-?\d+) +(?:\d+%|-) +(/.*?)\r?$")


class Disk(NamedTuple):
    mount_point: str
    used_bytes: int
    free_bytes: int


def parse_df(text: str) -> list[Disk]:
    """Read `df -Pk`. A filesystem that holds several of the paths is given once."""
    disks = {
        at: Disk(at, int(used) << 10, max(int(free), 0) << 10)
        for used, free, at in _ROW.findall(text)
    }
    if not disks:
        raise ParseError("no filesystem")
    return list(disks.values())


# A login starts in the home directory.
DISKS = Source(
    "disk",
    any_os=Query(
        "df",
        from_text(parse_df),
        argv=("df", "-Pk", ".", "/tmp"),
        # The first column may name a file server.
        keep=r"(?m) +\d+ +\d+ +-?\d+ +(?:\d+%|-) +/.*",
    ),
    when=When.ON_LOGIN,
)


@check("disk", needs=[DISKS])
def full_disks(facts: Facts) -> Iterator[Finding]:
    for node in facts.reached:
        for disk in filter(_is_nearly_full, node.read(DISKS) or ()):
            free, used = byte_size(disk.free_bytes), byte_size(disk.used_bytes)
            yield finding(
                DISK_NEARLY_FULL,
                f"{node.host} has only {free} free on {disk.mount_point}",
                "warning",
                hosts=[node.host],
                ranks=facts.ranks_on([node.host]),
                evidence=[quote(node.host, "df", f"{disk.mount_point}: {used} used, {free} free")],
                fix=on_host(node.host, "du", "-xh", "-d", "2", disk.mount_point),
            )


def _is_nearly_full(disk: Disk) -> bool:
    return disk.free_bytes < min(_LITTLE_BYTES, _LITTLE_SHARE * (disk.used_bytes + disk.free_bytes))
