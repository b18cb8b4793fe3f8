"""One rank of a probe: a verified all_sum at several sizes, then a pipeline's fence pattern.

It prints one JSON event per line. It compiles its kernels alone, joins the group on `go`, and on
`stop` or the end of its input it votes to stop, so that all ranks leave on the same step.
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
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import mlx.core as mx

ORPHAN_GRACE_S = 4
PROGRESS_INTERVAL_S = 0.2
MAX_TIMED_ROUNDS = 200
# Step times are counted in buckets 2% wide, so that memory stays flat.
BUCKET = 1.02
# Sums stay far below 2**24, up to which float32 counts exactly.
SUM_PATTERN = 251
# Values stay below 2048, up to which float16 counts exactly.
FENCE_PATTERN = 251
# Steps take these many inputs in turn, so that a stale buffer cannot pass for a right answer.
FENCE_INPUTS = 3
# The steps between two votes. It takes two for one to be queued while another runs.
MIN_BURST, MAX_BURST = 2, 32
EXCHANGED_VALUES = 4096
MAX_VOTE = 2**29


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


@contextmanager
def on_cpu() -> Iterator[None]:
    """Work that stays off the GPU cannot fail by the GPU's fault, nor leave it waiting."""
    device = mx.default_device()
    mx.set_default_device(mx.cpu)
    yield
    mx.set_default_device(device)


def count_wrong(got: Any, expected: Any) -> int:
    """Of evaluated arrays. Right ones cost no work on any stream, where a step may be queued."""
    if memoryview(got).tobytes() == memoryview(expected).tobytes():
        return 0
    with on_cpu():
        return int(mx.sum(got != expected).item())


class Ballot:
    """How ranks take the same branch, over an all_sum that is verified each time."""

    def __init__(self, group: Any) -> None:
        self._rank, self._size = group.rank(), group.size()
        self._held = self._garbled = 0

    def least(self, vote: int) -> int:
        """The least of the ranks' votes. 0 means stop, and so does a garbled answer.

        So a rank that has seen wrong values stops them all, whichever collective is broken.
        """
        outcome = self._hold(0 if self._garbled else min(vote, MAX_VOTE))
        # A rank that could not read it must not leave alone. One that cannot read this second
        # answer goes on with the others, and stops them at the next vote.
        all_read = self._hold(int(outcome is not None))
        return outcome if outcome and all_read != 0 else 0

    def _hold(self, vote: int) -> int | None:
        self._held += 1
        # A vote comes with its complement, which is another each time.
        seal = 2 * MAX_VOTE + self._held % MAX_VOTE
        slots = [[vote, seal - vote] if r == self._rank else [0, 0] for r in range(self._size)]
        with on_cpu():
            votes = mx.distributed.all_sum(mx.array(slots, dtype=mx.int32)).tolist()
        if garbled := sum(sum(slot) != seal for slot in votes):
            self._garbled += garbled
            emit("garbled", wrong=self._garbled, wrong_in="all_sum")
            return None
        return int(min(slot[0] for slot in votes))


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


def run_all_sums(group: Any, ballot: Ballot, plan: dict[str, Any], control: Control) -> bool:
    """Whether to go on. A size is left out when the one before says that it would take long."""
    seconds_per_byte, wrong, has_voted = 0.0, 0, False
    for size_bytes, limit_s in plan["sizes"]:
        if seconds_per_byte * size_bytes > limit_s:
            break
        control.allow(plan["alarm_s"])
        all_sum = AllSum(group, size_bytes)
        own_s = all_sum.round()
        stop = control.stop or wrong or all_sum.wrong
        # The quickest rank's first round is the one that waited least for the others.
        first_s = ballot.least(0 if stop else math.ceil(own_s * 1e6)) / 1e6
        # Warming up is a small part of a long round, so that one is not repeated.
        rounds = min(round(plan["box_s"] / first_s), MAX_TIMED_ROUNDS) if first_s else 0
        times = sorted(all_sum.round() for _ in range(rounds)) or [first_s or own_s]
        median_s = times[(len(times) - 1) // 2]
        emit("all_sum", size_bytes=size_bytes, median_s=median_s, wrong=all_sum.wrong)
        if not first_s:
            return False
        seconds_per_byte, wrong = first_s / size_bytes, wrong + all_sum.wrong
        has_voted = not rounds
    # Only rounds that came after the last vote need another.
    return has_voted or ballot.least(0 if wrong else 1) > 0


class Peers:
    """A pipeline's collectives. As in mlx-lm, data flows from the last rank to rank 0."""

    def __init__(self, group: Any) -> None:
        self.rank, self.size = group.rank(), group.size()

    def recv(self, like: Any) -> Any:
        last = self.rank == self.size - 1
        return like if last else mx.distributed.recv_like(like, self.rank + 1)

    def send(self, value: Any) -> Any:
        return mx.depends(value, mx.distributed.send(value, self.rank - 1)) if self.rank else value

    def all_gather(self, value: Any) -> Any:
        return mx.distributed.all_gather(value)

    def all_sum(self, value: Any) -> Any:
        return mx.distributed.all_sum(value)


class NoPeers:
    """Local work on `stream` in the place of each collective, for a step that waits for no one."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def recv(self, like: Any) -> Any:
        return mx.abs(like, stream=self._stream)

    def send(self, value: Any) -> Any:
        return mx.depends(value, self.recv(value))

    def all_gather(self, value: Any) -> Any:
        return mx.concatenate([value, value], stream=self._stream)

    all_sum = recv


def verify_exchanges(peers: Peers) -> bool:
    """Whether send, recv and all_gather work by themselves. Every rank makes every call."""

    def values(first_rank: int, ranks: int = 1) -> Any:
        made = mx.arange(ranks * EXCHANGED_VALUES) + first_rank * EXCHANGED_VALUES + 1
        mx.eval(made)
        return made

    mine = values(peers.rank)
    received = peers.recv(mine)
    mx.eval(received)
    mx.eval(peers.send(mine))
    gathered = peers.all_gather(mine)
    mx.eval(gathered)
    counts = {
        "recv": count_wrong(received, values(min(peers.rank + 1, peers.size - 1))),
        "all_gather": count_wrong(gathered, values(0, peers.size)),
    }
    wrong_in = next((name for name, count in counts.items() if count), "")
    emit("verified", wrong=sum(counts.values()), wrong_in=wrong_in)
    return not wrong_in


class Step(NamedTuple):
    """The lazy arrays of one step. Only `outputs` are asked for; the rest are kept to check."""

    turn: int
    received: Any
    computed: Any
    gathered: Any
    outputs: list[Any]


class Pipeline:
    """The graph that deadlocks in mlx#3830. Each matmul moves the columns on by one."""

    def __init__(self, shape: dict[str, Any]) -> None:
        self.shape = shape
        rows, dim, dtype = shape["rows"], shape["dim"], getattr(mx, shape["dtype"])
        with on_cpu():
            places = mx.arange(rows * dim).reshape(rows, dim)
            turns = range(FENCE_INPUTS)
            self.inputs = [
                ((places * (t + 1) + t) % FENCE_PATTERN + 1).astype(dtype) for t in turns
            ]
            mx.eval(self.inputs)
        columns = mx.arange(dim)
        self._weight = mx.equal((columns[:, None] + 1) % dim, columns).astype(dtype)
        mx.eval(self._weight)

    def queue(self, number: int, peers: Peers | NoPeers) -> Step:
        turn = number % FENCE_INPUTS
        received = computed = peers.recv(self.inputs[turn])
        for _ in range(self.shape["layers"]):
            computed = mx.matmul(computed, self._weight)
        gathered = peers.all_gather(peers.send(computed))
        # The first output's stream takes the evaluation's event (transforms.cpp): the GPU's.
        outputs = [mx.matmul(gathered[: self.shape["rows"]], self._weight)]
        if self.shape["scalar_allsum"]:
            outputs.append(peers.all_sum(mx.array(1.0)))
        mx.async_eval(outputs)
        return Step(turn, received, computed, gathered, outputs)

    def rehearse(self, *, fences: bool) -> None:
        """One step alone, which compiles the kernels of a real one."""
        mx.eval(self.queue(0, NoPeers(mx.cpu if fences else None)).outputs)


class Answers:
    """What each step must give, worked out on the CPU beforehand."""

    def __init__(self, pipeline: Pipeline, peers: Peers) -> None:
        self.wrong, self.wrong_in = 0, ""
        layers, size = pipeline.shape["layers"], peers.size
        self._turns = []
        with on_cpu():
            for start in pipeline.inputs:
                # What each rank computes, and then what the last one starts from.
                held = [mx.roll(start, layers * (size - r), axis=1) for r in range(size)] + [start]
                outputs = [mx.roll(held[0], 1, axis=1), mx.array(float(size))]
                made = [held[peers.rank + 1], held[peers.rank], mx.concatenate(held[:size])]
                mx.eval(made, outputs)
                self._turns.append([*made, *outputs])

    def check(self, step: Step) -> None:
        """In the order of the data's flow, since all that follows a wrong value is wrong too."""
        names = ("recv", "matmul", "all_gather", "matmul", "all_sum")
        results = (step.received, step.computed, step.gathered, *step.outputs)
        for name, got, expected in zip(names, results, self._turns[step.turn]):
            if wrong := count_wrong(got, expected):
                self.wrong, self.wrong_in = self.wrong + wrong, self.wrong_in or name
                return


def idle(seconds: float, alarm_s: float, control: Control) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end and not control.stop:
        control.allow(alarm_s)
        emit("alive")
        time.sleep(PROGRESS_INTERVAL_S)


class Tally:
    """The steps so far, and how long they took."""

    def __init__(self, answers: Answers) -> None:
        self.steps = self._reported_steps = 0
        self.started = self.finished = self._reported = time.monotonic()
        self._answers = answers
        self._buckets: Counter[int] = Counter()

    def count(self) -> None:
        self.steps, now = self.steps + 1, time.monotonic()
        self._buckets[round(math.log(max(now - self.finished, 1e-7), BUCKET))] += 1
        self.finished = now
        if now - self._reported > PROGRESS_INTERVAL_S:
            rate = (self.steps - self._reported_steps) / (now - self._reported)
            self.report("progress", steps_per_s=rate)
            self._reported, self._reported_steps = now, self.steps

    def report(self, event: str, **more: Any) -> None:
        seconds, answers = self.finished - self.started, self._answers
        wrong = {"wrong": answers.wrong, "wrong_in": answers.wrong_in}
        emit(event, steps=self.steps, seconds=seconds, **wrong, **more)

    def percentiles_ms(self) -> dict[str, float]:
        shares = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "max": 1.0} if self.steps else {}
        return {name: self._percentile_ms(share) for name, share in shares.items()}

    def _percentile_ms(self, share: float) -> float:
        remaining = share * self.steps
        for bucket in sorted(self._buckets):
            remaining -= self._buckets[bucket]
            if remaining <= 0:
                break
        return round(BUCKET**bucket * 1000, 3)


def next_burst(shape: dict[str, Any], tally: Tally) -> int:
    """How many steps this rank would take before the next vote."""
    spent_s = tally.finished - tally.started
    if spent_s > shape["max_s"]:
        return 0
    fitting = tally.steps * min(PROGRESS_INTERVAL_S, shape["max_s"] - spent_s) / max(spent_s, 1e-7)
    burst = min(max(round(fitting), MIN_BURST), MAX_BURST)
    return min(burst, shape["iters"] - tally.steps) if shape["iters"] else burst


def run_fence(
    pipeline: Pipeline, peers: Peers, ballot: Ballot, alarm_s: float, control: Control
) -> None:
    """Votes are held between bursts of steps, so that they add nothing to a step's graph."""
    with on_cpu():
        verified = verify_exchanges(peers)
    shape, answers = pipeline.shape, Answers(pipeline, peers)
    if not ballot.least(int(verified)):
        return
    if fast_synch_applies():
        # The fast fence has kernels of its own. It can deadlock, so it waited for the all_sum.
        emit("crossing")
        pipeline.rehearse(fences=True)
        emit("crossed")
    if shape["idle_s"]:
        if not ballot.least(1):
            return
        idle(shape["idle_s"], alarm_s, control)
    # Ranks wait for the slowest here, on the CPU, where no watchdog counts the seconds.
    burst = ballot.least(0 if control.stop else next_burst(shape, Tally(answers)))
    tally = Tally(answers)
    while burst:
        queued = pipeline.queue(tally.steps, peers)
        for remaining in reversed(range(burst)):
            control.allow(alarm_s)
            current = queued
            if remaining:
                queued = pipeline.queue(tally.steps + 1, peers)
            mx.eval(current.outputs)
            answers.check(current)
            tally.count()
        burst = ballot.least(0 if control.stop or answers.wrong else next_burst(shape, tally))
    tally.report("fence", step_ms=tally.percentiles_ms())


def warm_up(shape: dict[str, Any] | None) -> Pipeline | None:
    """Whatever is slow the first time, done before any peer can be waiting for this rank."""
    with on_cpu():
        # On CUDA even this starts the device, through which every event is signalled.
        mx.eval(mx.arange(2))
    if not shape:
        return None
    pipeline = Pipeline(shape)
    pipeline.rehearse(fences=not fast_synch_applies())
    return pipeline


def main(plan: dict[str, Any]) -> None:
    control = Control()
    control.allow(plan["start_s"])
    emit("warming")
    pipeline = warm_up(plan["fence"])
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
    ballot, peers = Ballot(group), Peers(group)
    with on_cpu():
        passed = run_all_sums(group, ballot, plan, control)
    if passed and pipeline:
        emit("summed")
        control.allow(plan["alarm_s"])
        run_fence(pipeline, peers, ballot, plan["alarm_s"], control)
    emit("done")
    # JACCL has RDMA resources to give back, but a ring's tear-down would only cost time.
    if plan["backend"] == "ring":
        os._exit(0)
