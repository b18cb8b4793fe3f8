"""From evidence to a report. A live run and a saved bundle both come through here."""

from collections.abc import Callable
from typing import TypeVar

from ringdoctor import __version__
from ringdoctor.analysis import cluster_rows, job_rows, profile_rows, trace_rows
from ringdoctor.analysis.advice import with_advice
from ringdoctor.analysis.comparison import compare
from ringdoctor.analysis.gaps import in_order, missing_inputs
from ringdoctor.analysis.health import status_of, unproven
from ringdoctor.analysis.ranking import ranked
from ringdoctor.analysis.runner import run_checks
from ringdoctor.analysis.verdict import verdict_of
from ringdoctor.evidence import Evidence
from ringdoctor.facts.facts import Facts
from ringdoctor.isolation import bug_skip, isolated
from ringdoctor.report.model import Finding, Report, Skip
from ringdoctor.sources.run import NOTES

Row = TypeVar("Row")


def analyse(evidence: Evidence) -> Report:
    """A rule or a table that raises is left out, and makes the report incomplete."""
    if evidence.runs:
        return compare(evidence, analyse)
    facts = Facts.of(evidence)
    outcomes = list(run_checks(facts))
    findings = ranked(found for found in outcomes if isinstance(found, Finding))
    skips = [
        *facts.recorded_skips,
        *isolated("listing what is missing", lambda: missing_inputs(facts)),
        *(found for found in outcomes if isinstance(found, Skip)),
        *isolated("judging health", lambda: unproven(facts, findings)),
    ]

    def rows(make: Callable[[Facts], list[Row]]) -> list[Row]:
        try:
            return make(facts)
        except Exception as error:
            skips.append(bug_skip(f"the table of {make.__name__}", error))
            return []

    report = Report(
        command=evidence.command,
        status="incomplete",
        verdict="",
        findings=[with_advice(found, facts) for found in findings],
        nodes=rows(cluster_rows.nodes),
        processes=rows(job_rows.processes),
        fabrics=rows(cluster_rows.fabrics),
        stacks=rows(job_rows.stacks),
        cables=rows(cluster_rows.cables),
        stress=rows(job_rows.stress_runs),
        profiles=rows(profile_rows.profiles),
        traces=rows(trace_rows.traces),
        notes=[capture.text for capture in facts.captures.all(NOTES)] + rows(trace_rows.notes),
        # After every call of `rows`, which may add to them.
        skipped=in_order(skips, facts),
        invocation=evidence.invocation,
        date=evidence.date,
        version=__version__,
    )
    report.processes = trace_rows.with_python_lines(report.processes, report.traces)
    report.skipped = trace_rows.without_line_skips(report.skipped, report.processes)
    report.status = status_of(report)
    report.verdict = verdict_of(report, facts)
    return report
