"""`watch` beside real jobs, and around real mlx.launch."""

import json
import re
import signal
import sys
import time

import pytest

from tests.lab import faults
from tests.lab.cluster import wait_until
from tests.lab.doctor import finish
from tests.lab.jobs import planned_job, start_job


class Watcher:
    """A `watch` whose metrics file tells what it has seen."""

    def __init__(self, lab, *arguments, **options):
        self.path = lab.new_path("watch", ".prom")
        self.process = lab.start_doctor("watch", "--metrics", self.path, *arguments, **options)

    def metric(self, name):
        text = self.path.read_text() if self.path.exists() else ""
        return [float(v) for v in re.findall(rf"(?m)^ringdoctor_{name}\S* (\S+)$", text)]

    def sees(self, name, values):
        return wait_until(lambda: self.metric(name) == values, 60, f"{name} to be {values}")

    def polls(self, count):
        for _ in range(count):
            before = self.metric("last_poll")
            wait_until(lambda before=before: self.metric("last_poll") != before, 30, "a poll")

    def interrupt(self):
        self.process.send_signal(signal.SIGINT)
        return finish(self.process)


def watching(lab, job, *more):
    watcher = Watcher(lab, "--hostfile", job.hostfile, "--stall-seconds", 3, *more)
    watcher.sees("rank_state", [1] * len(job.ranks))
    watcher.polls(1)
    return watcher


def test_a_hang_becomes_an_alarm_with_a_bundle_and_a_hook(lab):
    job = start_job(lab, nodes=[0, 1, 2])
    hooked = lab.new_path("hook")
    watcher = watching(lab, job, "--on-hang", f"cat > {hooked}")
    assert all(watcher.metric("hop_bytes_total"))
    faults.straggle(job, 2)
    result = finish(watcher.process)

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "straggler", [2])
    assert json.loads(hooked.read_text()) == result.report
    assert lab.doctor("explain", result.report["bundle"]).lead == result.lead
    assert watcher.metric("hung") == [1]
    faults.resume(job, 2)
    assert job.is_advancing(30)


@pytest.mark.parametrize("release", ["0.32.0", "newest"])
def test_a_death_is_an_alarm_even_if_it_takes_every_rank_along(make_lab, release):
    lab = make_lab(mlx=release)
    job = start_job(lab, nodes=[0, 1, 2], port=26000)
    watcher = watching(lab, job)
    faults.kill(job, 1)
    result = finish(watcher.process)

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "rank-died", [1]), (
        result.stdout
    )


@pytest.mark.parametrize("plan", [{"workload": "idle"}, {"pause_s": 4}])
def test_an_idle_or_slow_job_is_no_alarm(lab, plan):
    watcher = watching(lab, start_job(lab, nodes=[0, 1], **plan))
    watcher.polls(8)

    assert watcher.metric("alarms_total") == [0]
    assert watcher.interrupt().status == 0


def test_ranks_that_finish_together_are_no_alarm(lab):
    job = start_job(lab, nodes=[0, 1, 2], pause_s=0.2, steps=40)
    result = finish(watching(lab, job).process)

    assert (result.status, result.ids) == (0, []), result.stdout


def test_it_can_keep_going_through_a_hang_and_a_lost_node(lab):
    job = start_job(lab, nodes=[0, 1], pause_s=0.1)
    watcher = watching(lab, job, "--keep-going", "--timeout", 2)
    faults.cut_management(lab, 1)
    watcher.sees("node_up", [1, 0])
    faults.restore_management(lab, 1)
    watcher.sees("node_up", [1, 1])
    assert watcher.metric("alarms_total") == [0]
    faults.stop(job, 1)
    watcher.sees("hung", [1])
    faults.resume(job, 1)
    watcher.sees("hung", [0])
    result = watcher.interrupt()

    assert (result.status, result.lead["id"]) == (1, "rank-stopped")
    assert "node1 has dropped off SSH" in result.stderr
    assert "node1 is back" in result.stderr


def test_with_no_job_there_is_nothing_to_say(lab):
    assert lab.doctor("watch", "--hosts", "node0", "--stall-seconds", 1).status == 3


def test_around_mlx_launch_a_finished_job_exits_0_and_a_failed_rank_does_not(lab):
    finished = lab.doctor("watch", "--", *planned_job(lab, nodes=[0, 1], steps=5).command)
    job = planned_job(lab, nodes=[0, 1, 2])
    watcher = Watcher(lab, "--", *job.command)
    job.wait_for_steps()
    faults.kill(job, 2)
    failed = finish(watcher.process)

    assert (finished.status, finished.ids) == (0, [])
    assert (failed.status, failed.lead["id"], failed.lead["ranks"]) == (1, "rank-died", [2]), (
        failed.stdout
    )


@pytest.mark.parametrize(
    ("flags", "env", "ends"),
    [
        ([], {}, False),
        (["--stop-on-hang"], {}, True),
        (["--stop-on-hang"], {"MLX_METAL_FAST_SYNCH": "1"}, False),
        (["--stop-on-hang", "--yes"], {"MLX_METAL_FAST_SYNCH": "1"}, True),
    ],
)
def test_a_hung_job_is_ended_only_when_that_was_allowed(make_lab, flags, env, ends):
    lab = make_lab(mlx="0.32.0")
    job = planned_job(lab, nodes=[0, 1], env=env, pause_s=0.05)
    watcher = Watcher(lab, "--stall-seconds", 2, *flags, "--", *job.command)
    job.wait_for_steps()
    faults.efault(job, 1)
    watcher.sees("hung", [1])
    if not ends:
        watcher.polls(2)
        assert job.is_alive(0) and job.is_alive(1)
    result = finish(watcher.process) if ends else watcher.interrupt()

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "ring-efault", [1])
    assert wait_until(lambda: not job.is_alive(0) and not job.is_alive(1))


def test_input_output_and_failure_of_any_command_pass_through(lab):
    program = "import sys; print(input().upper()); print('note', file=sys.stderr); sys.exit(7)"
    result = lab.doctor("watch", "--", sys.executable, "-c", program, stdin="hello\n", json=False)

    assert result.stdout.startswith("HELLO\n")
    assert result.stderr.startswith("note\n")
    assert result.status == 1
    assert "status 7" in result.stdout


def test_a_job_is_not_ended_for_its_slow_start_its_slow_end_or_another_jobs_fault(lab):
    faults.stop(start_job(lab, "idle", nodes=[0, 1], fabric=1), 1)
    program = lab.new_path("patient", ".py")
    program.write_text(
        "import time, mlx.core as mx\n"
        "print('ImportError: no flash_attn, falling back', flush=True)\n"
        "time.sleep(5)\n"
        "rank = mx.distributed.init().rank()\n"
        "mx.eval(mx.distributed.all_sum(mx.ones(9)))\n"
        "time.sleep(5 * (rank == 0))\n"
        "print('saved', rank)\n"
    )
    command = planned_job(lab, nodes=[0, 1], program=program).command
    time.sleep(2)  # Process ages are known to the second.
    flags = ("--stop-on-hang", "--stall-seconds", 2, "--log", "not-yet.log")
    result = lab.doctor("watch", *flags, "--", *command)

    assert (result.status, result.errors) == (0, []), result.stdout
    assert "saved 0" in result.stderr


def test_a_death_under_mlx_launch_is_an_alarm_even_with_no_log(lab):
    job = start_job(lab, nodes=[0, 1, 2], launcher=True, port=26100, elements=1 << 20)
    watcher = watching(lab, job)
    faults.kill(job, 1)
    result = finish(watcher.process)

    assert (result.status, result.lead["id"]) == (1, "rank-died"), result.stdout
    assert result.lead["ranks"] in ([], [1])
