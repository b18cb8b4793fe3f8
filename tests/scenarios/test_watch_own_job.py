"""`watch -- COMMAND` answers for that command's job, and for no other."""

import json
import os
import re
import shlex
import signal
import sys

import pytest

from tests.lab import faults, soak
from tests.lab.cluster import wait_until
from tests.lab.doctor import finish
from tests.lab.installed import mlx_environment
from tests.lab.jobs import planned_job, start_job
from tests.scenarios.test_watch import Watcher

# On a busy machine, ranks can take some seconds to find each other.
STOPPING = ("--stop-on-hang", "--stall-seconds", 6, "--interval", 0.5)


def share_connections(lab, persist):
    before = lab.ssh_config.read_text()
    lab.on_reset(lambda: lab.ssh_config.write_text(before))
    path = lab.new_path("master")
    lab.ssh_config.write_text(
        f"{before}ControlMaster auto\nControlPath {path}-%h\nControlPersist {persist}\n"
    )


def terminated(watcher):
    """Ctrl-C can deadlock mlx.launch, if it arrives while one of its queues is locked."""
    watcher.process.terminate()
    return finish(watcher.process)


def launcher_pid(lab):
    (pid,) = (
        process.pid
        for process in lab.hub_machine.processes().values()
        if "mlx.launch" in process.command and "ringdoctor" not in process.command
    )
    return pid


def test_a_command_is_not_ended_for_a_later_job_that_hangs(lab):
    watcher = Watcher(lab, "--hosts", "node0,node1", *STOPPING, "--", "head", "-n1")
    watcher.polls(1)
    faults.stop(start_job(lab, nodes=[0, 1], port=27000, pause_s=0.1), 1)
    watcher.polls(20)
    result = finish(watcher.process, "\n")

    assert (result.status, result.ids) == (0, [])
    assert result.stderr.count("is not watched") == 1
    assert len(result.skips("other-jobs")) == 1


@pytest.mark.parametrize("persist", [None, "no", "60"], ids=["direct", "master", "lasting-master"])
def test_of_two_jobs_on_the_same_ports_only_its_own_is_ended(lab, persist):
    if persist:
        share_connections(lab, persist)
    ours = planned_job(lab, nodes=[0, 1], pause_s=0.2)
    watcher = Watcher(lab, *STOPPING, "--", *ours.command)
    ours.wait_for_steps()
    other = start_job(lab, nodes=[0, 1], fabric=1, launcher=True, pause_s=0.2)
    faults.stop(other, 1)
    watcher.polls(20)
    assert (watcher.metric("alarms_total"), watcher.metric("rank_state")) == ([0], [1, 1])
    faults.resume(other, 1)
    faults.straggle(ours, 0)
    result = finish(watcher.process)

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "straggler", [0])
    assert "ending the job" in result.stderr
    # A master that ends takes along the sessions that it carries.
    assert persist == "no" or other.is_advancing(30)


def test_watch_does_not_keep_a_jobs_control_master_open(lab):
    share_connections(lab, "no")
    # The slow login is watch's, so the command's would be the first to be ready.
    with lab.ssh_config.open("a") as config:
        config.write('Match exec "printenv IS_JOB || sleep 2"\n')
    command = ["env", "IS_JOB=1", "ssh", "-F", lab.ssh_config, "node0", "sleep 4"]

    assert lab.doctor("watch", "--hosts", "node0", "--", *command, timeout=60).status == 0


def test_a_job_that_was_started_out_of_sight_raises_an_alarm_but_is_not_ended(lab):
    job = planned_job(lab, nodes=[0, 1], pause_s=0.2)
    command = ["ssh", "node2", shlex.join(job.command)]
    watcher = Watcher(lab, "--hostfile", job.hostfile, *STOPPING, "--", *command)
    job.wait_for_steps()
    faults.stop(job, 1)
    watcher.sees("hung", [1])
    watcher.polls(2)
    faults.resume(job, 1)
    assert job.is_advancing(30)
    result = terminated(watcher)

    assert (result.status, result.lead["id"]) == (1, "rank-stopped")
    assert "nothing proves that the command started it" in result.stderr


def test_a_job_is_not_ended_while_a_thread_copies_a_checkpoint(make_lab):
    lab = make_lab(3, samplers=False)
    job = planned_job(lab, nodes=[0, 1, 2], program=soak.PROGRAM)
    flags = ("--stop-on-hang", "--stall-seconds", 600, "--interval", 0.5)
    watcher = Watcher(lab, *flags, "--", *job.command)
    job.wait_for_steps()
    watcher.sees("rank_state", [1, 1, 1])
    os.mkfifo(job.file("fifo", 0))
    job.order(0, "copy")
    watcher.polls(16)
    assert soak.finishes_rightly(job, culprit=0)
    result = finish(watcher.process)

    assert (result.status, result.ids) == (0, [])


def test_ranks_on_macs_are_tied_by_the_connections_that_started_them(macs):
    job = planned_job(macs, nodes=[0, 1], pause_s=0.2)
    # Nothing on these ssh command lines says which rank they start.
    for rank in job.ranks:
        job.file("ring", rank).write_text(json.dumps(job.ring))
        variables = f"MLX_RANK={rank} MLX_HOSTFILE={job.file('ring', rank)}"
        job.file("start", rank).write_text(f"{variables} exec {shlex.join(job.command[-3:])}")
    script = "".join(f"ssh node{rank} sh {job.file('start', rank)} & " for rank in job.ranks)
    watcher = Watcher(
        macs, "--hostfile", job.hostfile, *STOPPING, "--", "sh", "-c", f"{script}wait"
    )
    job.wait_for_steps()
    watcher.sees("rank_state", [1, 1])
    faults.stop(job, 1)
    result = finish(watcher.process)

    assert (result.status, result.lead["id"]) == (1, "rank-stopped")
    assert "ending the job" in result.stderr


def test_a_job_is_not_ended_before_its_stall_has_lasted(lab):
    job = planned_job(lab, nodes=[0, 1], pause_s=0.05)
    watcher = Watcher(lab, "--stop-on-hang", "--stall-seconds", 15, "--", *job.command)
    job.wait_for_steps()
    watcher.sees("rank_state", [1, 1])
    job.order(1, "mismatch")
    result = finish(watcher.process)

    assert (result.status, result.lead["id"]) == (1, "collective-mismatch")
    assert "ending the job" in result.stderr
    assert watcher.metric("alarms_total") == [1]
    assert watcher.metric("stall_seconds")[0] >= 14


def test_under_nohup_a_hang_up_neither_ends_the_job_nor_silences_the_alarm(lab):
    job = planned_job(lab, nodes=[0, 1], pause_s=0.1)
    watcher = Watcher(
        lab,
        *("--stall-seconds", 2, "--", *job.command),
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    )
    job.wait_for_steps()
    os.kill(watcher.process.pid, signal.SIGHUP)
    assert job.is_advancing(30)
    faults.stop(job, 1)
    watcher.sees("hung", [1])

    assert terminated(watcher).lead["id"] == "rank-stopped"


def test_a_killed_launcher_is_a_failure_and_its_orphans_are_listed_and_left(lab):
    job = planned_job(lab, nodes=[0, 1], pause_s=0.1)
    watcher = Watcher(lab, "--stop-on-hang", "--", *job.command)
    job.wait_for_steps()
    watcher.sees("rank_state", [1, 1])
    lab.hub_machine.signal(launcher_pid(lab), signal.SIGKILL)
    result = finish(watcher.process)

    assert (result.status, result.ids) == (1, ["launcher-failed", "stale-ranks"])
    assert "SIGKILL" in result.lead["summary"]
    assert lab.doctor("explain", result.report["bundle"]).ids == result.ids
    assert job.is_advancing(30)
    commands = re.findall(r"(?m)^\$ (.*)", result.finding("stale-ranks")["fix"])
    # The first rank to go may take the other along.
    lab.hub_machine.sh("\n".join(commands), check=False)
    assert wait_until(lambda: not job.is_alive(0) and not job.is_alive(1))


@pytest.mark.parametrize(
    ("mpirun", "status"),
    [
        ("""echo 'mpirun: Error: unknown option "--output"' >&2; exit 1""", 1),
        ("echo 'mean error 0.01'", 0),
    ],
)
def test_a_launcher_that_started_no_rank_is_told_from_a_short_job(lab, mpirun, status):
    tools = lab.new_path("bin")
    tools.mkdir()
    (tools / "mpirun").write_text(f"#!/bin/sh\n{mpirun}\n")
    (tools / "mpirun").chmod(0o755)
    launch = [mlx_environment("newest") / "bin/mlx.launch", "--backend", "mpi", "-n", 2, "job.py"]
    result = lab.doctor("watch", "--", *launch, env={"PATH": f"{tools}:/usr/bin:/bin"})

    assert (result.status, result.ids) == (status, ["launcher-failed"] * status)
    assert not status or "unknown option" in result.lead["evidence"][-1]["text"]


def test_a_program_that_is_not_there_is_quoted(lab):
    launch = [mlx_environment("newest") / "bin/mlx.launch", "-n", 2, "./nothing.py"]
    result = lab.doctor("watch", "--", *launch)

    assert result.status == 1
    assert any("No such file" in quote["text"] for quote in result.lead["evidence"])


def test_local_ranks_are_tied_by_descent(lab):
    job = planned_job(lab, nodes=[0, 0], pause_s=0.1)
    launch = [mlx_environment("newest") / "bin/mlx.launch", "-n", 2, "--", sys.executable]
    watcher = Watcher(lab, *STOPPING, "--", *launch, job.plan.program, job.dir)
    job.wait_for_steps()
    job.order(1, "straggle")
    result = finish(watcher.process)

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "straggler", [1])
    assert "ending the job" in result.stderr


def test_redacted_metrics_name_hosts_as_the_report_does(lab):
    job = start_job(lab, nodes=[1, 0], pause_s=0.1)
    watcher = Watcher(lab, "--redact", "--hostfile", job.hostfile, "--stall-seconds", 2)
    watcher.sees("rank_state", [1, 1])
    faults.stop(job, 1)
    (host,) = finish(watcher.process).lead["hosts"]
    text = watcher.path.read_text()

    assert not re.search(r"node\d", text)
    assert f'host="{host}",group="0",rank="1",state="stopped"' in text
