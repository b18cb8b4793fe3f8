"""Faults in the doctor's own path end in a partial, truthful report, with nothing left behind."""

import signal
import subprocess

import pytest

from tests.lab import faults
from tests.lab.cluster import wait_until
from tests.lab.doctor import finish
from tests.lab.jobs import start_job
from tests.lab.probes import own_process, stepping_probe

AGENT = "ringdoctor-agent"
LOSSES = {
    "vanishes": faults.cut_management,
    "freezes": faults.freeze_node,
    "loses its agent": lambda lab, n: lab.machines[n].signal(
        own_process(lab, n, AGENT), signal.SIGKILL
    ),
}
STAGES = {
    "survey": lambda lab: wait_until(lambda: own_process(lab, 1, AGENT), 30),
    "probe": lambda lab: stepping_probe(lab, 1),
}


def recover(lab):
    faults.thaw_node(lab, 1)
    lab.sh(1, "nft flush ruleset")
    # The agent's lease and a silent sshd take this long to run out.
    return wait_until(lambda: not lab.leftovers(), 60, "the nodes to be clean")


def shadow(lab, node, name, script):
    """Puts a command of the test's own in front of the real one."""
    path = lab.new_path(name)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    real = lab.sh(node, f"readlink -f $(command -v {name})").stdout.strip()
    lab.sh(node, f"mount --bind {path} {real}")
    lab.on_reset(lambda: lab.sh(node, f"umount -l {real}"))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(("command", "stage"), [("check", "survey"), ("stress", "probe")])
def test_a_node_that_is_lost_is_the_finding(lab, command, stage, loss):
    doctor = lab.start_doctor(command, lab.hostfile(nodes=[0, 1, 2]), "--timeout", 3)
    STAGES[stage](lab)
    LOSSES[loss](lab, 1)
    result = finish(doctor, timeout=60)

    assert (result.status, result.lead["id"], result.lead["hosts"]) == (1, "ssh-failed", ["node1"])
    assert [node["reached"] for node in result.report["nodes"]] == [True, False, True]
    assert [found["id"] for found in result.errors] == ["ssh-failed"]
    assert recover(lab)


@pytest.mark.parametrize("loss", ["vanishes", "loses its agent"])
def test_a_node_lost_during_diagnose_is_not_called_a_dead_rank(lab, loss):
    job = start_job(lab, nodes=[0, 1, 2])
    faults.straggle(job, 1)
    doctor = lab.start_doctor(
        "diagnose", "--hostfile", job.hostfile, "--timeout", 3, "--stall-seconds", 6
    )
    STAGES["survey"](lab)
    LOSSES[loss](lab, 1)
    result = finish(doctor, timeout=60)

    assert (result.lead["id"], result.lead["hosts"]) == ("ssh-failed", ["node1"])
    assert "rank-died" not in result.ids
    assert recover(lab)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_check_leaves_nothing(lab, number):
    faults.slow_fabric(lab, 0, "5mbit")
    doctor = lab.start_doctor("check", lab.hostfile())
    stepping_probe(lab, 1)
    doctor.send_signal(number)
    result = finish(doctor)

    assert number == signal.SIGKILL or (result.status, result.report["status"]) == (3, "incomplete")
    assert wait_until(lambda: not lab.leftovers(), 30)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("exec sleep 600", "did not finish"),
        ("exec yes", "printed more than"),
        (r"printf '\033[2J\033]0;owned\007[bold]garbage'", "could not be read"),
    ],
)
def test_a_command_that_misbehaves_is_a_skip_and_never_a_pass(lab, script, words):
    shadow(lab, 1, "ip", script)
    result = lab.doctor("check", "--hosts", "node0,node1", json=False)

    assert result.status == 3
    assert words in result.stdout
    assert "\033" not in result.stdout
    assert lab.leftovers() == []


def test_a_full_disk_costs_the_file_but_not_the_report(lab):
    small = lab.new_path("small")
    small.mkdir()
    lab.hub_machine.sh(f"mount -t tmpfs -o size=4k none {small} && echo old > {small}/kept.bundle")
    lab.on_reset(lambda: lab.hub_machine.sh(f"umount {small}"))
    result = lab.doctor(
        "check", lab.hostfile(), "--no-probe", "--save", small / "kept.bundle", "--overwrite"
    )

    assert (result.status, result.report["status"]) == (2, "healthy")
    assert "No space left" in result.stderr
    assert lab.hub_machine.sh(f"ls -A {small}; cat {small}/*").stdout.split() == [
        "kept.bundle",
        "old",
    ]


def test_nodes_need_no_writable_disk(lab):
    for node in (0, 1):
        for place in ("/tmp", lab.home):
            lab.sh(node, f"mount --bind {place} {place} && mount -o remount,ro,bind {place}")
            lab.on_reset(lambda node=node, place=place: lab.sh(node, f"umount -l {place}"))
    result = lab.doctor("check", lab.hostfile(nodes=[0, 1]))

    assert (result.status, result.report["fabrics"][0]["fence"]["ok"]) == (0, True)


def test_a_skewed_clock_changes_nothing(lab):
    skew = "import time; time.time = lambda real=time.time: real() - 86400; "
    skew += "time.monotonic = lambda real=time.monotonic: real() + 1e6"
    python = lab.new_path("skewed-python")
    python.write_text(f'#!/bin/sh\ncode="$5"; exec {lab.python} -I -S -B -c "{skew}; $code" "$6"\n')
    python.chmod(0o755)
    job = start_job(lab, nodes=[0, 1])
    faults.straggle(job, 1)
    result = lab.doctor(
        "diagnose", "--hostfile", job.hostfile, "--python", python, "--stall-seconds", 600
    )

    assert (result.lead["id"], result.lead["severity"]) == ("straggler", "warning")
    assert all(2 <= process["quiet_s"] < 120 for process in result.report["processes"])


def test_two_doctors_take_turns(lab):
    doctors = [lab.start_doctor("check", lab.hostfile(nodes=[0, 1])) for _ in range(2)]

    assert [(result.status, result.ids) for result in map(finish, doctors)] == [(0, [])] * 2


def test_a_closed_stdout_is_no_crash(lab):
    doctor = lab.start_doctor(
        "check", "--hosts", "node0,node1", "--no-probe", stdin=subprocess.DEVNULL
    )
    doctor.stdout.close()

    assert (doctor.wait(60), doctor.stderr.read()) == (0, "")
