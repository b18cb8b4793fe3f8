"""What it takes to be called healthy. No finding is not enough: the evidence has to show it."""

from collections.abc import Iterator, Sequence

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.analysis.runner import occasion_of, wanted_checks
from ringdoctor.checks import Occasion
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import STALL_PROOF_S, Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.hang.case import names, subject_and_verb, whole_job_command
from ringdoctor.knowledge.kind import Stage
from ringdoctor.report.model import Finding, Report, Skip, Status
from ringdoctor.sources.system import CONNECTION, UNAME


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
        yield Skip(group, "", "it does not apply to this cluster")
    if any(found.severity == "error" for found in findings):
        return
    if occasion is Occasion.BEFORE_JOB and facts.backend.why_unchecked:
        yield _vital("backend", "", facts.backend.why_unchecked)
    if occasion is Occasion.LIVE_JOB and facts.settings:
        # A warning about the job already says that it is not well.
        warned = any(f.severity == "warning" and CATALOG[f.id].stage < Stage.RISK for f in findings)
        for job in (job for job in facts.jobs if job.live):
            unmeasured = list(_unmeasured(job))
            yield from unmeasured if unmeasured or warned else _not_advancing(job)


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


def _unmeasured(job: Job) -> Iterator[Skip]:
    for rank in job.doing(Activity.UNKNOWN):
        yield _vital("ranks", rank.host, f"the threads of {rank.label} could not be read")
    if job.size == 1 or job.is_joining:
        return
    if job.moved and job.backend.has_socket_ring:
        for rank in (rank for rank in job.live if not rank.ends or rank.quiet_s is None):
            yield _vital("progress", rank.host, f"the sockets of {rank.label} could not be read")
    if job.moved or job.quiet_s is not None:
        return
    if job.backend.has_coordinator:
        reason = (
            f"{job.backend.label} traffic passes no TCP counter and no log grew, so whether "
            "the job moves cannot be judged: pass --log with a log that shows its progress"
        )
    else:
        reason = "no ring connection exists yet, or its byte counters could not be read"
    yield _vital("progress", "", reason)


def _not_advancing(job: Job) -> Iterator[Skip]:
    """Every rank has to be in view, and either advancing or idle."""
    if job.gone:
        yield _vital("ranks", "", f"no process of {names(job.gone)} could be seen")
    elif not job.is_whole:
        who = subject_and_verb(job.absent, "was", "were") if job.absent else "some peers were"
        yield _vital("ranks", "", f"{who} not seen. To see every rank: `{whole_job_command(job)}`")
    elif job.is_joining:
        yield _vital("progress", "", "the group is still forming: run this again in a moment")
    elif still := [rank for rank in job.live if not _advances_or_idles(job, rank)]:
        reason = (
            f"{subject_and_verb(still, 'has', 'have')} work to do, but moved no data while "
            "ringdoctor looked. A long step looks the same: `ringdoctor watch` would tell"
        )
        yield _vital("progress", "", reason)


def _advances_or_idles(job: Job, rank: Rank) -> bool:
    if not job.backend.has_socket_ring:
        return job.moved or rank.activity is Activity.IDLE
    if job.moved and rank.leaves_data_unread:
        return False
    # A pause that is too short to be a stall is part of any job.
    just_moved = bool(rank.ends) and rank.quiet_s is not None and rank.quiet_s < STALL_PROOF_S
    return just_moved or rank.times_moved > 0 or rank.activity is Activity.IDLE
