"""A bug in one rule costs that rule only, and the report says so."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ringdoctor.errors import describe_bug
from ringdoctor.report.model import Skip

Item = TypeVar("Item")
# The names of the skips that say a run was cut short: by a bug, or by the user.
INTERNAL, INTERRUPTED = "internal", "run"


def bug_skip(name: str, error: Exception) -> Skip:
    return Skip(INTERNAL, "", f"{name} failed with {describe_bug(error)}", vital=True)


def isolated(name: str, produce: Callable[[], Iterable[Item]]) -> Iterator[Item | Skip]:
    """What it produced before it failed is kept."""
    try:
        yield from produce()
    except Exception as error:
        yield bug_skip(name, error)
