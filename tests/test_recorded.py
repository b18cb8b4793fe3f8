"""The lab's scenarios, replayed with no lab."""

import io

import pytest
from rich.console import Console

from ringdoctor.analysis import analyse
from ringdoctor.report import terminal
from tests import recordings

OUTCOMES = recordings.outcomes()


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_recorded_scenario_gives_the_same_findings(name):
    assert recordings.outcome_of(recordings.load(name)) == OUTCOMES[name]


def test_every_recording_has_an_outcome():
    names = {path.name.removesuffix(".bundle.xz") for path in recordings.FOLDER.glob("*.xz")}
    assert names == set(OUTCOMES)


def test_every_finding_quotes_its_evidence_and_fits_a_terminal_unsplit():
    for name in (name for name, outcome in OUTCOMES.items() if outcome["findings"]):
        report, page = analyse(recordings.load(name)), io.StringIO()
        terminal.show(report, Console(file=page, width=60), verbose=False)
        whole = [process.python_line.partition(" ")[0] for process in report.processes[:8]]
        whole += [fabric.name for fabric in report.fabrics if not report.stress]

        assert all(found.evidence and found.fix for found in report.findings), name
        assert all(word in page.getvalue() for word in whole), name
