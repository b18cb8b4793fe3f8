"""Timing commands beside their baselines."""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.lab.waiting import poll


@dataclass(frozen=True)
class Row:
    work: str
    result: str
    baseline: str
    ratio: str
    target: str

    def __str__(self) -> str:
        return f"| {self.work} | {self.result} | {self.baseline} | {self.ratio} | {self.target} |"


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def paired(ours: Callable[[], float], theirs: Callable[[], float], rounds: int) -> list[float]:
    """The two medians. They run in turn, after a round that warms the caches."""
    pairs = [(ours(), theirs()) for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*pairs, strict=True)]


def status_mb(pid: int, field: str) -> float:
    """VmHWM is the peak, VmRSS the present size. 0 once the process has ended."""
    try:
        rest = Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2]
    except OSError:
        return 0
    return int(rest.split()[0]) * 1024 / 1e6 if rest else 0


def peak_mb(process) -> float:
    """Waits for it to end."""
    peaks = [0.0]
    poll(lambda: peaks.append(status_mb(process.pid, "VmHWM")) or not peaks[-1], 600)
    process.wait()
    return max(peaks)


def cpu_s(stat: str) -> float:
    """Of a process and the children that it has waited for, from its /proc/PID/stat."""
    return sum(map(int, stat.rpartition(") ")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")
