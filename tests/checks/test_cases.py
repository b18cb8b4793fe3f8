"""Data-only cases: one capture is put into a recorded, healthy `check`.

A case is `cases/FINDING/NAME.case`: a JSON header, a line of `---`, then the tool's output. The
header has `origin`, `os` (linux or macos), `source`, and `expected`: the severity and some words of
each finding, or the status `incomplete`. The capture goes to the second node.
"""

import json
from pathlib import Path

import pytest

from ringdoctor.analysis import analyse
from ringdoctor.evidence import Capture
from tests import recordings

CASES = sorted(Path(__file__).parent.glob("cases/*/*.case"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_case_gives_what_it_expects(path):
    head, _, text = path.read_text(encoding="utf-8").partition("\n---\n")
    case = json.loads(head)
    evidence = recordings.load(recordings.HEALTHY[case["os"]])
    host = evidence.cluster.hosts[1]
    evidence.captures.append(Capture(host, case["source"], text=text))
    report = analyse(evidence)

    assert case["origin"] in ("synthetic", "recorded on Linux")
    if case["expected"] == "incomplete":
        assert (report.status, report.findings) == ("incomplete", [])
        assert [skip.host for skip in report.skipped if skip.vital] == [host]
        return
    assert not any(skip.vital for skip in report.skipped)
    assert len(report.findings) == len(case["expected"])
    for found, (severity, words) in zip(report.findings, case["expected"], strict=True):
        assert (found.id, found.severity, found.hosts) == (path.parent.name, severity, (host,))
        assert words in found.summary and found.evidence
