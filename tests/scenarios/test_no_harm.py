"""A rank is left as it was found, whatever becomes of the sampler or of ringdoctor."""

import signal
import time

import pytest

from tests.lab import faults, soak
from tests.lab.cluster import wait_until
from tests.lab.doctor import finish
from tests.lab.waiting import poll


def diagnose_arguments(job, *more):
    return "diagnose", "--hostfile", job.hostfile, "--stall-seconds", 2, *more


@pytest.fixture
def sudo_lab(make_lab):
    """The real sudo, for a user who is not root."""
    lab = make_lab(3, user="guest")
    sudoers = lab.new_path("sudoers")
    sudoers.write_text("guest ALL=(root) NOPASSWD: ALL\n")
    sudoers.chmod(0o440)
    for node in range(3):
        lab.sh(node, f"mount --bind {sudoers} /etc/sudoers")
        lab.on_reset(lambda node=node: lab.sh(node, "umount /etc/sudoers"))
    return lab


@pytest.mark.parametrize(
    ("sampler", "stall"), [("pystack", "in state D"), ("gdb", "pausing"), ("gdb", "starved")]
)
def test_a_short_soak_harms_no_rank(make_lab, sampler, stall):
    outcome = soak.soak(make_lab(3, samplers=sampler), stall, seed=len(stall), runs=3)
    assert (outcome.harm, outcome.runs, outcome.finished_rightly) == ([], 3, True)


@pytest.mark.parametrize("sampler", soak.SAMPLERS)
def test_a_rank_in_uninterruptible_sleep_is_sampled_and_no_stop_awaits_it(make_lab, sampler):
    lab = make_lab(3, samplers=sampler)
    job = soak.stalled_job(lab, "in state D")
    wait_until(lambda: job.state(1).state == "D")
    time.sleep(5)  # A rank that seems busy is not sampled sooner.
    result = lab.doctor(*diagnose_arguments(job))
    assert (result.lead["id"], result.lead["ranks"]) == ("straggler", [1]), result
    assert sorted(group["ranks"] for group in result.report["stacks"]) == [[0, 2], [1]]
    assert "block" in result.lead["summary"]
    assert soak.harm(job) == []
    assert soak.finishes_rightly(job)


def test_a_rank_that_someone_stops_while_it_is_sampled_stays_stopped(make_lab):
    lab = make_lab(3, samplers="pystack")
    job = soak.stalled_job(lab, "pausing")
    doctor = lab.start_doctor(*diagnose_arguments(job))
    soak.await_tracer(job, 0, doctor)
    faults.stop(job, 0)
    finish(doctor)
    assert lab.doctor(*diagnose_arguments(job)).blame == ("rank-stopped", ["node0"])
    assert soak.harm(job) == ["rank 0 is stopped"]


def test_under_real_sudo_stacks_are_read_and_a_frozen_tracer_lets_go(sudo_lab):
    job = soak.stalled_job(sudo_lab, "pausing")
    result = sudo_lab.doctor(*diagnose_arguments(job, "--sudo"))
    assert sorted(group["ranks"] for group in result.report["stacks"]) == [[0, 2], [1]], result
    tracer = None
    while not tracer:
        doctor = sudo_lab.start_doctor(*diagnose_arguments(job, "--sudo"))
        tracer = soak.await_tracer(job, 0, doctor)
    sudo_lab.machines[0].signal(tracer, signal.SIGSTOP)
    doctor.kill()
    assert poll(lambda: not soak.harm(job), 30)
    assert poll(lambda: not sudo_lab.leftovers(), 30), sudo_lab.leftovers()
    assert soak.finishes_rightly(job)


def test_a_thread_that_copies_a_file_is_not_taken_for_a_socket_worker(make_lab):
    lab = make_lab(3, samplers=False)
    job = soak.stalled_job(lab, "copying", culprit=0)
    result = lab.doctor("diagnose", "--hostfile", job.hostfile, "--stall-seconds", 600)
    assert (result.status, result.blame) == (0, ("straggler", ["node0"])), result
    assert soak.finishes_rightly(job, culprit=0)
