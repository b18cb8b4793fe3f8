"""The report's tables as plain strings, so that every renderer words them alike."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ringdoctor.report.model import (
    AllSumResult,
    FenceResult,
    Finding,
    GpuRow,
    HopRow,
    NodeRow,
    ProcessRow,
    Report,
)
from ringdoctor.text import (
    byte_size,
    clip,
    counted,
    figure,
    link_speed,
    listing,
    plain,
    rank_listing,
    with_unit,
)

_ROWS_SHOWN = 40
_CELL_LENGTH = 300
# Up to this many ranks, each has a row of its own.
_FEW_RANKS = 8
_HASH_LENGTH = 8

_Item = TypeVar("_Item")


class Table(NamedTuple):
    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]


def blame(finding: Finding) -> str:
    """`rank 2 on node2`, `node1 and node2`, or nothing if no one is to blame."""
    ranks = rank_listing(finding.ranks) if finding.ranks else ""
    return _cell(" on ".join(filter(None, [ranks, listing(finding.hosts)])))


def rank_numbers(ranks: Sequence[int]) -> str:
    """`0-5 and 7`, for a column whose header already says that they are ranks."""
    return rank_listing(ranks).partition(" ")[2]


def node_table(report: Report) -> Table:
    rows = [
        (listing(node.host for node in alike), *_node_cells(alike[0]))
        for alike in _grouped(report.nodes, _node_cells)
    ]
    return table_of("Nodes", ("Nodes", "OS", "Hardware", "MLX", "GPU", "Python"), rows)


def interface_table(report: Report) -> Table:
    rows = [
        (
            node.host,
            interface.name,
            interface.kind,
            listing(interface.addresses),
            str(interface.mtu),
            link_speed(interface.speed_mbps),
        )
        for node in report.nodes
        for interface in node.interfaces
    ]
    return table_of("Interfaces", ("Node", "Interface", "Kind", "Addresses", "MTU", "Speed"), rows)


def fabric_table(report: Report) -> Table:
    rows = [
        (
            fabric.name,
            fabric.kind,
            "yes" if fabric.in_use else "no",
            with_unit(fabric.rtt_ms, "ms"),
            *_all_sum_cells(fabric.all_sum),
            _fence_cell(fabric.fence),
        )
        for fabric in report.fabrics
    ]
    header = ("Fabric", "Kind", "In use", "RTT", "all_sum", "Latency", "Bus bandwidth", "Fence")
    return table_of("Fabrics", header, rows)


def hop_table(report: Report) -> Table:
    """The hops that were measured, the slow ones first so that none is cut off."""
    hops = [(f.name, h) for f in report.fabrics for h in f.hops if h.measured_mbps is not None]
    rows = [
        (
            name,
            hop.source,
            hop.target,
            link_speed(hop.nominal_mbps),
            link_speed(hop.measured_mbps),
            link_speed(hop.measured_back_mbps),
            hop_state(hop),
        )
        for name, hop in sorted(hops, key=lambda pair: not pair[1].slow)
    ]
    return table_of("Hops", ("Fabric", "From", "To", "Nominal", "Measured", "Back", "State"), rows)


def hop_state(hop: HopRow) -> str:
    return "slow" if hop.slow else hop.state


def hop_speeds(hop: HopRow) -> tuple[str, str]:
    """What its slower way carried, and its nominal rate. Either may be empty."""
    ways = [mbps for mbps in (hop.measured_mbps, hop.measured_back_mbps) if mbps is not None]
    measured = (link_speed(min(ways)) or "0 Mbit/s") if ways else ""
    return measured, link_speed(hop.nominal_mbps or hop.speed_mbps)


def size_table(report: Report) -> Table:
    """The columns of nccl-tests, but in gigabits, as links are rated."""
    rows = [
        (
            fabric.name,
            byte_size(size.size_bytes),
            figure(size.time_us),
            figure(size.algbw_gbps),
            figure(size.busbw_gbps),
            str(size.wrong),
        )
        for fabric in report.fabrics
        if fabric.all_sum
        for size in fabric.all_sum.sizes
    ]
    header = ("Fabric", "Size", "Time (µs)", "algbw (Gbit/s)", "busbw (Gbit/s)", "Wrong")
    return table_of("all_sum by message size", header, rows)


def process_table(report: Report) -> Table:
    if len(report.processes) > _FEW_RANKS:
        groups = _grouped(report.processes, lambda process: (process.job, process.state))
    else:
        groups = [[process] for process in report.processes]
    several_jobs = len({process.job for process in report.processes}) > 1
    rows = [(str(alike[0].job) if several_jobs else "", *_process_cells(alike)) for alike in groups]
    header = ("Job", "Rank", "Node", "PID", "State", "Waits for", "Quiet", "Python line")
    return table_of("Ranks", header, rows)


def cable_table(report: Report) -> Table:
    rows = [
        (
            f"{cable.hosts[0]} {cable.interfaces[0]}",
            f"{cable.hosts[1]} {cable.interfaces[1]}",
            link_speed(cable.speed_gbps * 1000),
        )
        for cable in report.cables
    ]
    return table_of("Thunderbolt cables", ("From", "To", "Speed"), rows)


def stress_table(report: Report) -> Table:
    rows = [
        (
            run.fabric,
            f"{run.rows}x{run.dim}, {counted(run.layers, 'layer')}",
            byte_size(run.message_bytes),
            _fast_synch_cell(run.fast_synch, run.fast_synch_applied),
            run.outcome,
            f"{run.steps:,}",
            with_unit(run.seconds, "s"),
            ", ".join(f"{name} {figure(time_ms)}" for name, time_ms in run.step_ms.items()),
        )
        for run in report.stress
    ]
    header = ("Fabric", "Shape", "Message", "Fast synch", "Outcome", "Steps", "Time", "Step (ms)")
    return table_of("Stress", header, rows)


def change_table(report: Report, most: int = _ROWS_SHOWN) -> Table:
    rows = [
        (listing(c.host for c in alike) or "all", alike[0].what, alike[0].before, alike[0].after)
        for alike in _grouped(report.changes, lambda c: (c.what, c.before, c.after))
    ]
    return table_of("Changes", ("Nodes", "What", "Before", "After"), rows, most)


def skip_table(report: Report) -> Table:
    rows = [
        (alike[0].check, listing(skip.host for skip in alike if skip.host), alike[0].reason)
        for alike in _grouped(report.skipped, lambda skip: (skip.check, skip.reason))
    ]
    title = "Not compared" if report.command == "compare" else "Not examined"
    return table_of(title, ("Check", "Nodes", "Reason"), rows)


def table_of(
    title: str, header: tuple[str, ...], rows: Sequence[tuple[str, ...]], most: int = _ROWS_SHOWN
) -> Table:
    shown = [tuple(map(_cell, row)) for row in rows[:most]]
    if not shown:
        return Table(title, header, [])
    kept = [column for column in range(len(header)) if any(row[column] for row in shown)]
    shown = [tuple(row[column] for column in kept) for row in shown]
    if len(rows) > most:
        shown.append((f"… and {len(rows) - most:,} more", *[""] * len(kept))[: len(kept)])
    return Table(title, tuple(header[column] for column in kept), shown)


def _cell(text: str) -> str:
    return clip(" ".join(plain(text).split()), _CELL_LENGTH)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _node_cells(node: NodeRow) -> tuple[str, ...]:
    if not node.reached:
        return ("not reached", "", "", "", "")
    system = {"macos": "macOS", "linux": "Linux"}.get(node.os or "", node.os or "")
    # Whole GiB, since Linux reports a slightly different total on each of two alike machines.
    memory = f"{node.memory_bytes / 2**30:,.0f} GiB" if node.memory_bytes else ""
    library = f"(libmlx {node.libmlx_sha256[:_HASH_LENGTH]})" if node.libmlx_sha256 else ""
    return (
        node.os_version if system in node.os_version else f"{system} {node.os_version}",
        ", ".join(filter(None, [node.hardware, memory])),
        f"{node.mlx or ''} {library}",
        _gpu_cell(node.gpu),
        node.python,
    )


def _gpu_cell(gpu: GpuRow | None) -> str:
    if gpu is None:
        return ""
    return f"{gpu.state} ({gpu.name})" if gpu.name else gpu.state


def _all_sum_cells(result: AllSumResult | None) -> tuple[str, str, str]:
    if result is None:
        return ("", "", "")
    return (
        "ok" if result.ok else "failed",
        with_unit(result.latency_us, "µs"),
        with_unit(result.busbw_gbps, "Gbit/s"),
    )


def _fence_cell(result: FenceResult | None) -> str:
    if result is None:
        return ""
    return f"{'ok,' if result.ok else 'failed after'} {counted(result.iterations, 'iteration')}"


def _fast_synch_cell(asked: bool, applied: Sequence[int]) -> str:
    if applied:
        return f"on for {rank_listing(applied)}"
    return "asked for, not applied" if asked else "off"


def _process_cells(alike: Sequence[ProcessRow]) -> tuple[str, ...]:
    ranks = [process.rank for process in alike if process.rank is not None]
    awaited = {rank for process in alike for rank in process.waits_for}
    outside = sorted(awaited.difference(ranks))
    waits_for = [rank_listing(outside)] if outside else []
    if len(alike) > 1 and len(outside) < len(awaited):
        waits_for.append("each other")
    quiet_s = [process.quiet_s for process in alike if process.quiet_s is not None]
    lines = list(dict.fromkeys(process.python_line for process in alike if process.python_line))
    return (
        rank_numbers(ranks) if ranks else "unknown",
        listing(process.host for process in alike),
        str(alike[0].pid) if len(alike) == 1 and alike[0].pid else "",
        alike[0].state,
        "; ".join(waits_for),
        with_unit(min(quiet_s, default=None), "s"),
        f"{lines[0]} and {counted(len(lines) - 1, 'other')}" if len(lines) > 1 else "".join(lines),
    )
