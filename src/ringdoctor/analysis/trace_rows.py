"""What the traces add to a report: their rows, a note, and the ranks' Python lines."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ringdoctor.facts.divergence import CONTEXT, Divergence
from ringdoctor.facts.facts import Facts
from ringdoctor.parse.trace import WHOLE_GROUP, Call, Known, Trace
from ringdoctor.report.model import CallRow, ProcessRow, Skip, TraceRow
from ringdoctor.sources.processes import PYTHON_LINES
from ringdoctor.text import counted, plain, rank_listing

_LAST_CALLS = 8
_CALLS_AFTER = 3
_ASSUMED = ", taking an evaluation that repeats to run what it did at first"


def traces(facts: Facts) -> list[TraceRow]:
    """Of the first job that diverged, or else of the last."""
    jobs = facts.recorded_jobs
    if not jobs:
        return []
    job = next((job for job in jobs if job.divergence), jobs[-1])
    divergence = job.divergence
    return [
        TraceRow(
            host=job.hosts[rank],
            pid=trace.pid,
            rank=rank,
            state=trace.state,
            python_line=plain(trace.python_line or trace.at),
            last_calls=tuple(map(_row, trace.built[-_LAST_CALLS:])),
            around_divergence=tuple(_around(trace, divergence)) if divergence else (),
            is_odd=bool(divergence and rank in divergence.odd_ranks),
        )
        for rank, trace in job.traces.items()
    ]


def notes(facts: Facts) -> list[str]:
    """So that a tick says how much it rests on."""
    said = []
    for job in facts.recorded_jobs:
        found = job.comparisons
        whole = sum(c.agreed for c in found if c.channel == WHOLE_GROUP)
        sends = sum(c.agreed for c in found) - whole
        is_partial = any(trace.blind or trace.has_holes for trace in job.traces.values())
        batches = (batch for trace in job.traces.values() for batch in trace.batches)
        assumed = _ASSUMED if any(batch.known == Known.ASSUMED for batch in batches) else ""
        is_alike = whole + sends > 0 and not job.divergence
        if len(job.traces) > 1 and is_alike and not is_partial:
            calls = counted(whole, "collective")
            calls += f" and {counted(sends, 'send')}" if sends else ""
            ranks = rank_listing([*job.traces])
            said.append(f"The recorder compared {calls} of {ranks}: all match{assumed}.")
    return said


def with_python_lines(processes: list[ProcessRow], rows: Sequence[TraceRow]) -> list[ProcessRow]:
    """Where no sampler gave one."""
    lines = {(row.host, row.pid): row.python_line for row in rows}
    return [
        replace(p, python_line=p.python_line or lines.get((p.host, p.pid), "")) for p in processes
    ]


def without_line_skips(skips: list[Skip], processes: Sequence[ProcessRow]) -> list[Skip]:
    """A node needs no sampler for the lines that the recorder gave."""
    live = [process for process in processes if process.state != "gone"]
    told = {p.host for p in live} - {p.host for p in live if not p.python_line}
    return [skip for skip in skips if skip.check != PYTHON_LINES or skip.host not in told]


def _row(call: Call, offset: int | None = None) -> CallRow:
    operation, dtype, line = plain(call.operation), plain(call.dtype), plain(call.line)
    return CallRow(operation, dtype, call.size, call.peer if call.peer >= 0 else None, line, offset)


def _around(trace: Trace, divergence: Divergence) -> Iterator[CallRow]:
    """Within the evaluation that diverges, the calls that matched are put first."""
    own, before, after = divergence.calls.get(trace.rank), [], []
    for batch in trace.batches:
        if batch.channel != divergence.channel or not batch.runs:
            continue
        calls = [c for c in batch.calls for _ in range(min(c.times, CONTEXT + _CALLS_AFTER))]
        if batch.end <= divergence.position:
            before += calls
        elif batch.position > divergence.position or own not in calls:
            after += calls
        else:
            calls.remove(own)
            calls.sort(key=lambda call: call == own)
            matched = divergence.position - batch.position
            before += calls[:matched]
            after += [own, *calls[matched:]]
    before = before[-CONTEXT:]
    reached = max((b.end for b in trace.batches if b.channel == divergence.channel), default=0)
    first = min(reached - divergence.position, 0) - len(before)
    for offset, call in enumerate([*before, *after[: 1 + _CALLS_AFTER]], first):
        if offset >= -CONTEXT:
            yield _row(call, offset)
