"""From two runs to a report of what changed between them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from ringdoctor import __version__
from ringdoctor.analysis.comparison.findings import finding_changes, new_findings
from ringdoctor.analysis.comparison.pairing import (
    REDACTED_APART,
    Difference,
    Pair,
    Weight,
    pair_nodes,
)
from ringdoctor.analysis.comparison.settings import setting_changes
from ringdoctor.analysis.comparison.speeds import speed_changes
from ringdoctor.evidence import Evidence
from ringdoctor.facts.facts import Facts
from ringdoctor.isolation import isolated
from ringdoctor.report.model import Change, Finding, Report, Skip
from ringdoctor.text import clip, counted, listing


def compare(evidence: Evidence, analyse: Callable[[Evidence], Report]) -> Report:
    """Its findings are those that only the newer run has, so they give the exit status."""
    assert evidence.runs
    old, new = map(analyse, evidence.runs)
    before, after = map(Facts.of, evidence.runs)
    warnings = [s.reason for s in Facts.of(evidence).recorded_skips if s.check == REDACTED_APART]
    pair = Pair(before, after, pair_nodes(before, after, by_rank=bool(warnings)), bool(warnings))
    outcomes = [
        *isolated("comparing findings", lambda: finding_changes(pair, old, new)),
        *isolated("comparing settings", lambda: setting_changes(pair)),
        *isolated("comparing speeds", lambda: speed_changes(pair, old, new)),
    ]
    findings = new_findings(pair, old, new)
    report = Report(
        command="compare",
        status="healthy",
        verdict="",
        findings=findings,
        nodes=new.nodes,
        processes=[],
        skipped=list(dict.fromkeys(found for found in outcomes if isinstance(found, Skip))),
        fabrics=new.fabrics,
        changes=_ranked([d for d in outcomes if isinstance(d, Difference)], findings, pair),
        notes=[*(f"{w[0].upper()}{w[1:]}." for w in warnings), *_notes(old, new)],
        invocation=evidence.invocation,
        date=evidence.date,
        version=__version__,
    )
    if not pair.reached and not findings and (before.nodes or after.nodes):
        report.skipped.append(Skip("nodes", "", "no node was examined in both runs", vital=True))
    # No change is no tick for a cluster that is still broken, or was not seen to be well.
    if any(skip.vital for skip in report.skipped):
        report.status = "incomplete"
    elif new.status != "healthy":
        report.status = "problems"
    report.verdict = _verdict(report, new)
    if pair.redacted_apart:
        report.verdict += ". The bundles were redacted apart"
    return report


def _ranked(found: Sequence[Difference], findings: Sequence[Finding], pair: Pair) -> list[Change]:
    """After new findings comes what changed on their culprits, then what set some nodes apart."""
    blamed = {host for one in findings if one.severity != "info" for host in one.hosts}
    alike = Counter((d.change.what, d.change.after) for d in found)
    position = {f"finding {one.id}": n for n, one in reversed(list(enumerate(findings)))}

    def key(difference: Difference) -> tuple[int, ...]:
        weight, change = difference
        if not Weight.NODES <= weight <= Weight.SLOWER:
            return weight, position.get(change.what, 0)
        everywhere = alike[change.what, change.after] >= len(pair.reached)
        return Weight.NODES, change.host not in blamed, everywhere, weight

    return [difference.change for difference in sorted(found, key=key)]


def _verdict(report: Report, new: Report) -> str:
    if report.status == "incomplete":
        reason = next(skip.reason for skip in report.skipped if skip.vital)
        return f"Too little could be compared to say: {reason}"
    errors = [found.id for found in report.findings if found.severity == "error"]
    said = "Nothing changed"
    if report.changes:
        first = report.changes[0]
        where = f" on {first.host}" if first.host else ""
        said = counted(len(report.changes), "change")
        said += f"{', led by' if report.changes[1:] else ':'} {first.what}{where}"
        said += f" ({clip(first.before, 40)} → {clip(first.after, 40)})"
    elif report.skipped:
        said += " in what could be compared"
    if errors:
        return f"The newer run has an error that the older lacks: {listing(errors)}. " + (
            counted(len(report.changes), "change") if report.changes else said
        )
    if new.status == "incomplete":
        return f"{said}, but the newer run is incomplete"
    lasting = _lasting(new, report.findings)
    return f"{said}. Both runs have {listing(lasting)}" if lasting else said


def _lasting(new: Report, only_new: Sequence[Finding]) -> list[str]:
    return [f.id for f in new.findings if f.severity != "info" and f not in only_new]


def _notes(old: Report, new: Report) -> Iterator[str]:
    for name, run in (("Older", old), ("Newer", new)):
        yield f"{name}: {', '.join(filter(None, [run.command, run.date]))}. {run.verdict}."
    with suppress(ValueError):
        first, second = (datetime.strptime(r.date, "%Y-%m-%dT%H:%M:%S%z") for r in (old, new))
        if first > second:
            yield "The bundle that was given as the older has the later date."
