"""What sources, checks and kinds declare has to agree with what they do."""

import json
import re
from collections import defaultdict
from dataclasses import FrozenInstanceError

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ringdoctor import bundle
from ringdoctor.analysis import analyse
from ringdoctor.analysis.catalog import CATALOG, GROUPS, QUERIES, SOURCES
from ringdoctor.analysis.runner import run_checks, wanted_sources
from ringdoctor.backends import backend_named
from ringdoctor.checks.disk import DISKS, parse_df
from ringdoctor.cluster.model import BACKENDS
from ringdoctor.discovery import declared
from ringdoctor.evidence import Capture, Failure
from ringdoctor.facts.facts import Facts
from ringdoctor.knowledge.kind import Kind
from ringdoctor.sources.first_release import FIRST_RELEASE_SOURCES
from ringdoctor.sources.source import Source, When
from tests import recordings
from tests.parse.support import seeded
from tests.synthetic import Scene, evidence_of


def test_ids_are_unique_and_each_has_a_fix():
    kinds = declared(Kind, "ringdoctor.checks", "ringdoctor.hang", "ringdoctor.knowledge")

    assert len(kinds) == len(CATALOG)
    assert {id for kind in kinds for id in kind.explains} <= set(CATALOG)
    assert [kind.id for kind in kinds if not kind.fix] == []


def test_sources_that_share_a_capture_ask_and_redact_it_alike():
    ways = defaultdict(set)
    for query in (query for source in SOURCES for query in source.queries.values()):
        ways[query.name, "redaction"].add(query.redaction)
        ways[query.name, "command"].update([query.argv] if query.argv else [])

    assert [key for key, found in ways.items() if len(found) > 1] == []


def test_every_capture_of_the_first_release_is_still_known():
    assert set(QUERIES) >= FIRST_RELEASE_SOURCES


def test_a_rule_reads_no_source_that_it_does_not_declare(monkeypatch):
    """Of those that are collected only because a check declares them."""
    read, name_of = set(), Source.name
    monkeypatch.setattr(
        Source, "name", lambda source, os="": read.add(source) or name_of(source, os)
    )
    for name in recordings.HEALTHY.values():
        evidence = recordings.load(name)
        for group in GROUPS:
            facts = Facts.of(replace(evidence, only=(group,)))
            read.clear()
            list(run_checks(facts))
            undeclared = {s for s in read if s.when is not When.BY_STEP} - set(
                wanted_sources(facts)
            )
            assert [name_of(source, "macos") for source in undeclared] == [], group


@seeded(150)
@given(
    st.sampled_from(sorted(QUERIES)),
    st.sampled_from(sorted(recordings.HEALTHY)),
    st.text(' \n/%-:=[]{}"0123456789abc', max_size=80),
)
def test_any_output_of_any_source_is_read_or_listed_and_is_no_bug(name, os, text):
    evidence = recordings.load(recordings.HEALTHY[os])
    host = evidence.cluster.hosts[1]
    evidence.captures.append(Capture(host, name, text=text, files={"/proc/1/stat": text}))

    assert [skip for skip in analyse(evidence).skipped if skip.check == "internal"] == []


def test_facts_do_not_change():
    evidence = evidence_of(Scene(asleep={2}))
    facts = Facts.of(evidence)
    evidence.captures.clear()
    (job,) = facts.jobs

    assert [rank.number for rank in job.ranks] == [0, 1, 2, 3]
    for value, field in ((facts, "cluster"), (job, "ranks"), (job.ranks[0], "number")):
        with pytest.raises(FrozenInstanceError):
            setattr(value, field, None)


@pytest.mark.parametrize(
    ("words", "failure"),
    [
        ("it is not installed", Failure.NOT_INSTALLED),
        ("it did not finish in time", Failure.TIMED_OUT),
        ("it printed more than 8 MiB", Failure.FLOODED),
        ("it did not finish and could not be killed", Failure.UNKILLABLE),
        ("a warning\nthe canary could not be killed", Failure.UNKILLABLE),
        ("the node was lost", Failure.NODE_LOST),
        ("EADDRINUSE", None),
    ],
)
def test_a_failure_in_a_bundle_of_the_first_release_gets_its_type(words, failure):
    capture = {"host": "a", "source": "ss", "status": None, "error": words}
    saved = {"ringdoctor_bundle": 1, "written_by": "0.1.0"}
    saved["evidence"] = {"command": "check", "captures": [capture]}

    assert bundle.decode(json.dumps(saved).encode(), "old").captures[0].failure is failure


def test_a_check_that_is_newer_than_a_bundle_does_not_make_it_incomplete():
    evidence = recordings.load(recordings.HEALTHY["linux"])
    report = analyse(evidence)

    assert report.status == "healthy"
    assert "df: the bundle is older than this check" in [skip.reason for skip in report.skipped]
    assert analyse(replace(evidence, known_sources=tuple(QUERIES))).status == "incomplete"


def test_every_backend_that_a_hostfile_may_name_has_a_class():
    assert [backend_named(name).name for name in BACKENDS] == list(BACKENDS)


def test_the_name_of_a_file_server_stays_on_the_node():
    row = "filer7.example.com:/export/bob 1000 990 10 99% /home"
    (kept,) = re.findall(DISKS.query().keep, row)

    assert "filer7" not in kept and parse_df(kept) == parse_df(row)
