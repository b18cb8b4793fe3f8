"""Finding what modules declare, so that no table has to list it."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import TypeVar

Value = TypeVar("Value")


def declared(kind: type[Value], *packages: str) -> list[Value]:
    """The top-level values of that type, in the order of the packages and of their modules."""
    values = (v for package in packages for v in _top_level(package) if isinstance(v, kind))
    return list({id(value): value for value in values}.values())


def _top_level(package: str) -> Iterator[object]:
    for module in pkgutil.iter_modules(importlib.import_module(package).__path__):
        yield from vars(importlib.import_module(f"{package}.{module.name}")).values()
