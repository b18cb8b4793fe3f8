"""Every rank waits, and nothing is on its way: a cycle that nothing can end."""

from collections.abc import Hashable, Mapping

from ringdoctor.facts.jobs import Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import grouped, quote
from ringdoctor.rules.hang.case import Case, names

_SYMMETRIC = ("all_sum", "all_gather")
# The SYN and the FIN each count as a byte.
_SLACK_BYTES = 3


def closed_cycle(case: Case) -> Finding | None:
    job = case.job
    everyone_waits = job.is_whole and len(job.doing(Activity.WAITING)) == len(job.live) > 1
    calls = {rank: rank.dump.call if rank.dump else "" for rank in job.live}
    differ = all(calls.values()) and len(set(calls.values())) > 1
    # Without a measure of progress, only different calls are worth a word.
    if not everyone_waits or not (job.is_stalled or (job.quiet_s is None and differ)):
        return None
    if any(rank.also_computes for rank in job.live):
        return None
    culprits, reason = _culprits(job, calls)
    groups = grouped(calls)
    where = "; ".join(f"{names(ranks)} in {call}" for call, ranks in groups.items())
    proven = len(culprits) == 1 and len(groups) == 2 and next(iter(groups)) in _SYMMETRIC
    proven = proven and len(job.live) > 3 and calls[culprits[0]] != next(iter(groups))
    evidence = [quote(rank.host, "evidence", f"{rank.label} {reason}") for rank in culprits[:2]]
    evidence += [quote(r.host, "python", r.python_line) for r in culprits[:2] if r.python_line]
    return case.verdict(
        "collective-mismatch",
        f"every rank waits and nothing is in flight: {where}"
        if differ
        else "every rank waits and nothing is in flight, so their calls or their sizes differ",
        culprits,
        "error" if job.is_stalled else "warning",
        "possible" if not job.is_stalled else "confirmed" if proven else "likely",
        evidence,
        "" if culprits else "Compare each rank's Python line: install py-spy on the nodes.",
    )


def _only_one(values: Mapping[Rank, Hashable]) -> list[Rank]:
    """The one rank that differs where all the others, two or more, agree."""
    groups = list(grouped(values).values())
    known = all(value not in ("", None) for value in values.values())
    return groups[1] if known and len(groups) == 2 and len(groups[1]) == 1 < len(groups[0]) else []


def _culprits(job: Job, calls: dict[Rank, str]) -> tuple[list[Rank], str]:
    live = job.live
    if len(live) == 2:
        return live, "waits for the other"
    symmetric = _is_symmetric(live)
    if odd := _only_one({rank: rank.python_line for rank in live}):
        return odd, "is at another Python line than the rest"
    # A pipeline's ranks are in different calls by right.
    if symmetric and (odd := _only_one(calls)):
        return odd, "is in another call than the rest"
    if symmetric and (odd := _behind(live)):
        return odd, "stopped sending first"
    pairs = [
        [rank, peer]
        for rank in live
        for end in job.waits_for(rank)
        if (peer := job.peer(rank, end)) and calls[rank] == "recv" and calls[peer] in _SYMMETRIC
    ]
    if len({frozenset(pair) for pair in pairs}) == 1:
        return pairs[0], "is at the break between a recv and a collective"
    return [], ""


def _flow(rank: Rank) -> tuple[int, int]:
    sockets = [end.socket for end in rank.ends]
    sent = sum((socket.sent_bytes or 0) + socket.send_queue for socket in sockets)
    return sent, sum(socket.received_bytes or 0 for socket in sockets)


def _is_symmetric(ranks: list[Rank]) -> bool:
    """In all_sum and all_gather each rank sends what it receives. A pipeline's last does not."""
    return all(abs(sent - got) * 2 * len(ranks) <= got for sent, got in map(_flow, ranks))


def _behind(ranks: list[Rank]) -> list[Rank]:
    """Each rank that is in the collective sends before it receives, so it is never behind."""
    behind = [
        rank for rank in ranks if _flow(rank)[1] - _flow(rank)[0] > _SLACK_BYTES * len(rank.ends)
    ]
    return behind if len(behind) == 1 else []
