"""Every rank waits, and nothing is on its way: a cycle that nothing can end."""

from collections.abc import Hashable, Mapping

from ringdoctor.facts.jobs import Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.findings import quote
from ringdoctor.hang.case import Case, names, socket_quotes
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH
from ringdoctor.majority import grouped
from ringdoctor.report.model import Confidence, Finding, Quote

_SYMMETRIC = ("all_sum", "all_gather")


def closed_cycle(case: Case) -> Finding | None:
    job = case.job
    calls = {rank: rank.dump.call if rank.dump else "" for rank in job.live}
    differ = all(calls.values()) and len(set(calls.values())) > 1
    # Without a measure of progress, only different calls are worth a word.
    is_stuck = job.is_stalled or (job.quiet_s is None and differ)
    if not (is_stuck and _everyone_waits(job)):
        return None
    culprits, reason = _culprits(job, calls)
    confidence = _confidence(job, calls, culprits, differ=differ)
    return case.verdict(
        COLLECTIVE_MISMATCH,
        _summary(calls, differ=differ),
        culprits,
        case.severity() if confidence == "possible" else "error",
        confidence,
        _quotes(culprits[:2], reason) or socket_quotes(job.live[:2]),
        "" if culprits else "Compare each rank's Python line: install py-spy on the nodes.",
    )


def _everyone_waits(job: Job) -> bool:
    all_waiting = job.is_whole and len(job.doing(Activity.WAITING)) == len(job.live) > 1
    return all_waiting and not any(rank.also_computes for rank in job.live)


def _confidence(
    job: Job, calls: dict[Rank, str], culprits: list[Rank], *, differ: bool
) -> Confidence:
    # A thread that loads or copies a file can pass for a socket worker.
    seen = all(rank.surely_waits for rank in job.live) and (job.backend.has_socket_ring or differ)
    if not (seen and job.is_stalled):
        return "possible"
    (usual_call, usual), *others = grouped(calls).items()
    one_left_the_rest = len(culprits) == 1 and [ranks for _, ranks in others] == [culprits]
    return (
        "confirmed"
        if one_left_the_rest and usual_call in _SYMMETRIC and len(usual) > 2
        else "likely"
    )


def _summary(calls: dict[Rank, str], *, differ: bool) -> str:
    if not differ:
        return "every rank waits and nothing is in flight, so their calls or their sizes differ"
    where = "; ".join(f"{names(ranks)} in {call}" for call, ranks in grouped(calls).items())
    return f"every rank waits and nothing is in flight: {where}"


def _quotes(culprits: list[Rank], reason: str) -> list[Quote]:
    lines = [quote(rank.host, "python", rank.python_line) for rank in culprits if rank.python_line]
    return [
        *(quote(rank.host, "comparison", f"{rank.label} {reason}") for rank in culprits),
        *lines,
    ]


def _only_one(values: Mapping[Rank, Hashable]) -> list[Rank]:
    """The one rank that differs where all the others, two or more, agree."""
    groups = list(grouped(values).values())
    known = all(value not in ("", None) for value in values.values())
    return groups[1] if known and len(groups) == 2 and len(groups[1]) == 1 < len(groups[0]) else []


def _culprits(job: Job, calls: dict[Rank, str]) -> tuple[list[Rank], str]:
    live = job.live
    if odd := _only_one({rank: rank.python_line for rank in live}):
        return odd, "is at another Python line than the rest"
    # A pipeline's ranks are expected to be in different calls.
    if _is_symmetric(live) and (odd := _only_one(calls)):
        return odd, "is in another call than the rest"
    together = grouped({rank: _in_a_collective(rank) for rank in live})
    comparable = len(live) > 2 or _is_symmetric(live)
    if comparable and None not in together and len(together.get(False, ())) == 1:
        return together[False], "waits in a send or a recv while the rest are in a collective"
    # In one and the same call it is the sizes that differ, and counters cannot say whose.
    if set(calls.values()) & set(_SYMMETRIC) and len(set(calls.values())) == 1:
        return [], ""
    if odd := _first_to_stop_sending(live):
        return odd, "is where the data stops: it has not sent what its peers wait for"
    return (live, "waits for the other") if len(live) == 2 else ([], "")


def _in_a_collective(rank: Rank) -> bool | None:
    """A collective has a pool thread waiting as well as the stream thread."""
    if rank.dump and rank.dump.call:
        return rank.dump.call in _SYMMETRIC
    return rank.awaited_futures > 1 if rank.awaited_futures else None


def _received(rank: Rank) -> int:
    return sum(end.socket.received_bytes or 0 for end in rank.ends)


def _lead(rank: Rank) -> int:
    """How many more bytes it has sent than received."""
    sent = sum((end.socket.sent_bytes or 0) + end.socket.send_queue for end in rank.ends)
    lead = sent - _received(rank)
    # A SYN counts as a byte.
    return lead if abs(lead) > len(rank.ends) else 0


def _is_symmetric(ranks: list[Rank]) -> bool:
    """In all_sum and all_gather each rank sends what it receives. A pipeline's ends do not."""
    return all(abs(_lead(rank)) * 2 * len(ranks) <= _received(rank) for rank in ranks)


def _first_to_stop_sending(ranks: list[Rank]) -> list[Rank]:
    """A rank inside a collective has sent before it receives, so it is never behind.

    A pipeline's first stage is always ahead and its last behind, so those two are judged by the
    stages between them: level if the first has sent nothing, ahead if only the last is missing.
    """
    if _is_symmetric(ranks):
        # An array that does not divide evenly makes the leads drift, and then they differ.
        last, *others = sorted(ranks, key=_lead)
        alike = _lead(others[0]) > 0.75 * _lead(others[-1])
        return [last] if _lead(last) < 0 and alike else []
    last_stage, first_stage = sorted((ranks[0], ranks[-1]), key=_lead)
    middle = ranks[1:-1]
    if not (middle and _lead(last_stage) < 0 < _lead(first_stage)):
        return []
    if behind := [rank for rank in middle if _lead(rank) < 0]:
        return behind if len(behind) == 1 else []
    return [last_stage] if any(map(_lead, middle)) else [first_stage]
