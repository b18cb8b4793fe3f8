"""Every rank polls, under JACCL, MPI or NCCL. Either their calls differ or a link is dead."""

from ringdoctor.facts.ranks import Rank
from ringdoctor.findings import quote
from ringdoctor.hang.case import Case
from ringdoctor.hang.mismatch import SYMMETRIC, lines_of, only_one, whereabouts
from ringdoctor.hang.rdma import ports_are_up
from ringdoctor.hang.waiting import HANG_UNDECIDED
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH
from ringdoctor.report.model import Finding, Quote


def all_poll(case: Case) -> Finding | None:
    job = case.job
    everyone = job.is_whole and len(job.waiting) == len(job.live) > 1
    if job.backend.has_socket_ring or not (everyone and job.is_stalled):
        return None
    calls = {rank: rank.dump.call if rank.dump else "" for rank in job.live}
    odd = only_one(lines_of(job.live)) or only_one(calls) or _outside_the_collective(calls)
    links_work = _links_work(case)
    # A send that was lost leaves one rank in recv, and the others wherever they went next.
    lost_send = not links_work and _may_be_a_pipeline(calls)
    differ = all(calls.values()) and len(set(calls.values())) > 1
    if odd and not (lost_send and _is_handing_over(calls)):
        return _mismatch(case, calls, odd, sure=differ and not lost_send)
    if differ and not lost_send:
        return _mismatch(case, calls, job.live if len(job.live) == 2 else [], sure=True)
    return _either(case, calls)


def _links_work(case: Case) -> bool:
    """Only TCP tells that what was sent has arrived. An RDMA port can be up and carry nothing."""
    job = case.job
    known = job.backend.sends_over_tcp and all(rank.sockets_are_known for rank in job.live)
    return known and not any(end.socket.send_queue for rank in job.live for end in rank.ends)


def _may_be_a_pipeline(calls: dict[Rank, str]) -> bool:
    """mlx-lm's and exo's end each step with an all_gather."""
    return set(calls.values()) <= {"send", "recv", "all_gather"}


def _outside_the_collective(calls: dict[Rank, str]) -> list[Rank]:
    others = [rank for rank, call in calls.items() if call != "all_sum"]
    return (
        others
        if len(others) == 1 and all(calls.values()) and calls[others[0]] not in SYMMETRIC
        else []
    )


def _mismatch(case: Case, calls: dict[Rank, str], culprits: list[Rank], *, sure: bool) -> Finding:
    doubt = "" if sure or _links_work(case) else ". A link that loses data would look the same"
    return case.verdict(
        COLLECTIVE_MISMATCH,
        f"every rank has polled{case.for_how_long}: {whereabouts(calls)}{doubt}",
        culprits,
        "error" if sure else case.severity(),
        "possible" if doubt else "likely",
        _quotes(case, calls, culprits),
    )


def _either(case: Case, calls: dict[Rank, str]) -> Finding:
    job, sampled = case.job, all(rank.is_sampled for rank in case.job.live)
    where = f": {whereabouts(calls)}" if all(calls.values()) else ""
    differ = "sizes" if len(set(calls.values())) == 1 and where else "calls or sizes"
    if _links_work(case):
        kind, causes = COLLECTIVE_MISMATCH, f"Nothing is in flight, so their {differ} differ"
    elif job.backend.uses_rdma and ports_are_up(case) and not _is_handing_over(calls):
        kind = COLLECTIVE_MISMATCH
        causes = f"Their {differ} differ, or a link carries nothing although its ports are active"
    else:
        kind, causes = HANG_UNDECIDED, f"A link is dead, or their {differ} differ"
    # Without stacks, one long operation on every rank's CPU passes for polling.
    long_step = "" if sampled else ". One very long step on every rank would look the same"
    in_a_fence = not sampled and case.facts.has_metal(job) and any(r.fast_synch for r in job.live)
    # A slow step's few wake-ups then never add up to a tick of ps's clock.
    starved = job.is_coarse and all(rank.last_interval.is_starved for rank in job.live)
    if starved:
        long_step = ". The ranks hardly get a core, so very slow steps would look the same"
    return case.verdict(
        kind,
        f"every rank has polled{case.for_how_long}{where}. {causes}{long_step}",
        # Of two ranks, both are the ends of the link and the sides of the difference.
        job.live if len(job.live) == 2 and kind is COLLECTIVE_MISMATCH else [],
        case.severity(computing=in_a_fence or starved),
        "likely" if sampled and _links_work(case) else "possible",
        _quotes(case, calls, job.live),
        "Log each rank's shapes before that call." if sampled else case.ask_for_stacks,
    )


def _is_handing_over(calls: dict[Rank, str]) -> bool:
    return {"send", "recv"} <= set(calls.values())


def _quotes(case: Case, calls: dict[Rank, str], first: list[Rank]) -> list[Quote]:
    return [
        quote(
            rank.host,
            "stacks" if rank.is_sampled else "threads",
            f"{rank.label} polls"
            + (f" in {calls[rank]}" if calls[rank] else "")
            + (f" at {rank.python_line}" if rank.python_line else ""),
        )
        for rank in dict.fromkeys([*first, *case.job.live])
    ]
