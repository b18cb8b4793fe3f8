"""Each check, beside the findings that only it makes. A new module here is found by itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.network import DIAL, INTERFACES, PATHS_SOUGHT, ROUTE, THUNDERBOLT_PORTS
from ringdoctor.sources.source import Source

Rule = Callable[[Facts], Iterable[Finding | Skip]]


class Occasion(Flag):
    """What a command has to judge."""

    # check and stress
    BEFORE_JOB = auto()
    # diagnose, watch and profile
    LIVE_JOB = auto()
    # explain, given anything but a bundle
    FILES = auto()
    ON_NODES = BEFORE_JOB | LIVE_JOB


@dataclass(frozen=True)
class Check:
    """A rule, with when it runs and what it reads. `@check` makes one."""

    rule: Rule
    # The names under which --only chooses it. With none, it always runs.
    groups: tuple[str, ...]
    on: Occasion
    # Without one of these it has no answer, and the report is incomplete.
    needs: Sequence[Source[object]]
    # These add to its answer. One that fails is only listed.
    uses: Sequence[Source[object]]
    # This is also asked before anything is collected, so it may go by the cluster alone.
    applies: Callable[[Facts], bool]


def check(
    *groups: str,
    on: Occasion = Occasion.BEFORE_JOB,
    needs: Sequence[Source[object]] = (),
    uses: Sequence[Source[object]] = (),
    applies: Callable[[Facts], bool] = lambda facts: True,
) -> Callable[[Rule], Check]:
    return lambda rule: Check(rule, groups, on, needs, uses, applies)


def several_nodes(facts: Facts) -> bool:
    return len(facts.nodes) > 1


def over_rdma(facts: Facts) -> bool:
    return facts.backend.uses_rdma and several_nodes(facts)


# What it takes to find the fabrics and to try their hops.
PATHS: tuple[Source[object], ...] = (PATHS_SOUGHT, INTERFACES)
PATH_DETAILS: tuple[Source[object], ...] = (ROUTE, DIAL, THUNDERBOLT_PORTS)
