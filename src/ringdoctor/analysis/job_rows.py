"""The report's rows for ranks, their stacks, and runs of `stress`."""

import math
import shlex
from collections import Counter
from dataclasses import dataclass

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.probes import Probe
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.knowledge.frames import WORKERS, Doing
from ringdoctor.majority import grouped
from ringdoctor.parse.probes import Outcome, Purpose, Shape
from ringdoctor.parse.stacks import Dump
from ringdoctor.report.model import ProcessRow, StackGroup, StressRow
from ringdoctor.text import clip, plain

_STRESS_OUTCOMES = {Outcome.DONE: "survived", Outcome.STALLED: "wedged", Outcome.PORT_TAKEN: "lost"}
_FRAMES_SHOWN = 6
_UNTELLING = (Doing.OTHER, Doing.STREAM_IDLE, *WORKERS)


@dataclass(frozen=True, eq=False)
class _Sample:
    """The stacks of one process, from a live rank or from a file."""

    label: str
    rank: int | None
    dump: Dump
    python_line: str


def processes(facts: Facts) -> list[ProcessRow]:
    jobs = [job for job in facts.jobs if job.live or facts.settings]
    return [process_row(job, rank, n) for n, job in enumerate(jobs) for rank in job.ranks]


def process_row(job: Job, rank: Rank, job_number: int = 0) -> ProcessRow:
    working = job.moved and rank.activity not in (Activity.GONE, Activity.STOPPED)
    ends = [] if working else job.waits_for(rank)
    awaited = set()
    for end in ends:
        peer = job.peer(rank, end)
        awaited.add(peer.number if peer else rank.neighbour(end.side))
    return ProcessRow(
        host=rank.host,
        pid=rank.process.pid,
        rank=rank.number,
        state=(Activity.WORKING if working else rank.activity).value,
        job=job_number,
        waits_for=tuple(sorted(number for number in awaited if number is not None)),
        quiet_s=_quiet_s(job, rank),
        fast_synch=rank.fast_synch,
        python_line=plain(rank.python_line),
        command=plain(rank.process.command),
    )


def _quiet_s(job: Job, rank: Rank) -> float | None:
    sockets_unread = job.backend.has_socket_ring and not rank.ends
    if job.moved or sockets_unread or job.quiet_s is None:
        return None
    return round(job.quiet_s, 1)


def stacks(facts: Facts) -> list[StackGroup]:
    samples = [
        _Sample(rank.label, rank.number, rank.dump, rank.python_line)
        for job in facts.jobs
        for rank in job.live
        if rank.dump and rank.activity is not Activity.STOPPED
    ]
    samples += [
        _Sample(text.name, text.rank, dump, dump.python_line)
        for text in facts.files
        for dump in text.dumps
        if dump.is_mlx
    ]
    alike = grouped({sample: (_threads(sample.dump), sample.python_line) for sample in samples})
    return [
        StackGroup(
            members=tuple(sample.label for sample in members),
            ranks=tuple(sample.rank for sample in members if sample.rank is not None),
            threads=threads,
            python_line=line,
            frames=_frames(members[0].dump),
        )
        for (threads, line), members in alike.items()
    ]


def _threads(dump: Dump) -> tuple[str, ...]:
    # In a whole dump, a worker that is not asleep is polling, wherever it was caught.
    doings = Counter(
        Doing.WORKER_BUSY if thread.doing is Doing.WORKER and dump.whole else thread.doing
        for thread in dump.threads
    )
    return tuple(
        doing.value + (f" (x{doings[doing]})" if doings[doing] > 1 else "")
        for doing in Doing
        if doings[doing] and doing is not Doing.OTHER
    )


def _frames(dump: Dump) -> tuple[str, ...]:
    """The innermost frames of the thread that says the most."""
    telling = [thread for thread in dump.threads if thread.doing not in _UNTELLING]
    order = list(Doing)
    thread = min(telling, key=lambda t: order.index(t.doing), default=None)
    return tuple(clip(frame, 160) for frame in thread.frames[-_FRAMES_SHOWN:]) if thread else ()


def stress_runs(facts: Facts) -> list[StressRow]:
    return [
        _stress_run(facts, probe, probe.run.fence)
        for probe in facts.probes
        if probe.run.purpose is Purpose.STRESS and probe.run.fence
        if probe.run.outcome is not Outcome.COLD
    ]


def _stress_run(facts: Facts, probe: Probe, shape: Shape) -> StressRow:
    run, last = probe.run, probe.outputs[0].fence
    outcome = _STRESS_OUTCOMES.get(run.outcome, run.outcome.value)
    if probe.wrong:
        outcome = "corrupt"
    elif outcome == "survived" and run.interrupted:
        outcome = "interrupted"
    return StressRow(
        fabric=run.fabric,
        rows=shape.rows,
        dim=shape.dim,
        layers=shape.layers,
        message_bytes=shape.message_bytes,
        fast_synch=run.fast_synch,
        fast_synch_applied=tuple(
            rank
            for rank, output in zip(run.ranks, probe.outputs, strict=True)
            if "ready" in output.last and output.last["ready"].fast_synch
        ),
        outcome=outcome,
        steps=probe.steps,
        seconds=round(last.seconds, 2) if last else 0.0,
        step_ms=last.step_ms if last else {},
        reproduce=_reproduce(facts, probe, shape),
    )


def _reproduce(facts: Facts, probe: Probe, shape: Shape) -> str:
    argv = ["ringdoctor", "stress", *facts.cluster_arguments]
    if any(fabric.name == probe.run.fabric and not fabric.in_use for fabric in facts.fabrics):
        argv += ["--fabric", probe.run.fabric]
    argv += ["--rows", str(shape.rows), "--dim", str(shape.dim), "--layers", str(shape.layers)]
    argv += ["--scalar-allsum" if shape.scalar_allsum else "--no-scalar-allsum"]
    argv += ["--max-seconds", f"{math.ceil(shape.max_s)}"]
    argv += ["--idle-after-barrier", f"{shape.idle_s:g}"] if shape.idle_s else []
    return shlex.join([*argv, *(["--fast-synch"] if probe.run.fast_synch else [])])
