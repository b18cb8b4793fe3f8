"""From evidence to a report. A live run and a saved bundle both come through here."""

from collections.abc import Callable
from typing import TypeVar

from ringdoctor import __version__
from ringdoctor.analysis import cluster_rows, job_rows
from ringdoctor.analysis.verdict import status_of, verdict_of
from ringdoctor.evidence import Evidence
from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding, Report, Skip
from ringdoctor.rules.isolation import bug_skip
from ringdoctor.rules.ranking import ranked
from ringdoctor.rules.table import run_rules

Row = TypeVar("Row")


def analyse(evidence: Evidence) -> Report:
    """A rule or a table that raises is left out, and makes the report incomplete."""
    facts = Facts(evidence)
    outcomes = list(run_rules(facts))

    def rows(make: Callable[[Facts], list[Row]]) -> list[Row]:
        try:
            return make(facts)
        except Exception as error:
            outcomes.append(bug_skip(f"the table of {make.__name__}", error))
            return []

    report = Report(
        command=evidence.command,
        status="incomplete",
        verdict="",
        findings=ranked(found for found in outcomes if isinstance(found, Finding)),
        nodes=rows(cluster_rows.nodes),
        processes=rows(job_rows.processes),
        skipped=[],
        fabrics=rows(cluster_rows.fabrics),
        stacks=rows(job_rows.stacks),
        cables=rows(cluster_rows.cables),
        stress=rows(job_rows.stress_runs),
        notes=[capture.text for capture in facts.captures.all("note")],
        invocation=evidence.invocation,
        date=evidence.date,
        version=__version__,
    )
    # Last, since every fact that was wanted and could not be had has added a skip by now.
    skips = [
        Skip(capture.key, capture.host, capture.text, vital=source == "vital-skip")
        for source in ("vital-skip", "skip")
        for capture in facts.captures.all(source)
    ]
    skips += [found for found in outcomes if isinstance(found, Skip)]
    report.skipped = list(dict.fromkeys([*skips, *facts.captures.skips.values()]))
    report.status = status_of(report)
    report.verdict = verdict_of(report)
    return report
