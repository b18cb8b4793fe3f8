"""Grouping what is alike, and finding the odd one out."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TypeVar

Key = TypeVar("Key")

Value = TypeVar("Value", bound=Hashable)


def grouped(values: Mapping[Key, Value]) -> dict[Value, list[Key]]:
    """The keys that share each value, the largest group first."""
    groups: dict[Value, list[Key]] = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return dict(sorted(groups.items(), key=lambda pair: -len(pair[1])))


def odd_ones(values: Mapping[Key, Value]) -> list[Key]:
    """Those that differ from the largest group. All of them, if no group is the largest."""
    groups = list(grouped(values).values())
    if len(groups) > 1 and len(groups[0]) == len(groups[1]):
        return list(values)
    return [key for group in groups[1:] for key in group]
