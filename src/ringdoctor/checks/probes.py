"""Probes that crashed, stalled or saw wrong values."""

from collections.abc import Iterator

from msgspec.structs import replace

from ringdoctor.checks import PATHS, check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.open_mpi import is_mpis_failure
from ringdoctor.facts.probes import Probe
from ringdoctor.facts.releases import installed_builds, planned_backend
from ringdoctor.facts.texts import Text
from ringdoctor.findings import finding, quote
from ringdoctor.hang.classes import diagnose_jobs
from ringdoctor.hang.logs import is_echo, read_texts
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.knowledge.ring import RANK_DIED
from ringdoctor.parse.probes import Outcome, Purpose
from ringdoctor.report.model import Finding, Quote, Severity, Skip
from ringdoctor.sources.probes import PROBE_OUTPUT, PROBE_RUN
from ringdoctor.sources.system import MLX
from ringdoctor.text import counted, last_line, listing

SILENT_CORRUPTION = Kind(
    "silent-corruption",
    "Wrong values arrived",
    "A collective finished without an error, and its result was not the right one.",
    "Do not trust this cluster's output. If a cable or a node is named, swap it. Then test "
    "again with `ringdoctor stress HOSTFILE`.",
    Proof.FAULT,
    Stage.DATA,
)
PROBE_FAILED = Kind(
    "probe-failed",
    "Real MLX does not work over this fabric",
    "An all_sum or the fence probe crashed or stalled, although the ports could be reached.",
    "A job would fail in the same way. Repeat the probe and diagnose it with `ringdoctor stress "
    "HOSTFILE`.",
    Proof.FAULT,
    Stage.UNEXPLAINED,
)

# In the order of a step, since what one rank gets wrong reaches the others through the later ones.
_CALLS = {
    "matmul": "matmul",
    "recv": "send and recv",
    "all_gather": "all_gather",
    "all_sum": "all_sum",
}

# A probe rank's index, not its number in the user's job.
Indices = list[int]


@check("probes", needs=[MLX, *PATHS], uses=[PROBE_RUN, PROBE_OUTPUT])
def failed_probes(facts: Facts) -> Iterator[Finding | Skip]:
    for probe in facts.probes:
        if not probe.passed and probe.run.purpose is not Purpose.NARROW:
            yield from _failure(facts, probe)


@check("probes")
def missing_probes(facts: Facts) -> Iterator[Skip]:
    """Unless the run has said why it made none, a fabric that the job needs must have passed."""
    if any(skip.vital for skip in facts.recorded_skips):
        return
    excused = any(skip.check == "probes" for skip in facts.recorded_skips)
    runs = [probe.run for probe in facts.probes]
    # stress may have been told to run on another fabric.
    stressed = any(run.purpose is Purpose.STRESS for run in runs)
    for fabric in facts.needed_fabrics:
        if not (excused or stressed or any(run.fabric == fabric.name for run in runs)):
            yield Skip("probes", "", f"{PROBE_RUN.name()}: {fabric.name} has none", vital=True)
    for probe in (probe for probe in facts.probes if probe.passed):
        for host, output in zip(probe.run.hosts, probe.outputs, strict=True):
            if "done" not in output.last:
                reason = f"{PROBE_OUTPUT.name()}: a rank's results are missing"
                yield Skip("probes", host, reason, vital=True)


def _last_reports(probe: Probe) -> Iterator[Quote]:
    """The last thing that each rank reported."""
    for host, rank, output in zip(probe.run.hosts, probe.run.ranks, probe.outputs, strict=True):
        yield quote(host, "probe", f"rank {rank} reported {listing(output.last) or 'nothing'}")


def is_unexplained(facts: Facts, probe: Probe) -> bool:
    """Whether it failed with no one to blame."""
    return any(isinstance(found, Finding) and not found.hosts for found in _failure(facts, probe))


def _failure(facts: Facts, probe: Probe) -> Iterator[Finding | Skip]:
    run = probe.run
    needed = any(fabric.name == run.fabric for fabric in facts.needed_fabrics)
    severity: Severity = "error" if needed or run.purpose is Purpose.STRESS else "warning"
    if probe.wrong:
        yield _corruption(facts, probe)
    elif run.outcome in (Outcome.NODE_LOST, Outcome.PORT_TAKEN):
        why = (
            "a node was lost"
            if run.outcome is Outcome.NODE_LOST
            else "another process took its port"
        )
        yield Skip("probes", "", f"the probe of {run.fabric} ended early: {why}", vital=True)
    elif run.outcome is Outcome.COLD:
        yield from _still_compiling(probe)
    elif is_mpis_failure(facts, probe):
        return
    elif run.outcome is Outcome.CRASHED:
        yield from _crash(facts, probe, severity)
    else:
        # Only the first probe to fail has its ranks examined.
        examined = probe is next(other for other in facts.probes if not other.passed)
        yield from _stall(facts, probe, severity, _diagnosis(facts, probe) if examined else [])


def _still_compiling(probe: Probe) -> Iterator[Skip]:
    reason = (
        f"the probe of {probe.run.fabric} never began: MLX was still compiling its kernels, or its "
        "GPU takes no work. MLX keeps what it has compiled, so run this again"
    )
    outputs = zip(probe.run.hosts, probe.outputs, strict=True)
    # The last may have become ready just after the deadline.
    for host in [host for host, output in outputs if "ready" not in output.last] or [""]:
        yield Skip("probes", host, reason, vital=True)


def _stage(probe: Probe) -> str:
    ended = (probe.outputs[index].last for index in probe.run.exited)
    if any("warming" in events and "ready" not in events for events in ended):
        return "while compiling its kernels"
    if not all("joined" in output.last for output in probe.outputs):
        return "while forming the group"
    if probe.reached_fence:
        return f"in the fence probe after {counted(probe.steps, 'step')}"
    return "in all_sum"


def _blaming(probe: Probe, indices: Indices, found: Finding) -> Finding:
    hosts = tuple(dict.fromkeys(probe.run.hosts[index] for index in indices))
    return replace(found, hosts=hosts, ranks=tuple(sorted(probe.run.ranks[i] for i in indices)))


def _narrowed(facts: Facts, probe: Probe) -> Indices:
    """From the probes of single hops: a node if two of them fail, a link if one does."""
    failed = [
        set(pair.run.ranks)
        for pair in facts.probes
        if (pair.run.purpose, pair.run.fabric) == (Purpose.NARROW, probe.run.fabric)
        and not (pair.passed or pair.run.outcome is Outcome.COLD)
    ]
    ranks = set.intersection(*failed) if failed else set()
    everyone = len(probe.run.ranks) == 2
    return [index for index, rank in enumerate(probe.run.ranks) if everyone or rank in ranks]


def _corruption(facts: Facts, probe: Probe) -> Finding:
    run, outputs = probe.run, probe.outputs
    call = next((call for call in _CALLS if any(o.wrong_in == call for o in outputs)), "")
    where = f"from {_CALLS[call]} over {run.fabric}" if call else f"over {run.fabric}"
    summary, culprits = f"Wrong values arrived {where}", _narrowed(facts, probe)
    if call == "matmul":
        culprits = [index for index, output in enumerate(outputs) if output.wrong_in == call]
        summary = f"A matmul turned right values into wrong ones, {_stage(probe)}"
    elif labels := _releases_that_corrupt(facts, probe, call):
        summary, culprits = f"{summary}, which is a known fault of MLX {listing(labels)}", []
    elif probe.steps or not call:
        summary = f"{summary}, {_stage(probe)}"
    quotes = (
        quote(host, "probe", counted(output.wrong, "wrong value") + _first_in(output.wrong_in))
        for host, output in zip(run.hosts, outputs, strict=True)
        if output.wrong
    )
    return _blaming(probe, culprits, finding(SILENT_CORRUPTION, summary, evidence=quotes))


def _first_in(call: str) -> str:
    return f", first from {call}" if call else ""


def _releases_that_corrupt(facts: Facts, probe: Probe, call: str) -> list[str]:
    backends = [fabric.backend for fabric in facts.fabrics if fabric.name == probe.run.fabric]
    names = [planned_backend(facts) if one is facts.backend else one.name for one in backends]
    return [
        build.label
        for host, build in installed_builds(facts).items()
        if call and host in probe.run.hosts
        if any(fault.corrupts == call for name in names for fault in build.faults(name))
    ]


def stderr_texts(facts: Facts, probe: Probe) -> list[Text]:
    """One for each rank, in the order of the run."""
    run = probe.run
    return [
        Text("the probe's stderr", stderr, host, rank, facts.nodes[host].os)
        for stderr, host, rank in zip(probe.stderrs, run.hosts, run.ranks, strict=True)
    ]


def _crash(facts: Facts, probe: Probe, severity: Severity) -> Iterator[Finding]:
    run = probe.run
    texts = stderr_texts(facts, probe)
    # Exits reach us in a race, so a rank that tells of a lost peer is never taken as the first.
    first = [index for index in run.exited if not texts[index].log.has_echo][:1]
    said = list(read_texts(texts))
    named = any(not is_echo(found) for found in said)
    if severity == "error" and (named or (run.purpose is Purpose.STRESS and said and not first)):
        yield from said
        return
    index = (first or list(run.exited) or [0])[0]
    status = probe.statuses[index]
    how = f"was killed by signal {-status}" if status and status < 0 else f"exited with {status}"
    words = last_line(probe.stderrs[index])
    last_words = [quote(run.hosts[index], texts[index].name, words)] if words else []
    found = finding(
        RANK_DIED if run.purpose is Purpose.STRESS else PROBE_FAILED,
        f"Rank {run.ranks[index]} of the probe on {run.hosts[index]} {how} {_stage(probe)} "
        f"over {run.fabric}",
        severity,
        victims=(rank for other, rank in enumerate(run.ranks) if other != index),
        evidence=last_words or _last_reports(probe),
    )
    yield _blaming(probe, first or _narrowed(facts, probe), found)


def _diagnosis(facts: Facts, probe: Probe) -> list[Finding]:
    """What was found on the hung ranks, with their numbers in the user's job."""
    ranks = probe.run.ranks

    def renumbered(numbers: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(ranks[number] for number in numbers if number < len(ranks)))

    return [
        replace(found, ranks=renumbered(found.ranks), victims=renumbered(found.victims))
        for found in diagnose_jobs(facts)
        if isinstance(found, Finding)
    ]


def _stall(
    facts: Facts, probe: Probe, severity: Severity, diagnosis: list[Finding]
) -> Iterator[Finding]:
    run = probe.run
    if run.purpose is Purpose.STRESS and diagnosis:
        yield from diagnosis
        return
    summary = f"The probe of {run.fabric} stalled {_stage(probe)}"
    cause = next((found for found in diagnosis if found.hosts), None)
    if cause:
        summary = f"{summary}. {cause.summary}"
        yield replace(cause, id=PROBE_FAILED.id, severity=severity, summary=summary, fix="")
        return
    silent = [index for index, output in enumerate(probe.outputs) if not output.started]
    if silent:
        summary += f": MLX did not start on {listing(run.hosts[index] for index in silent)}"
    found = finding(PROBE_FAILED, summary, severity, evidence=_last_reports(probe))
    yield _blaming(probe, silent or _narrowed(facts, probe), found)
