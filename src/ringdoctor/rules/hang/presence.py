"""Ranks that are stopped or gone."""

from ringdoctor.facts.jobs import STALL_PROOF_S, Absent
from ringdoctor.facts.ranks import Activity
from ringdoctor.facts.remains import find_remains
from ringdoctor.knowledge.releases import FIRST_TO_RAISE
from ringdoctor.parse.sockets import CLOSE_WAIT, ESTABLISHED
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding, Quote
from ringdoctor.rules.common import on_host, quote
from ringdoctor.rules.hang.case import ASK_FOR_LOG, Case, agreeing, names
from ringdoctor.rules.messages import ECHOES


def stopped(case: Case) -> Finding | None:
    ranks = case.job.doing(Activity.STOPPED)
    if not ranks:
        return None
    return case.verdict(
        "rank-stopped",
        f"{agreeing(ranks, 'is', 'are')} stopped",
        ranks,
        evidence=(
            quote(rank.host, "threads", f"pid {rank.process.pid}: every thread is in state T")
            for rank in ranks
        ),
        fix="\n".join(on_host(r.host, "kill", "-CONT", str(r.process.pid)) for r in ranks[:4]),
    )


def died(case: Case) -> Finding | None:
    job = case.job
    gone = job.gone
    if job.is_joining:
        return None
    if not gone:
        return _died_elsewhere(case)
    numbers = {absent.number for absent in gone}
    ends = [end for rank in job.live for end in rank.ends if rank.neighbour(end.side) in numbers]
    if any(end.socket.state == ESTABLISHED for end in ends) and (job.quiet_s or 0) < STALL_PROOF_S:
        # Either the news is on its way or the link was cut first, and a moment will tell.
        return None
    evidence = [quote(a.host, "processes", f"no process is rank {a.number}") for a in gone[:3]]
    evidence += _closed_ends(case)
    # From MLX 0.32.1 one death spreads: each neighbour raises and exits in turn.
    first = [a for a in gone if not any(text.log.has(*ECHOES) for text in case.texts_by(a))]
    if not first or any(_explained_by_logs(case, absent) for absent in first):
        return None
    if len(first) > 1:
        followers = find_remains(job.entries, job.around).followers
        first = [absent for absent in first if absent.number not in followers]
    if case.logged_by_someone("ring-efault"):
        # It raised, and its exit is an echo like the others'.
        summary = f"the kernel refused a ring buffer of {names(first)} as bad memory"
        return (
            case.verdict("ring-efault", summary, first, "error", "likely")
            if len(first) == 1
            else None
        )
    if not _is_fatal(case, gone):
        summary = f"{agreeing(gone, 'has', 'have')} ended, but no rank waits: it may be finishing"
        return case.verdict("rank-died", summary, gone, "warning", "possible", evidence)
    if len(first) != 1:
        summary = f"{names(gone)} are gone, and nothing shows which went first"
        return case.verdict("rank-died", summary, [], "error", "likely", evidence, ASK_FOR_LOG)
    others = [absent for absent in gone if absent is not first[0]]
    may_have_raised = _raises(case) and not (case.texts_by(first[0]) or case.facts.files)
    followed = f", and {names(others)} followed it" if others else ""
    return case.verdict(
        "rank-died",
        f"{first[0].label} is gone{followed}",
        first,
        confidence="likely" if others or may_have_raised or not case.blocked else "confirmed",
        evidence=evidence,
        fix=f"It may have raised because a socket failed. {ASK_FOR_LOG}" if may_have_raised else "",
    )


def _raises(case: Case) -> bool:
    versions = [case.facts.nodes[rank.host].mlx_version for rank in case.job.live]
    old = any(() < version_tuple(version) < FIRST_TO_RAISE for version in versions)
    return case.job.backend == "ring" and not old


def _is_fatal(case: Case, gone: list[Absent]) -> bool:
    """At a job's end the ranks leave one by one, and rank 0 may stay on to save."""
    job = case.job
    if case.blocked or job.known_stall_s or any(text.log.has(*ECHOES) for text in case.texts):
        return True
    ended = [
        [r.time_s for r in rank.readings if not r.state] for rank in job.ranks if not rank.alive
    ]
    spans = [times[-1] - times[0] for times in ended] + [rank.watched_s for rank in job.live]
    still = min(spans) >= STALL_PROOF_S
    return still and len(gone) < len(job.live) and not job.doing(Activity.COMPUTING)


def _explained_by_logs(case: Case, absent: Absent) -> bool:
    """The log's own finding names the cause, and a watchdog's victim is not to be blamed."""
    own = case.texts_by(absent)
    in_log = any(hit.message.id not in ECHOES for text in own for hit in text.log.hits)
    crashed = any("check_error" in "".join(text.crash.frames) for text in own if text.crash)
    return in_log or crashed


def _closed_ends(case: Case) -> list[Quote]:
    return [
        quote(rank.host, "sockets", str(end.socket))
        for rank in case.job.live
        for end in rank.ends
        if end.socket.state == CLOSE_WAIT
    ]


def _died_elsewhere(case: Case) -> Finding | None:
    """One node's view: the peer's node was not examined, but it has closed its end."""
    job, unseen = case.job, {absent.number: absent for absent in case.job.absent}
    for rank in job.live if case.blocked else ():
        for end in rank.ends:
            if end.socket.state == CLOSE_WAIT and job.peer(rank, end) is None:
                number = rank.neighbour(end.side)
                absent = [unseen[number]] if number in unseen else []
                return case.verdict(
                    "rank-died",
                    f"the peer of {rank.label} at {end.socket.peer.address} has closed its end",
                    absent,
                    confidence="likely",
                    evidence=_closed_ends(case),
                    fix=case.whole_cluster_command,
                )
    return None
