"""The drawing of a ring at the terminal."""

import io

from rich.console import Console

from ringdoctor.report import terminal
from ringdoctor.report.model import FabricRow, HopRow, Report


def _drawn(states):
    size = len(states)
    hops = tuple(
        HopRow(f"n{rank}", f"n{(rank + 1) % size}", rank, (rank + 1) % size, "10.0.0.1:1", state)
        for rank, state in enumerate(states)
    )
    report = Report(
        command="check",
        status="healthy",
        verdict="",
        findings=[],
        nodes=[],
        processes=[],
        skipped=[],
        fabrics=[FabricRow("10.0.0.0/24", "ethernet", True, (), hops=hops)],
    )
    page = io.StringIO()
    terminal.show(report, Console(file=page, width=100), verbose=False)
    return page.getvalue()


def test_a_ring_that_is_drawn_in_part_says_how_many_hops_are_left_out():
    assert "… and 4 more hops" in _drawn(["ok", "dropped"] * 10)


def test_a_large_ring_of_alike_hops_is_drawn_whole():
    assert "more hop" not in _drawn(["ok"] * 20)
