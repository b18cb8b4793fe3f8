"""From evidence to a report. A live run and a saved bundle both come through here."""

from ringdoctor import __version__
from ringdoctor.analysis import cluster_rows, job_rows
from ringdoctor.analysis.verdict import status_of, verdict_of
from ringdoctor.evidence import Evidence
from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Finding, Report, Skip
from ringdoctor.rules.ranking import ranked
from ringdoctor.rules.table import run_rules


def analyse(evidence: Evidence) -> Report:
    facts = Facts(evidence)
    outcomes = list(run_rules(facts))
    report = Report(
        command=evidence.command,
        status="incomplete",
        verdict="",
        findings=ranked(found for found in outcomes if isinstance(found, Finding)),
        nodes=cluster_rows.nodes(facts),
        processes=job_rows.processes(facts),
        skipped=[],
        fabrics=cluster_rows.fabrics(facts),
        stacks=job_rows.stacks(facts),
        cables=cluster_rows.cables(facts),
        stress=job_rows.stress_runs(facts),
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
