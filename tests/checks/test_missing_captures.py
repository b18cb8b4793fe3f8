"""No capture can be lost from a healthy run without the report either standing or saying so."""

import re

import pytest
from msgspec.structs import replace

from ringdoctor.analysis import analyse
from tests import recordings

_OF_A_NODE = {"connection", "uname"}
_OF_A_CLUSTER = _OF_A_NODE | {"fabrics", "ip-addr", "ifconfig", "mlx", "df", "firewall", "pmset"}
_OF_A_JOB = _OF_A_NODE | {"examination", "proc", "ps"}
# Whichever node loses it.
VITAL = {"check": _OF_A_CLUSTER, "stress": _OF_A_CLUSTER, "diagnose": _OF_A_JOB}


def healthy_runs():
    """Of those that hold the same sources, the first."""
    runs = {}
    for name, outcome in recordings.outcomes().items():
        if outcome["status"] == "healthy":
            evidence = recordings.load(name)
            sources = frozenset(capture.source for capture in evidence.captures)
            runs.setdefault((evidence.command, evidence.only, sources), name)
    return list(runs.values())


def place(capture):
    """A newer capture in the same place supersedes an older one."""
    return capture.host, capture.source, capture.key


def without(evidence, lost):
    return analyse(replace(evidence, captures=[c for c in evidence.captures if not lost(c)]))


@pytest.mark.parametrize("name", healthy_runs())
def test_without_any_one_capture_the_findings_stand_or_a_skip_names_it(name):
    evidence = recordings.load(name)
    findings = [(f.id, f.severity, f.hosts) for f in analyse(evidence).findings]
    for capture in evidence.captures:
        report = without(evidence, lambda other, capture=capture: place(other) == place(capture))
        same = [(f.id, f.severity, f.hosts) for f in report.findings] == findings
        named = any(re.search(rf"\b{capture.source}\b", skip.reason) for skip in report.skipped)

        assert same or named, capture
        assert not any(skip.check == "internal" for skip in report.skipped), capture
        assert report.exit_status(strict=False) != 1, capture
        is_only = [(c.host, c.source) for c in evidence.captures].count(
            (capture.host, capture.source)
        ) == 1
        if is_only and not evidence.only and capture.source in VITAL.get(evidence.command, ()):
            assert (report.status, named) == ("incomplete", True), capture


@pytest.mark.parametrize(
    ("os", "source"),
    [
        *(("linux", source) for source in ("dial", "ip-route", "probe", "probe-run", "meminfo")),
        *(("macos", source) for source in ("dial", "route", "canary", "thunderbolt", "sysctl")),
    ],
)
def test_a_check_that_has_lost_its_answer_is_incomplete(os, source):
    report = without(recordings.load(recordings.HEALTHY[os]), lambda c: c.source == source)

    assert report.status == "incomplete"
    assert source in report.verdict
