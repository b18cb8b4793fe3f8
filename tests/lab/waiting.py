"""Waiting for a state rather than for a length of time."""

import time
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


def poll(condition: Callable[[], Value], timeout_s: float) -> Value:
    """The condition's first true value, or its last false one."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return value


def wait_until(condition: Callable[[], Value], timeout_s: float = 30, what: str = "") -> Value:
    if value := poll(condition, timeout_s):
        return value
    raise TimeoutError(f"waited {timeout_s:g} s for {what or condition}")
