"""A fault of ringdoctor's own costs no evidence, and is never taken for a fault of the cluster."""

import os
import signal
import socket
import subprocess
import sys

import pytest

from ringdoctor import bundle
from ringdoctor.analysis import analyse
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.ranks import Activity
from tests.lab.doctor import finish
from tests.synthetic import Scene, evidence_of

# Runs the command line with one function replaced by one that raises.
BROKEN = """
import importlib, sys
from ringdoctor.cli.app import main
module, _, name = sys.argv.pop(1).rpartition(".")
setattr(importlib.import_module(module), name, lambda *a, **k: 1 / 0)
main()
"""
LOOK = ("check", "--only", "mlx", "--json")


def start(tmp_path, *argv, **popen):
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    argv = [sys.executable, *map(str, argv)]
    return subprocess.Popen(argv, cwd=tmp_path, text=True, **{**pipes, **popen})


def test_a_rule_that_raises_costs_that_rule_only(monkeypatch):
    monkeypatch.setattr(NodeFacts, "memory", property(lambda _: 1 / 0))
    report = analyse(evidence_of(Scene(reused={1})))
    assert [(found.id, found.ranks) for found in report.findings] == [("rank-died", (1,))]
    assert any(skip.vital and "ZeroDivisionError" in skip.reason for skip in report.skipped)
    assert analyse(evidence_of(Scene(moving=True))).status == "incomplete"


def test_a_class_of_hang_that_raises_leaves_the_later_ones_a_guess(monkeypatch):
    doing = Job.doing
    monkeypatch.setattr(
        Job, "doing", lambda job, *what: 1 / 0 if what == (Activity.FENCE,) else doing(job, *what)
    )
    report = analyse(evidence_of(Scene(asleep={2})))
    assert [(found.id, found.confidence) for found in report.findings] == [
        ("straggler", "possible")
    ]
    assert [skip.check for skip in report.skipped if skip.vital] == ["internal"]


@pytest.mark.parametrize(
    "broken", ["ringdoctor.analysis.verdict_of", "ringdoctor.report.terminal.show"]
)
def test_evidence_is_saved_before_it_is_judged(tmp_path, broken):
    result = finish(start(tmp_path, "-c", BROKEN, broken, *LOOK[:-1], "--save", "b"))
    assert result.status == 3
    assert "a bug in ringdoctor (ZeroDivisionError" in result.stderr
    assert bundle.decode((tmp_path / "b").read_bytes(), "b").captures


def test_a_bug_while_collecting_gives_a_report_and_a_bundle_unasked(tmp_path):
    result = finish(start(tmp_path, "-c", BROKEN, "ringdoctor.remote.node.payload", *LOOK))
    assert (result.status, result.report["status"], result.ids) == (3, "incomplete", [])
    assert (tmp_path / result.report["bundle"]).exists()


def test_evidence_that_cannot_be_redacted_is_kept_under_another_name(tmp_path):
    arguments = (*LOOK, "--redact", "--save", "public")
    result = finish(start(tmp_path, "-c", BROKEN, "ringdoctor.redact.redact", *arguments))
    (kept,) = tmp_path.iterdir()
    assert (result.status, result.stdout) == (3, "")
    assert kept.name.endswith(".unredacted.bundle") and kept.name in result.stderr


@pytest.mark.parametrize("client", ["system", "paramiko"])
def test_ctrl_c_during_a_slow_login_blames_no_node(tmp_path, client):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (tmp_path / "config").write_text(f"HostName 127.0.0.1\nPort {silent.getsockname()[1]}\n")
        flags = ("--hosts", "slow1,slow2", "-F", "config", "--ssh", client, "--timeout", 60)
        doctor = start(tmp_path, "-m", "ringdoctor", "check", "--json", *flags)
        with silent.accept()[0]:
            doctor.send_signal(signal.SIGINT)
            result = finish(doctor)
    assert (result.status, result.report["status"], result.ids) == (3, "incomplete", [])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_help_on_a_full_disk_is_no_traceback(tmp_path):
    with open("/dev/full", "w") as full:
        doctor = start(tmp_path, "-m", "ringdoctor", "--help", stdout=full)
    assert (doctor.wait(60), doctor.stderr.read().count("\n")) == (2, 1)
