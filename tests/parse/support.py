"""The data-only cases, and how a parsed value is compared with an expected one.

A case is `cases/MODULE.FUNCTION/NAME.case`: a JSON header, a line of `---`, then the tool's
output. The header has `origin`, and `expected` or `error`. It may add `arguments`, or `files`
for a parser that reads those instead of text.
"""

import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import pytest
from hypothesis import HealthCheck, settings

SHARED = Path(__file__).parents[3] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="there is no ../shared")


def seeded(examples: int = 40) -> settings:
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def parser_named(name: str) -> Callable[..., Any]:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"ringdoctor.parse.{module}"), function)


@dataclass(frozen=True)
class Case:
    parser: str
    name: str
    header: dict[str, Any]
    text: str

    def __str__(self) -> str:
        return f"{self.parser}/{self.name}"

    def parse(self, change: Callable[[str], str] = str) -> Any:
        files = {path: change(text) for path, text in self.header.get("files", {}).items()}
        parser = parser_named(self.parser)
        return parser(files or change(self.text), *self.header.get("arguments", ()))


def _load(path: Path) -> Case:
    header, _, text = path.read_text(encoding="utf-8").partition("\n---\n")
    return Case(path.parent.name, path.stem, json.loads(header), text)


CASES = [_load(path) for path in sorted(Path(__file__).parent.glob("cases/*/*.case"))]


def seen_as(value: Any, expected: Any) -> Any:
    """`value` as JSON, with only those attributes of an object that `expected` names."""
    if isinstance(value, dict) and isinstance(expected, dict):
        return {str(key): seen_as(item, expected.get(str(key))) for key, item in value.items()}
    if value is not None and isinstance(expected, dict):
        return {name: seen_as(getattr(value, name), item) for name, item in expected.items()}
    if isinstance(value, list | tuple | frozenset) and isinstance(expected, list):
        items = sorted(value) if isinstance(value, frozenset) else list(value)
        return [*map(seen_as, items, expected), *items[len(expected) :]]
    if isinstance(value, Enum):
        return value.value
    is_address = not isinstance(value, int | float | None) and isinstance(expected, str)
    return str(value) if is_address else value
