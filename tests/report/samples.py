"""Synthetic reports for the renderers' tests."""

import msgspec

from ringdoctor.report import model
from ringdoctor.report.model import Finding, ProcessRow, Quote, Report

# Fields that only ever hold one of a few words of our own.
_OWN_WORDS = ("status", "severity", "confidence")


def report(**fields) -> Report:
    empty = {"findings": [], "nodes": [], "processes": [], "skipped": [], "fabrics": []}
    about = {"command": "check", "status": "healthy", "verdict": "All is well."}
    return Report(**{**empty, **about, "version": "1.0", "date": "2026-01-02", **fields})


def node(index: int, mlx: str = "0.32.5") -> model.NodeRow:
    return model.NodeRow(
        f"node{index}",
        True,
        "macos",
        mlx,
        "26.2",
        "Apple M3 Ultra",
        512 * 2**30,
        "/opt/venv/bin/python",
        "5ca1ab1e" * 8,
        model.GpuRow("healthy"),
        (model.InterfaceRow("en2", "thunderbolt", (f"10.0.0.{index % 250}/24",), 1500, 80_000),),
    )


def fabric(size: int, name: str = "10.0.0.0/24", peak_gbps: float = 32, dropped: int | None = None):
    hops = tuple(
        model.HopRow(
            f"node{rank}",
            f"node{(rank + 1) % size}",
            rank,
            (rank + 1) % size,
            "10.0.0.1:32323",
            "dropped" if rank == dropped else "ok",
            "en2",
            "thunderbolt",
            80_000,
        )
        for rank in range(size)
    )
    sizes = tuple(
        model.SizeResult(size_bytes, 310, share * peak_gbps / 1.5, share * peak_gbps, 0)
        for size_bytes, share in ((2**12, 0.01), (2**18, 0.3), (2**22, 0.85), (2**25, 1))
    )
    all_sum = model.AllSumResult(True, 310, peak_gbps, sizes)
    fence = model.FenceResult(True, 40)
    return model.FabricRow(name, "thunderbolt", True, (), 0.4, all_sum, fence, hops)


def dropped_port(size: int = 4, source: int = 0) -> Report:
    finding = Finding(
        "port-unreachable",
        "error",
        "confirmed",
        f"node{source} cannot reach node{source + 1}: its packets are dropped",
        (f"node{source}", f"node{source + 1}"),
        (source, source + 1),
        evidence=(Quote(f"node{source}", "dial", "10.0.0.2:32324: dropped"),),
        fix="Allow TCP port 32324.",
    )
    spare = msgspec.structs.replace(fabric(size, "192.168.1.0/24", 9), in_use=False)
    return report(
        status="problems",
        verdict="One hop is blocked.",
        findings=[finding],
        nodes=[node(index) for index in range(size)],
        fabrics=[fabric(size, dropped=source), spare],
        invocation="ringdoctor check hosts.json",
    )


def stopped_rank(size: int = 4, culprit: int = 1) -> Report:
    others = tuple(rank for rank in range(size) if rank != culprit)
    finding = Finding(
        "rank-stopped",
        "error",
        "confirmed",
        f"Rank {culprit} is stopped",
        (f"node{culprit}",),
        (culprit,),
        others,
        (Quote(f"node{culprit}", "threads", "all 9 threads are in state T"),),
        f"Resume it with `SIGCONT`:\n$ ssh node{culprit} kill -CONT 812\nThen look again.",
    )
    processes = [
        ProcessRow(f"node{rank}", 812, rank, "stopped", quiet_s=41)
        if rank == culprit
        else ProcessRow(f"node{rank}", 812, rank, "waiting", 0, ((rank - 1) % size,), 41)
        for rank in range(size)
    ]
    threads = ("waiting in eval", "in all_sum", "socket worker polling")
    frames = ("mlx::core::eval(std::vector<array>)", "mlx::core::array::wait()")
    return report(
        command="diagnose",
        status="problems",
        verdict=f"The job hangs because rank {culprit} is stopped.",
        findings=[finding],
        nodes=[node(index) for index in range(size)],
        processes=processes,
        stacks=[model.StackGroup((), others, threads, "train.py:41 in <module>", frames)],
        skipped=[model.Skip("gpu-power", f"node{n}", "needs --sudo") for n in range(size)],
        invocation="ringdoctor diagnose --hostfile hosts.json",
    )


def everything() -> Report:
    """A report with every section."""
    step_ms = {"p50": 1.5, "p99": 12.25}
    run = model.StressRow(
        "10.0.0.0/24", 8, 4096, 2, 65536, True, (0, 1), "survived", 1200, 3, step_ms, "stress -n 8"
    )
    return msgspec.structs.replace(
        stopped_rank(),
        fabrics=dropped_port().fabrics,
        cables=[model.CableRow(("node0", "node1"), ("en2", "en3"), 80)],
        stress=[run],
        notes=["A note."],
    )


def filled_with(text: str) -> Report:
    """`everything`, with `text` in every field that could come from outside."""

    def fill(value, name=""):
        if isinstance(value, dict):
            return {key: fill(item, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [fill(item) for item in value]
        return text if isinstance(value, str) and name not in _OWN_WORDS else value

    filled = fill(msgspec.to_builtins(everything()))
    filled["findings"][0]["fix"] = f"{text}\n$ {text}"
    filled["stress"][0]["step_ms"] = {text: 1.0}
    return msgspec.convert(filled, Report)
