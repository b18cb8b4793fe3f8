"""Two runs side by side: which node is which, and what is noted as they are compared."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.report.model import Change, Skip

# The skip which says that each bundle has pseudonyms of its own.
REDACTED_APART = "redaction"


class Weight(IntEnum):
    """From the most suspicious kind of change to the least."""

    NEW_ERROR = auto()
    NEW_WARNING = auto()
    NODES = auto()
    SYSTEM = auto()
    MLX = auto()
    VARIABLES = auto()
    ADDRESSES = auto()
    ROUTES = auto()
    CABLES = auto()
    MTU = auto()
    SLOWER = auto()
    # These seldom break a job, or are good news.
    OTHER_PACKAGES = auto()
    NEW_INFO = auto()
    BETTER = auto()


class Difference(NamedTuple):
    weight: Weight
    change: Change


@dataclass(frozen=True)
class Pair:
    old: Facts
    new: Facts
    # For each node that both have, its name in the newer by its name in the older.
    names: Mapping[str, str]
    redacted_apart: bool

    def renamed(self, host: str) -> str:
        """Reports name a node as the newer run does."""
        return self.names.get(host, host)

    @property
    def reached(self) -> list[tuple[NodeFacts, NodeFacts]]:
        nodes = ((self.old.nodes[old], self.new.nodes[new]) for old, new in self.names.items())
        return [(old, new) for old, new in nodes if old.reached and new.reached]


def one_sided(check: str, host: str, what: str, *, in_old: bool) -> Skip:
    return Skip(check, host, f"only the {'older' if in_old else 'newer'} bundle has {what}")


def pair_nodes(old: Facts, new: Facts, *, by_rank: bool) -> dict[str, str]:
    """Empty for different clusters. A machine may have been reached under another name."""
    if by_rank:
        return dict(zip(old.nodes, new.nodes, strict=False))
    names = {host: host for host in old.nodes if host in new.nodes}
    # One replaced machine is a change. If all are others, the names were only `localhost` or such.
    if all(_are_other_machines(old.nodes[host], new.nodes[host]) for host in names):
        names = {}
    for host, node in old.nodes.items():
        for other in new.nodes.values():
            if host not in names and other.host not in names.values() and _is_same(node, other):
                names[host] = other.host
    return {host: names[host] for host in old.nodes if host in names}


def _macs(node: NodeFacts) -> set[str]:
    """Bridges for containers have the same ones on many machines, and loopback has zeros."""
    real = (found for found in node.interfaces.values() if found.addresses and not found.host_only)
    return {found.mac for found in real if found.mac.strip("0:")}


def _is_same(one: NodeFacts, other: NodeFacts) -> bool:
    if _macs(one) and _macs(other):
        return not _macs(one).isdisjoint(_macs(other))
    return bool(
        one.greeting and other.greeting and one.greeting.hostname == other.greeting.hostname
    )


def _are_other_machines(one: NodeFacts, other: NodeFacts) -> bool:
    """A Mac's name changes with its network, and a container's MACs with each start."""
    if not (one.greeting and other.greeting):
        return False
    return one.greeting.hostname != other.greeting.hostname and not _is_same(one, other)
