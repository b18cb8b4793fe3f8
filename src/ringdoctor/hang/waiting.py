"""Ranks that wait for one that is outside the collective."""

from collections.abc import Collection

from ringdoctor.facts.jobs import STALL_PROOF_S
from ringdoctor.facts.power import slowdowns
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.findings import quote
from ringdoctor.hang.case import Case, names, socket_quotes, subject_and_verb
from ringdoctor.hang.workers import may_lack_worker
from ringdoctor.knowledge.frames import Doing
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.knowledge.ring import SWALLOWED_EXCEPTION
from ringdoctor.majority import grouped
from ringdoctor.report.model import Finding, Quote
from ringdoctor.text import byte_size, listing

STRAGGLER = Kind(
    "straggler",
    "Ranks wait for one that is busy elsewhere",
    "It computes, sleeps or swaps outside the collective. The job may yet go on, but Mac peers "
    "that wait more than five seconds can be ended by the GPU watchdog.",
    "See what that rank is doing outside the collective. If it is only slower, give it less of "
    "the model, and keep its node from swapping or sleeping.",
    Proof.FAULT,
    Stage.SLOW_RANK,
    explains=("gpu-watchdog",),
)
HANG_UNDECIDED = Kind(
    "hang-undecided",
    "Ranks wait, and the evidence does not say why",
    "Nothing moves, but what could be read fits no known class, or the cause is on a node that "
    "was not examined.",
    "Save the evidence with --save, and report it with the job's log.",
    Proof.FAULT,
    Stage.UNEXPLAINED,
)


OUTSIDE = (Activity.IDLE, Activity.COMPUTING, Activity.GPU_WAIT)
_EVALUATING = (Doing.STREAM_BUSY, Doing.EVAL_WAIT, Doing.SYNCHRONIZE)
_VERBS = {
    Activity.IDLE: ("is idle", "are idle"),
    Activity.COMPUTING: ("is computing", "are computing"),
    Activity.GPU_WAIT: ("waits for its GPU", "wait for their GPUs"),
    Activity.WAITING: ("waits for a peer", "wait for a peer"),
}


def _suspects(case: Case) -> list[Rank]:
    """The ends of the chains of waiting."""
    job = case.job
    waiting = job.waiting
    outside = [rank for rank in job.doing(*OUTSIDE) if rank not in waiting]
    if not waiting:
        # Seen from its own node, a straggler shows only by what its peers have sent it.
        stale = not job.is_whole and (job.quiet_s or 0) >= STALL_PROOF_S
        return [rank for rank in outside if stale and rank.unread_bytes]
    if not job.is_stalled:
        return []
    awaited = {job.peer(rank, end) for rank in waiting for end in job.waits_for(rank)}
    return [rank for rank in outside if rank in awaited or rank.unread_bytes] or outside


def doings(ranks: list[Rank]) -> str:
    alike = grouped({rank: rank.activity for rank in ranks})
    return listing(subject_and_verb(some, *_VERBS[activity]) for activity, some in alike.items())


def _whereabouts(case: Case, rank: Rank) -> list[Quote]:
    node = case.facts.nodes[rank.host]
    memory, slowed = node.memory, slowdowns(node)
    facts = {
        "python": case.python_line(rank),
        "sockets": rank.unread_bytes and f"{byte_size(rank.unread_bytes)} from its peers is unread",
        "memory": memory and memory.under_pressure and "the node is under memory pressure",
        "power": slowed and f"the node is slowed by {listing(slowed)}",
    }
    return [quote(rank.host, source, text) for source, text in facts.items() if text]


def _may_compute_for_peers(case: Case, rank: Rank) -> bool:
    """Without its generation thread a server cannot, and a helper thread is no step."""
    if rank.activity is not Activity.COMPUTING or case.logged(rank, SWALLOWED_EXCEPTION):
        return False
    if not (rank.dump and rank.is_sampled):
        return True
    return rank.last_interval.main_works or bool(rank.dump.find(*_EVALUATING))


def swallowed_exception(case: Case) -> Finding | None:
    idle = [rank for rank in _suspects(case) if not _may_compute_for_peers(case, rank)]
    shared = [text for text in case.texts if text.rank is None]
    for rank in idle:
        own = [text for text in case.texts_by(rank) if text.log.thread_death]
        texts = own or [text for text in shared if text.log.thread_death and len(idle) == 1]
        if texts or (rank.dump and rank.dump.find(Doing.SYNCHRONIZE)):
            evidence = [quote(text.host, text.name, text.log.thread_death) for text in texts]
            what = "a thread of {} died of an exception" if texts else "{} is stuck in synchronize"
            # Some other thread may have died, and the rank be merely slow.
            generating = case.logged(rank, SWALLOWED_EXCEPTION)
            return case.verdict(
                SWALLOWED_EXCEPTION,
                f"{what.format(rank.label)}, and its peers have waited{case.for_how_long}",
                [rank],
                "error" if generating else case.severity(),
                "confirmed" if own and generating else "likely",
                [*evidence, *_whereabouts(case, rank)],
            )
    return None


def straggler(case: Case) -> Finding | None:
    return _straggling(case, ranks) if (ranks := _suspects(case)) else None


def straggler_beside(case: Case, culprits: Collection[int]) -> Finding | None:
    """Behind another fault, a ring's rank is at fault only if it has been sent something."""
    ranks = [
        rank
        for rank in _suspects(case)
        if rank.number not in culprits and (rank.unread_bytes or not rank.backend.has_socket_ring)
    ]
    return _straggling(case, ranks) if ranks else None


def _straggling(case: Case, ranks: list[Rank]) -> Finding:
    job, waiting = case.job, case.job.waiting
    line = case.python_line(ranks[0]) if len(ranks) == 1 else ""
    others = subject_and_verb(waiting, "has", "have") if waiting else "its peers may have"
    unsampled = [
        r for r in ranks if r.fast_synch and not r.dump and r.activity is not Activity.IDLE
    ]
    fix = (
        "Under fast synch a fence deadlock looks the same: stacks would tell." if unsampled else ""
    )
    if any(map(may_lack_worker, ranks)):
        fix += f"\nA rank that has lost a socket worker looks the same. {case.ask_for_log}"
    computing = any(rank.activity is not Activity.IDLE for rank in ranks)
    # If nothing was sent to it, the quiet may be that of an idle job which has just got work.
    undated = computing and not any(rank.unread_bytes for rank in ranks)
    return case.verdict(
        STRAGGLER,
        f"{doings(ranks)}{line and f' at {line}'}, while {others} waited" + case.for_how_long,
        ranks,
        case.severity(computing=computing, as_seen=undated),
        "likely" if job.is_stalled and job.is_whole else "possible",
        (found for rank in ranks for found in _whereabouts(case, rank)),
        fix if job.is_whole else f"{fix}\n{case.whole_cluster_command}",
    )


def undecided(case: Case) -> Finding | None:
    job = case.job
    if not job.is_stalled and not job.known_stall_s:
        return None
    unseen = [
        end.socket.peer.address
        for rank in case.blocked
        for end in job.waits_for(rank)
        if job.peer(rank, end) is None
    ]
    waiting = case.blocked or job.live
    if unseen or job.absent:
        where = f"the peer at {listing(unseen)}" if unseen else names(job.absent)
        summary = (
            f"{subject_and_verb(waiting, 'has', 'have')} waited{case.for_how_long} for {where}"
        )
        fix = case.whole_cluster_command
    elif len(job.doing(Activity.GPU_WAIT)) == len(job.live):
        summary = (
            f"every rank has waited for its GPU{case.for_how_long}. A long step looks the same"
        )
        fix = "If no step takes this long, a GPU is stuck: end the job, and test the GPUs with "
        fix += "`ringdoctor check HOSTFILE --only gpu`."
    else:
        summary = f"nothing has moved{case.for_how_long}, and no rank stands out"
        sampled = all(rank.is_sampled for rank in job.live)
        fix = f"{'' if sampled else case.ask_for_stacks}\n{case.ask_for_log}"
    # A GPU that is idle, or that finishes nothing, is in no long step.
    gpus = (case.facts.gpus[rank.host] for rank in job.doing(Activity.GPU_WAIT))
    computing = any(rank.also_computes for rank in job.live)
    computing = computing or not all(gpu.idle or gpu.spins for gpu in gpus)
    severity = case.severity(computing=computing)
    evidence = socket_quotes(waiting[:2])
    return case.verdict(HANG_UNDECIDED, summary, [], severity, "possible", evidence, fix)
