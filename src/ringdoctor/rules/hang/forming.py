"""Groups that never formed."""

from collections.abc import Iterator

from ringdoctor.cluster.model import WILDCARD
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.ranks import LEFT, RIGHT, Activity, Rank
from ringdoctor.knowledge.catalog import LOCAL_NETWORK
from ringdoctor.parse.sockets import LISTEN, SYN_SENT
from ringdoctor.report.model import Finding, Quote
from ringdoctor.rules.agreement import View, disagreements
from ringdoctor.rules.common import finding, quote
from ringdoctor.rules.hang.case import Case, Party, agreeing, names


def lone_ranks(facts: Facts) -> Iterator[Finding]:
    lone = [
        job.live[0] for job in facts.jobs if job.size == 1 and job.live and _is_alone(job.live[0])
    ]
    launched = [rank for rank in lone if rank.number is not None and not rank.is_exo]
    if lone:
        meant_more = len(launched) > 1 or any(rank.number for rank in launched)
        sure = all(rank.size == 1 for rank in lone) or meant_more
        yield finding(
            "world-size-one",
            agreeing(lone, "is in a group of one", "are each in a group of one")
            + (": exo placed the model on one node" if lone[0].is_exo else ""),
            "error" if meant_more or (launched and len(facts.nodes) > 1) else "warning",
            "confirmed" if sure else "likely",
            hosts=(rank.host for rank in lone),
            ranks=(rank.number for rank in lone),
            evidence=(
                quote(r.host, "sockets", f"pid {r.process.pid} has no ring socket") for r in lone
            ),
        )


def _is_alone(rank: Rank) -> bool:
    sockets_known = bool(rank.readings) and rank.readings[-1].sockets is not None
    ungrouped = rank.backend == "" or rank.number is None
    return rank.size == 1 or (sockets_known and ungrouped and not rank.inferred_sides)


def disagreement(case: Case) -> Finding | None:
    job = case.job
    if not job.is_joining:
        return None
    views = [View(rank.number, rank.host, "hostfile", rank.ring) for rank in job.live if rank.ring]
    if found := next(disagreements(views), None):
        culprits = [job.by_number[number] for number in found.ranks]
        return case.verdict(found.id, found.summary, culprits, evidence=found.evidence)
    for rank in job.live:
        dialler = job.by_number.get(rank.neighbour(LEFT))
        for dialled in dialler.entry(rank.number)[:1] if dialler else ():
            listening = [s.local for s in rank.handshakes if s.state == LISTEN]
            node = case.facts.nodes[rank.host]
            # exo's ranks listen on every address, but their node may not have this one.
            if listening and listening[0].address == WILDCARD and node.lacks(dialled.address):
                assert dialler
                summary = f"{dialler.label} dials {dialled}, which is no address of {rank.host}"
                return case.verdict("hostfile-disagreement", summary, [rank, dialler])
    return None


def never_formed(case: Case) -> Finding | None:
    job = case.job
    if not (job.is_joining and job.is_stalled):
        return None
    culprits, why, fix = _first_gap(case)
    # A rank that is alive may still be loading, and its age says nothing of the others' wait.
    late = [r for r in culprits if isinstance(r, Rank) and len(culprits) == 1 and not r.ends]
    computing = any(rank.activity is Activity.COMPUTING for rank in late)
    return case.verdict(
        "ring-init-stuck" if job.backend == "ring" else "jaccl-connect-failed",
        f"the group has not formed after {job.stall_s:.0f} s: {why}",
        culprits,
        case.severity(computing=computing, as_seen=bool(late)),
        "likely" if culprits else "possible",
        _handshakes(job.live),
        fix,
    )


def _handshakes(ranks: list[Rank]) -> Iterator[Quote]:
    return (quote(r.host, "sockets", str(socket)) for r in ranks for socket in r.handshakes)


def _first_gap(case: Case) -> tuple[list[Party], str, str]:
    """Links form in the order N-1 to 0, 0 to 1 and so on, so the first one missing is the cause."""
    job = case.job
    gone = job.gone
    # A rank that was dialled did start. It gave up later, when the next one never listened.
    unborn = [
        absent
        for absent in gone
        if not (left := job.by_number.get((absent.number - 1) % job.size))
        or RIGHT in left.lost_sides
    ]
    if gone:
        return [*(unborn or gone)], f"{agreeing(unborn or gone, 'is', 'are')} not running", ""
    for number in (job.size - 1, *range(job.size - 1)) if job.backend == "ring" else ():
        source, target = job.by_number.get(number), job.by_number.get((number + 1) % job.size)
        if source and any(socket.state == SYN_SENT for socket in source.handshakes):
            to = next(s.peer for s in source.handshakes if s.state == SYN_SENT)
            fix = LOCAL_NETWORK if case.facts.nodes[source.host].is_mac else ""
            ends: list[Party] = [source, target] if target else [source]
            return ends, f"{source.label} gets no answer from {to}", fix
        if source and target and RIGHT in source.lost_sides:
            if not target.handshakes:
                had_peer = LEFT not in target.lost_sides
                why = (
                    "took another connection for its neighbour" if had_peer else "is not listening"
                )
                return [target], f"{target.label} {why}", ""
            return (
                [source, target],
                f"{target.label} listens, but {source.label} does not connect",
                "",
            )
    waiting = job.doing(Activity.JOINING) or job.live
    unseen = f" for {names(job.absent)}" if job.absent else ""
    return [], f"{agreeing(waiting, 'waits', 'wait')}{unseen}", case.whole_cluster_command
