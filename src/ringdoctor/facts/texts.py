"""Logs, stack dumps and crash reports, from the user's files and from the nodes."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from ringdoctor.cluster.hostfile import LaunchFlags, decode_document, parse_cluster
from ringdoctor.cluster.model import Cluster
from ringdoctor.errors import InputError
from ringdoctor.parse.crashes import Crash, parse_crash
from ringdoctor.parse.log import Log, parse_log
from ringdoctor.parse.stacks import Dump, parse_dumps

_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])(?:rank|r)[-_. ]?(\d{1,5})(?!\d)")


@dataclass(eq=False)
class Text:
    name: str
    content: str
    # Who wrote it, as far as that is known.
    host: str = ""
    rank: int | None = None
    system: str = ""

    @cached_property
    def log(self) -> Log:
        return parse_log(self.content, self.system)

    @cached_property
    def crash(self) -> Crash | None:
        return parse_crash(self.content)

    @cached_property
    def dumps(self) -> list[Dump]:
        """The frames of a crash are not those of a hang."""
        return [] if self.crash else parse_dumps(self.content)


def file_text(name: str, content: str, hosts: list[str]) -> Text:
    """A file called `rank2.log`, or after one of the hosts, is taken as that rank's."""
    text = Text(name, content)
    base = os.path.basename(name)
    numbered = _RANK_IN_NAME.search(base)
    stem = base.rpartition(".")[0] or base
    placed = {placement.rank for placement in text.log.placements}
    if len(placed) == 1:
        text.rank = placed.pop()
    elif any(exit.rank is not None for exit in text.log.exits):
        return text
    elif numbered:
        text.rank = int(numbered[1])
    elif hosts.count(stem) == 1:
        text.rank = hosts.index(stem)
    if text.rank is not None and text.rank < len(hosts):
        text.host = hosts[text.rank]
    return text


def cluster_of_ring_file(content: str, name: str) -> Cluster | None:
    """None for one rank's view under exo, which says too little to be judged by itself."""
    try:
        cluster = parse_cluster(decode_document(content, name), name, LaunchFlags())
    except InputError:
        return None
    return cluster if cluster.members[0].addresses else None
