"""Nodes that are short of memory."""

from collections.abc import Iterator

from ringdoctor.checks import Occasion, check
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.setup import MEMORY_PRESSURE
from ringdoctor.parse.system import Memory, parse_wired_bytes
from ringdoctor.report.model import Finding
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, When, from_text
from ringdoctor.sources.system import MEMORY
from ringdoctor.text import byte_size

# The driver's panics were reported with nearly all memory wired.
_RISKY_WIRED_SHARE = 0.95
# What can be wired and still leave macOS enough.
_SAFE_WIRED_SHARE = 0.9

WIRED_BYTES = Source(
    "memory",
    macos=Query("vm_stat", from_text(parse_wired_bytes), FIXED_FORMAT, ("vm_stat",)),
    when=When.EACH_LOOK,
)


@check("mac", needs=[MEMORY], uses=[WIRED_BYTES])
def short_memory(facts: Facts) -> Iterator[Finding]:
    return _shortages(facts)


@check(on=Occasion.LIVE_JOB, uses=[MEMORY, WIRED_BYTES])
def short_memory_in_a_stall(facts: Facts) -> Iterator[Finding]:
    """A large model fills its nodes on purpose, so this is not told of a job that moves."""
    if not facts.jobs or not all(job.moved for job in facts.jobs):
        yield from _shortages(facts)


def safe_wired_bytes(memory: Memory) -> int:
    return int(_SAFE_WIRED_SHARE * memory.total_bytes)


def wired_limit_command(host: str, limit_mib: int) -> str:
    return on_host(host, "sudo", "sysctl", f"iogpu.wired_limit_mb={limit_mib}")


def _shortages(facts: Facts) -> Iterator[Finding]:
    for node in facts.reached:
        if (memory := node.memory) is None:
            continue
        wired = node.read(WIRED_BYTES)
        figures = f"{byte_size(memory.total_bytes)}, {byte_size(memory.swap_used_bytes)} swapped"
        figures += f", {byte_size(wired)} wired" if wired else ""
        if memory.under_pressure:
            summary, fix = f"{node.host} is under memory pressure", ""
        elif memory.wired_limit_bytes > _RISKY_WIRED_SHARE * memory.total_bytes:
            limit = byte_size(memory.wired_limit_bytes)
            summary = f"{node.host} lets the GPU wire {limit}, which leaves macOS too little"
            fix = wired_limit_command(node.host, safe_wired_bytes(memory) >> 20)
        elif memory.swap_used_bytes > memory.total_bytes / 4:
            summary, fix = f"{node.host} has swapped out over a quarter of its memory", ""
        else:
            continue
        evidence = [quote(node.host, "memory", figures)]
        yield finding(
            MEMORY_PRESSURE, summary, "warning", hosts=[node.host], evidence=evidence, fix=fix
        )
