"""What could not be examined is listed, in an order that does not change."""

import msgspec
from msgspec.structs import replace

from ringdoctor.analysis import analyse, trace_rows
from ringdoctor.checks.ended_jobs import unreadable_targets
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.examination import SETTINGS
from ringdoctor.facts.facts import Facts
from tests import recordings
from tests.synthetic import Scene, evidence_of


def test_a_bug_in_the_notes_of_the_traces_makes_the_report_incomplete(monkeypatch):
    def notes(facts):
        raise RuntimeError("a bug")

    monkeypatch.setattr(trace_rows, "notes", notes)
    report = analyse(recordings.load(recordings.HEALTHY["linux"]))

    assert report.status == "incomplete"
    assert "the table of notes" in report.verdict


def test_pids_that_are_gone_are_listed_in_the_order_in_which_they_were_given():
    evidence = evidence_of(Scene())
    before = Facts.of(evidence)
    hosts = list(reversed(before.processes))
    settings = replace(before.settings, pids=dict.fromkeys(hosts, (999_999,)))
    text = msgspec.json.encode(settings).decode()
    evidence.captures.append(Capture(NO_HOST, SETTINGS.name(), text=text))

    assert [skip.host for skip in unreadable_targets.rule(Facts.of(evidence))] == hosts
