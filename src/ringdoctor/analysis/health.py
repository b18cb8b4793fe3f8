"""What it takes to be called healthy. No finding is not enough: the evidence has to show it."""

from collections.abc import Iterator, Sequence

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.analysis.runner import occasion_of, wanted_checks
from ringdoctor.checks import Occasion
from ringdoctor.cluster.model import Cluster
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import STALL_PROOF_S, Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.findings import NothingThere
from ringdoctor.hang.case import names, subject_and_verb, whole_job_command
from ringdoctor.knowledge.kind import Stage
from ringdoctor.parse.sockets import CLOSED_FIRST, UNANSWERED
from ringdoctor.report.model import Finding, Report, Skip, Status
from ringdoctor.sources.system import CONNECTION, UNAME
from ringdoctor.text import counted

UNCLEAR = (
    "ranks poll without a break while another of their threads wakes, which may be a timer or the "
    "one that evaluates, so a hang cannot be told from work. See whether the job's output goes on"
)


def status_of(report: Report) -> Status:
    severities = {finding.severity for finding in report.findings}
    if "error" not in severities and any(skip.vital for skip in report.skipped):
        return "incomplete"
    return "problems" if severities - {"info"} else "healthy"


def unproven(facts: Facts, findings: Sequence[Finding]) -> Iterator[Skip]:
    """A skip for each thing that a tick would claim without evidence.

    With those of `gaps`, which stand for the checks that got no answer.
    """
    occasion = occasion_of(facts)
    if not occasion:
        yield _vital("run", "", f"this release does not know the command {facts.command!r}")
    if occasion is not Occasion.FILES:
        yield from _unknown_nodes(facts)
    chosen = {group for check in wanted_checks(facts) for group in check.groups}
    for group in sorted(set(facts.only) - chosen):
        yield NothingThere(group, "", "it does not apply to this cluster")
    if any(found.severity == "error" for found in findings):
        return
    if occasion is Occasion.LIVE_JOB and facts.settings:
        # A warning about the job already says that it is not well.
        warned = any(f.severity == "warning" and CATALOG[f.id].stage < Stage.RISK for f in findings)
        yield from _only_other_jobs(facts)
        for job in (job for job in facts.jobs if job.live):
            unmeasured = list(_unmeasured(facts, job))
            yield from unmeasured if unmeasured or warned else _not_advancing(facts, job)


def _vital(check: str, host: str, reason: str) -> Skip:
    return Skip(check, host, reason, vital=True)


def _unknown_nodes(facts: Facts) -> Iterator[Skip]:
    if any(skip.vital for skip in facts.recorded_skips):
        return
    if not facts.nodes:
        yield _vital("node", "", "no node was examined")
    for host, node in facts.nodes.items():
        if node.failure:
            continue
        if not node.reached:
            yield _vital("node", host, f"no {CONNECTION.name()} to {host} was made")
        elif not node.os:
            yield _vital("node", host, f"{UNAME.name()} does not say what OS {host} runs")


def _only_other_jobs(facts: Facts) -> Iterator[Skip]:
    """A second job that runs on must not earn a tick for the hostfile's, which may have died."""
    cluster, jobs = facts.cluster, [job for job in facts.jobs if job.live]
    if not (cluster and cluster.origin and jobs) or (facts.settings and facts.settings.pids):
        return
    if all(_is_another_job(facts, cluster, job) for job in jobs):
        hosts = ",".join(dict.fromkeys(rank.host for rank in jobs[0].live))
        reason = (
            f"the hostfile's job is not running, only one of {counted(jobs[0].size, 'rank')} on "
            f"port {jobs[0].first_port}. If it has failed, pass its output with --log; if you "
            f"mean the other, pass `--hosts {hosts}` instead"
        )
        yield _vital("ranks", "", reason)


def _is_another_job(facts: Facts, cluster: Cluster, job: Job) -> bool:
    """Another port alone may only mean that mlx.launch was given --starting-port."""
    if job.first_port in (None, cluster.first_port) or job.ranks[0].is_exo:
        return False
    # A plain list of hosts passes for a ring, and mlx.launch's --backend may say otherwise.
    other_backend = cluster.backend != "ring" and job.backend.has_socket_ring
    given = {address for member in cluster.members for address in member.addresses}
    used = {endpoint.address for entry in job.entries.values() for endpoint in entry}
    other_network = job.backend.has_socket_ring and bool(given and used) and given.isdisjoint(used)
    other_size = job.size != len(cluster.members)
    return other_backend or other_network or other_size or _outlived(facts, cluster, job)


def _outlived(facts: Facts, cluster: Cluster, job: Job) -> bool:
    """Whether a connection on the hostfile's ports may have been closed while this job ran."""
    ports = {port for member in cluster.members for group in member.ports for port in group}
    age_s = min(rank.process.age_s for rank in job.live)
    return any(
        socket.closed_within_s < age_s or not socket.is_dated
        for socket in facts.context.sockets.values()
        if socket.state in (*CLOSED_FIRST, *UNANSWERED)
        and ports & {socket.local.port, socket.peer.port}
    )


def _unmeasured(facts: Facts, job: Job) -> Iterator[Skip]:
    for rank in job.doing(Activity.UNKNOWN):
        yield _vital("ranks", rank.host, f"the threads of {rank.label} could not be read")
    if job.size == 1 or job.is_joining:
        return
    if job.gone and facts.has_metal(job):
        yield _vital(
            "ranks", "", f"nothing shows why {subject_and_verb(job.gone, 'has', 'have')} ended"
        )
    if not job.backend.has_socket_ring:
        return
    for rank in (rank for rank in job.live if rank.process.own_network):
        reason = (
            f"{rank.label} is in a network namespace of its own, {rank.process.own_network}, whose "
            "sockets cannot be read from outside: run ringdoctor in that container"
        )
        yield _vital("progress", rank.host, reason)
    if job.moved:
        for rank in (rank for rank in job.live if not rank.ends or rank.quiet_s is None):
            yield _vital("progress", rank.host, f"the sockets of {rank.label} could not be read")
    elif job.quiet_s is None:
        reason = "no ring connection exists yet, or its byte counters could not be read"
        yield _vital("progress", "", reason)


def _not_advancing(facts: Facts, job: Job) -> Iterator[Skip]:
    """Every rank has to be in view, and either advancing or idle."""
    if job.gone:
        yield _vital("ranks", "", f"no process of {names(job.gone)} could be seen")
    elif not job.is_whole:
        who = subject_and_verb(job.absent, "was", "were") if job.absent else "some peers were"
        yield _vital("ranks", "", f"{who} not seen. To see every rank: `{whole_job_command(job)}`")
    elif job.is_joining or job.may_be_starting:
        yield _vital("progress", "", "the group is still forming: run this again in a moment")
    elif job.exo_is_idle:
        return
    elif job.unclear_s:
        yield _vital("progress", "", UNCLEAR)
    elif unsampled := _needs_stacks(facts, job):
        reason = (
            f"without the stack of {names(unsampled)}, a wait for the GPU or for a peer cannot be "
            "told from health"
        )
        yield _vital("stacks", "", reason)
    elif still := [rank for rank in job.live if not _advances_or_idles(job, rank)]:
        reason = (
            f"{subject_and_verb(still, 'has', 'have')} work to do, but made no progress while "
            "ringdoctor looked. A long step looks the same"
        )
        reason += "" if facts.command == "watch" else ": `ringdoctor watch` would tell"
        yield _vital("progress", "", reason)


def _needs_stacks(facts: Facts, job: Job) -> list[Rank]:
    """On a Mac, ps shows a rank that waits for its GPU as idle, and names no thread."""
    sent = job.backend.has_socket_ring and any(rank.times_moved for rank in job.live)
    if job.size == 1 or sent or job.moves_on_main_threads:
        return []
    on_macs = (rank for rank in job.live if facts.nodes[rank.host].platform.has_metal)
    return [rank for rank in on_macs if not rank.is_sampled]


def _advances_or_idles(job: Job, rank: Rank) -> bool:
    idle = rank.activity is Activity.IDLE and rank.exo_state != "running"
    if not job.backend.has_socket_ring:
        just_moved = rank.times_moved > 0 and (rank.quiet_s or 0.0) < job.proof_s
        return job.moved or just_moved or idle
    if job.moved and rank.leaves_data_unread:
        return False
    # A pause that is too short to be a stall is part of any job.
    just_moved = bool(rank.ends) and rank.quiet_s is not None and rank.quiet_s < STALL_PROOF_S
    return just_moved or (rank.times_moved > 0 and not rank.stuck_sends) or idle
