"""One rank of a probe: a verified all_sum at several sizes, then a pipeline's fence pattern.

It prints one JSON event per line. It joins the group on `go`, and on `stop` or the end of its
input it votes to stop, so that all ranks leave on the same step.
"""

from __future__ import annotations

import json
import math
import os
import signal
import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Any

import mlx.core as mx

ORPHAN_GRACE_S = 4
PROGRESS_INTERVAL_S = 0.2
MAX_TIMED_ROUNDS = 200
# Step times are counted in buckets 2% wide, so that memory stays flat.
BUCKET = 1.02
# Sums stay far below 2**24, up to which float32 counts exactly.
SUM_PATTERN = 251
# With a rank number added, values stay below 2048, up to which float16 counts exactly.
FENCE_PATTERN = 251


def emit(event: str, **fields: Any) -> None:
    # A lost agent must not end this rank in mid-fence: it drains like the others.
    with suppress(OSError):
        os.write(1, (json.dumps({"event": event, **fields}) + "\n").encode())


class Control:
    """The controller's wishes, and the alarm that ends this rank if all else fails."""

    def __init__(self) -> None:
        self.go = threading.Event()
        self.stop = False
        self._orphaned = False
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        for words in iter(lambda: os.read(0, 64), b""):
            self.stop = self.stop or b"stop" in words
            if b"go" in words:
                self.go.set()
        self.stop = self._orphaned = True
        signal.alarm(ORPHAN_GRACE_S)
        if not self.go.is_set():
            os._exit(0)

    def allow(self, seconds: float) -> None:
        """A timer thread would not do: distributed.init keeps the GIL."""
        if not self._orphaned:
            signal.alarm(math.ceil(seconds))


def as_file(content: str) -> str:
    """MLX wants a path. A pipe gives it one and leaves nothing on the disk."""
    reading, writing = os.pipe()
    with open(writing, "w") as pipe:
        pipe.write(content)
    return f"/dev/fd/{reading}"


def require_free(endpoints: list[list[Any]]) -> None:
    """MLX binds with SO_REUSEPORT, and would silently share a port with another job's rank."""
    for address, port in endpoints:
        with socket.socket() as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((address, port))


def fast_synch_applies() -> bool:
    """It needs the flag, Metal 3 (all Apple silicon) and macOS 15 (metal/fence.cpp)."""
    if os.environ.get("MLX_METAL_FAST_SYNCH") != "1" or not mx.metal.is_available():
        return False
    import platform

    major = platform.mac_ver()[0].partition(".")[0]
    return not (major.isdigit() and int(major) < 15)


def agree(*values: float) -> list[float]:
    """Each value's maximum over the ranks, so that all of them take the same branch."""
    rows = mx.distributed.all_gather(mx.array([values], dtype=mx.float32)).tolist()
    return [max(column) for column in zip(*rows)]


class AllSum:
    """Rounds of one size, each timed and verified."""

    def __init__(self, group: Any, size_bytes: int) -> None:
        rank, size = group.rank(), group.size()
        self.wrong = 0
        self._turn = 0
        period = mx.arange(SUM_PATTERN, dtype=mx.float32)
        pattern = mx.tile(period, size_bytes // 4 // SUM_PATTERN + 1)[: size_bytes // 4]
        # Two inputs in turn, so that a stale buffer cannot pass for a right answer.
        self._inputs = [pattern + (rank + turn) for turn in (0, 1)]
        self._sums = [pattern * size + (size * (size - 1) // 2 + size * turn) for turn in (0, 1)]
        mx.eval(self._inputs, self._sums)

    def round(self) -> float:
        self._turn ^= 1
        started = time.perf_counter()
        total = mx.distributed.all_sum(self._inputs[self._turn])
        mx.eval(total)
        seconds = time.perf_counter() - started
        if not mx.array_equal(total, self._sums[self._turn]).item():
            self.wrong += mx.sum(total != self._sums[self._turn]).item()
        if seconds > PROGRESS_INTERVAL_S:
            emit("alive")
        return seconds


def run_all_sums(group: Any, plan: dict[str, Any], control: Control) -> bool:
    """Whether to go on. A size is left out when the one before says that it would take long."""
    seconds_per_byte, wrong = 0.0, 0
    for size_bytes, limit_s in plan["sizes"]:
        if seconds_per_byte * size_bytes > limit_s:
            break
        control.allow(plan["alarm_s"])
        all_sum = AllSum(group, size_bytes)
        # The quickest rank's first round is the one that waited least for the others.
        negative_s, stop = agree(-all_sum.round(), control.stop)
        first_s = -negative_s
        # Warming up is a small part of a long round, so that one is not repeated.
        rounds = min(round(plan["box_s"] / first_s), MAX_TIMED_ROUNDS)
        times = sorted(all_sum.round() for _ in range(rounds)) or [first_s]
        median_s = times[(len(times) - 1) // 2]
        emit("all_sum", size_bytes=size_bytes, median_s=median_s, wrong=all_sum.wrong)
        if stop:
            return False
        seconds_per_byte, wrong = first_s / size_bytes, wrong + all_sum.wrong
    return not agree(wrong)[0]


class Pipeline:
    """A pipeline's step, with values that can be checked exactly: each rank adds one."""

    def __init__(self, group: Any, shape: dict[str, Any]) -> None:
        self._rank, self._size = group.rank(), group.size()
        self._shape = shape
        self._dtype = getattr(mx, shape["dtype"])
        rows, dim = shape["rows"], shape["dim"]
        self._weight = mx.eye(dim, dtype=self._dtype)
        self._pattern = (mx.arange(rows * dim) % FENCE_PATTERN).astype(self._dtype)
        self._added = mx.arange(1, self._size + 1).astype(self._dtype)[:, None]
        mx.eval(self._weight, self._pattern, self._added)

    def step(self, number: int, stop: bool) -> list[Any]:
        """Lazy arrays: the count of wrong values, and the count of votes to stop."""
        start = self._pattern + number % FENCE_PATTERN
        hidden = start.reshape(self._shape["rows"], -1)
        if self._rank > 0:
            hidden = mx.distributed.recv_like(hidden, self._rank - 1)
        for _ in range(self._shape["layers"]):
            hidden = hidden @ self._weight
        hidden = hidden + 1
        if self._rank < self._size - 1:
            hidden = mx.distributed.send(hidden, self._rank + 1)
        # The vote rides on the gather, so that stopping adds no collective to the pattern.
        mine = mx.concatenate([hidden.reshape(-1), mx.array([stop], dtype=self._dtype)])
        gathered = mx.distributed.all_gather(mine[None])
        wrong = mx.sum(gathered[:, :-1] != start + self._added)
        if self._shape["scalar_allsum"]:
            wrong = mx.distributed.all_sum(wrong)
        return [wrong, mx.sum(gathered[:, -1] != 0)]


def idle(seconds: float, alarm_s: float, control: Control) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not control.stop:
        control.allow(alarm_s)
        emit("alive")
        time.sleep(PROGRESS_INTERVAL_S)


def percentile_ms(buckets: Counter[int], share: float) -> float:
    remaining = share * sum(buckets.values())
    for bucket in sorted(buckets):
        remaining -= buckets[bucket]
        if remaining <= 0:
            break
    return round(BUCKET**bucket * 1000, 3)


def run_fence(group: Any, plan: dict[str, Any], control: Control) -> None:
    shape = plan["fence"]
    control.allow(plan["alarm_s"])
    pipeline = Pipeline(group, shape)
    if shape["idle_s"]:
        mx.eval(mx.distributed.all_sum(mx.array(1.0), stream=mx.cpu))
        idle(shape["idle_s"], plan["alarm_s"], control)
    buckets: Counter[int] = Counter()
    steps = reported_steps = wrong = 0
    started = finished = reported = time.monotonic()
    last = False
    current = pipeline.step(0, False)
    mx.async_eval(current)
    while current:
        control.allow(plan["alarm_s"])
        queued: list[Any] = []
        if not last and steps + 1 != shape["iters"]:
            out_of_time = time.monotonic() - started > shape["max_s"]
            queued = pipeline.step(steps + 1, control.stop or out_of_time or wrong > 0)
            mx.async_eval(queued)
        mx.eval(current)
        wrong += current[0].item()
        # Every rank sees the same votes, and has queued the same one step more.
        last = last or current[1].item() > 0
        current, steps, now = queued, steps + 1, time.monotonic()
        buckets[round(math.log(max(now - finished, 1e-7), BUCKET))] += 1
        finished = now
        if now - reported > PROGRESS_INTERVAL_S:
            rate = (steps - reported_steps) / (now - reported)
            emit("progress", steps=steps, steps_per_s=rate, seconds=now - started, wrong=wrong)
            reported, reported_steps = now, steps
    shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0}
    step_ms = {name: percentile_ms(buckets, share) for name, share in shares.items()}
    emit("fence", steps=steps, seconds=finished - started, wrong=wrong, step_ms=step_ms)


def main(plan: dict[str, Any]) -> None:
    control = Control()
    control.allow(plan["start_s"])
    try:
        require_free(plan["listens_on"])
    except OSError as error:
        emit("port-taken", error=str(error))
        os._exit(1)
    for name, content in plan["files"].items():
        os.environ[name] = as_file(content)
    emit("ready", pid=os.getpid(), fast_synch=fast_synch_applies())
    control.go.wait()
    group = mx.distributed.init(backend=plan["backend"], strict=True)
    if group.size() != plan["size"]:
        raise RuntimeError(f"joined a group of {group.size()}, not of {plan['size']}")
    emit("joined")
    # The all_sum stays off the GPU, so that its failure cannot be the GPU's.
    device = mx.default_device()
    mx.set_default_device(mx.cpu)
    passed = run_all_sums(group, plan, control)
    mx.set_default_device(device)
    if passed and plan["fence"]:
        emit("summed")
        run_fence(group, plan, control)
    emit("done")
    # JACCL has RDMA resources to give back, but a ring's tear-down would only cost time.
    if plan["backend"] == "ring":
        os._exit(0)
