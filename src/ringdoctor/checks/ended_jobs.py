"""A job of which no rank is left: only logs, crash reports and closed sockets can tell why."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ringdoctor.checks import Occasion, check, launcher
from ringdoctor.checks.access import why_no_rank
from ringdoctor.checks.stale_ranks import is_abandoned
from ringdoctor.facts.examination import DiagnoseSettings
from ringdoctor.facts.facts import LAST_WORDS, Facts
from ringdoctor.findings import MAX_QUOTES
from ringdoctor.hang.dumps import read_dumps
from ringdoctor.hang.endings import failures_of, placed, ring_of
from ringdoctor.hang.exceptions import passed_over, unproven_exceptions
from ringdoctor.hang.logs import read_texts
from ringdoctor.hang.memory import read_oom_kills, recorded_kills, with_memory
from ringdoctor.knowledge.ring import RANK_DIED
from ringdoctor.parse.sockets import ESTABLISHED
from ringdoctor.recognition import is_exo, may_be_rank
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.sources.trace import TRACE
from ringdoctor.text import listing

_IN_USE = re.compile(r"(?i)address already in use|bind socket \(error: (?:48|98)")


@check(on=Occasion.LIVE_JOB)
def unreadable_targets(facts: Facts) -> Iterator[Skip]:
    """Pids that the user named, and that are no ranks. First, since it says the most."""
    wanted = facts.settings.pids if facts.settings else {}
    for host in (host for host in wanted if host in facts.processes):
        listed = {process.pid: process for process in facts.processes[host]}
        for pid in wanted[host]:
            if pid not in listed:
                yield Skip("ranks", host, f"pid {pid} is gone", vital=not facts.jobs)
            elif not may_be_rank(listed[pid]) and not is_exo(listed[pid]):
                reason = f"pid {pid} is not an MLX process: it has not loaded libmlx"
                yield Skip("ranks", host, reason, vital=not facts.jobs)


@check(on=Occasion.LIVE_JOB)
def ended_jobs(facts: Facts) -> Iterator[Finding | Skip]:
    settings = facts.settings
    if settings is None:
        return
    killed = list(launcher.killed_launcher(facts, settings))
    yield from killed
    if settings.exit_status is not None and (orphans := launcher.orphans_of(facts)):
        yield launcher.left_behind(orphans)
    if any(job.live for job in facts.jobs):
        # The command may have been one rank, whose peers someone else started.
        if not killed:
            yield from launcher.failed_command(facts, settings)
        yield from _of_another_launch(facts)
        return
    found = _from_what_is_left(facts, settings)
    yield from found
    if not killed and all(one.severity != "error" for one in found):
        yield from _unexplained_end(facts, settings)


def _of_another_launch(facts: Facts) -> Iterator[Finding]:
    """Ranks that still run must not hide the failure of the job that was to replace them."""
    is_stale = all(is_abandoned(job, facts) for job in facts.jobs if job.live)
    hosts = ring_of(facts)[1]
    for found in read_texts(facts.files):
        in_use = any(_IN_USE.search(said.text) for said in found.evidence)
        fix = f"The ranks that still run may hold that address.\n{found.fix}".strip()
        found = replace(found, fix=fix) if in_use else found
        if is_stale:
            yield placed(found, hosts)
        elif in_use:
            # The log may also be older than the job that runs.
            yield replace(placed(found, hosts), severity="warning")


def _from_what_is_left(facts: Facts, settings: DiagnoseSettings) -> list[Finding]:
    texts = [*facts.files, *(text for job in facts.jobs for text in facts.texts_of(job))]
    if not facts.jobs:
        texts += [
            t for node in facts.reached for t in facts.node_texts(node.host, None, LAST_WORDS)
        ]
    found = [*failures_of(facts, texts), *read_dumps(facts.files)]
    if not found and settings.exit_status is None:
        found = [*read_oom_kills(facts.files), *unproven_exceptions(facts.files)]
    if not settings.is_launcher or settings.saw_a_rank:
        return found
    # An exit code alone does not say why a rank never started.
    words = launcher.last_words(facts)
    return [_quoting(one, words) if one.id == RANK_DIED.id else one for one in found]


def _unexplained_end(facts: Facts, settings: DiagnoseSettings) -> Iterator[Finding | Skip]:
    if settings.exit_status is None:
        why = "the ranks ended while they were read" if facts.jobs else _why_none_is_seen(facts)
        hint = "" if facts.files else "; if the job has already failed, run diagnose with --log"
        kills = [f"; the kernel of {r.host} {r.quote.text}" for r in recorded_kills(facts)[:1]]
        yield Skip("ranks", "", "".join([why, *kills, hint, passed_over(facts.files)]), vital=True)
    elif failed := list(launcher.failed_command(facts, settings)):
        yield from (with_memory(found, facts) for found in failed)
    elif not facts.jobs and not facts.captures.all(TRACE):
        yield Skip("ranks", "", "no rank was seen; if they ran on other nodes, pass --hostfile")


def _why_none_is_seen(facts: Facts) -> str:
    """Neither OS shows the variables of another user's process, but both show its sockets."""
    ports = {endpoint.port for entry in ring_of(facts)[0].values() for endpoint in entry}
    if facts.cluster:
        ports |= {facts.cluster.first_port, facts.cluster.coordinator_port}
    held = [
        host
        for host, table in facts.context.tables.items()
        if any(s.state == ESTABLISHED and {s.local.port, s.peer.port} & ports for s in table)
    ]
    if not held:
        return why_no_rank(facts)
    return (
        f"the job's ports are in use on {listing(held)}, by processes that this login cannot read: "
        "log in as the job's user"
    )


def _quoting(found: Finding, more: Sequence[Quote]) -> Finding:
    return replace(found, evidence=tuple(dict.fromkeys((*more, *found.evidence)))[:MAX_QUOTES])
