"""`diagnose` on real MLX jobs with real faults."""

import os
from dataclasses import replace

import pytest

from tests.lab import faults, trials
from tests.lab.cluster import wait_until
from tests.lab.jobs import start_job
from tests.lab.trials import Trial


def lab_for(make_lab, trial):
    return make_lab(trials.MAX_RANKS, mlx=trial.release, samplers=trial.samplers)


def settled(lab, job, trial, *more):
    """As a user would: with the logs, if the first report asks for them."""
    result = trials.diagnose(lab, job, trial, *more)
    if trials.asks_for_logs(result):
        result = trials.diagnose(lab, job, trial, *more, logs=True)
    return result


EVERY_FAULT = [
    Trial(
        fault,
        release,
        culprit=(number + shift) % 4,
        samplers=bool(shift),
        port=21000 + 40 * number + 20 * shift,
    )
    for shift, release in enumerate(["0.32.0", "newest"])
    for number, fault in enumerate(trials.FAULTS)
]


@pytest.mark.parametrize("trial", EVERY_FAULT, ids=lambda t: f"{t.fault}-{t.release}")
def test_each_fault_gets_its_class_and_culprit_and_replays_alike(make_lab, trial):
    lab = lab_for(make_lab, trial)
    bundle = lab.new_path("hang", ".bundle")
    result = settled(lab, trials.cause(lab, trial), trial, "--save", bundle, "--overwrite")

    assert trials.is_right(trial, result), result.stdout
    assert set(result.lead["hosts"]) == {lab.hosts[rank] for rank in trial.culprits}
    assert not set(result.lead["victims"]) & trial.culprits
    assert lab.doctor("explain", bundle).report["findings"] == result.report["findings"]


@pytest.mark.parametrize(
    ("fault", "without_log"),
    [
        ("ring-efault", "ring-abandoned-promises"),
        ("ring-connection-reset", "ring-abandoned-promises"),
        ("ring-peer-unreachable", "ring-peer-unreachable"),
        ("rank-stopped", "rank-stopped"),
        ("collective-mismatch", "collective-mismatch"),
        ("swallowed-exception", "straggler"),
    ],
)
def test_under_mlx_launch_the_culprit_needs_no_log_but_the_class_may(make_lab, fault, without_log):
    trial = Trial(fault, "0.32.0", size=3, culprit=1, samplers=False, launcher=True)
    lab = lab_for(make_lab, trial)
    job = trials.cause(lab, trial)
    blind = trials.diagnose(lab, job, trial)

    assert (blind.lead["id"], set(blind.lead["ranks"])) == (without_log, trial.culprits), (
        blind.stdout
    )
    if without_log != fault:
        assert trials.is_right(trial, trials.diagnose(lab, job, trial, logs=True))


def test_a_rank_killed_under_mlx_launch_is_named_by_the_log(lab):
    job = start_job(lab, nodes=[0, 1, 2], launcher=True)
    faults.kill(job, 1)
    job.process.wait(60)
    result = lab.doctor("diagnose", "--hostfile", job.hostfile, "--log", job.log)

    assert (result.lead["id"], result.lead["ranks"], result.lead["hosts"]) == (
        "rank-died",
        [1],
        ["node1"],
    )


@pytest.mark.parametrize("kind", trials.HEALTHY)
def test_a_job_that_is_not_hung_gives_no_error_and_runs_on(make_lab, kind):
    trial = Trial(kind, size=3, culprit=1)
    lab = lab_for(make_lab, trial)
    job = trials.cause(lab, trial)
    result = trials.diagnose(lab, job, trial)

    assert trials.is_right(trial, result), result.stdout
    assert len(result.report["processes"]) == 3
    faults.resume(job, 1)
    assert job.is_advancing(30)
    assert lab.leftovers() == []


@pytest.mark.parametrize("seed", range(6) if os.environ.get("CI") else range(2))
def test_a_few_draws_of_the_campaign(make_lab, seed):
    trial = replace(trials.draw(seed, trials.FAULTS), elements=4096)
    lab = lab_for(make_lab, trial)
    result = settled(lab, trials.cause(lab, trial), trial)

    assert trials.is_right(trial, result), result.stdout


def test_a_short_stall_is_a_warning_with_the_python_line_and_does_no_harm(lab):
    job = start_job(lab, nodes=[0, 1, 2])
    faults.straggle(job, 1)
    result = lab.doctor("diagnose", "--hostfile", job.hostfile, "--stall-seconds", 600)

    assert (result.status, result.lead["id"], result.lead["severity"]) == (
        0,
        "straggler",
        "warning",
    )
    assert "in straggle" in result.lead["summary"]
    assert sorted(group["ranks"] for group in result.report["stacks"]) == [[0, 2], [1]]
    assert [process["waits_for"] for process in result.report["processes"]] == [[1], [], [0]]
    faults.resume(job, 1)
    assert job.is_advancing(30)


def test_a_proven_straggler_gets_its_line_and_a_script_gets_every_stack(lab):
    job = start_job(lab, nodes=[0, 1, 2])
    faults.straggle(job, 1)
    command = "diagnose", "--hostfile", job.hostfile, "--stall-seconds", 3
    whole, brief = lab.doctor(*command), lab.doctor(*command, json=False)

    assert sorted(group["ranks"] for group in whole.report["stacks"]) == [[0, 2], [1]]
    assert brief.status == 1
    assert "rank 1 on node1" in brief.stdout and "in straggle" in " ".join(brief.stdout.split())


def test_one_nodes_view_names_the_peer_and_the_command_for_the_cluster(lab):
    job = start_job(lab, nodes=[0, 1, 2])
    faults.straggle(job, 1)
    result = lab.doctor("diagnose", job.pid(0), on=0)

    assert (result.lead["id"], result.lead["ranks"]) == ("hang-undecided", [])
    assert lab.address(1) in result.lead["summary"]
    assert (
        f"ringdoctor diagnose --hosts localhost,{lab.address(1)},{lab.address(2)}"
        in result.lead["fix"]
    )
    assert lab.doctor("diagnose", on=1).lead["id"] == "straggler"


def test_the_launchers_pid_stands_for_its_ranks_and_no_others(lab):
    start_job(lab, "idle", nodes=[0, 1], port=25000)
    job = start_job(lab, nodes=[1, 0], launcher=True)
    faults.stop(job, 0)
    result = lab.doctor("diagnose", job.launcher_pid)

    assert (result.lead["id"], result.lead["hosts"]) == ("rank-stopped", ["node1"])
    assert [process["pid"] for process in result.report["processes"]] == [job.pid(0), job.pid(1)]


def test_two_jobs_and_several_ranks_on_a_node_are_told_apart(lab):
    start_job(lab, "server", nodes=[0, 1], port=25000)
    hung = start_job(lab, nodes=[0, 0, 1])
    faults.stop(hung, 1)
    result = lab.doctor("diagnose", "--hosts", "node0,node1")

    assert [(f["id"], f["ranks"]) for f in result.errors] == [("rank-stopped", [1])]
    assert len({process["job"] for process in result.report["processes"]}) == 2


def test_ranks_that_are_each_alone_are_found(lab):
    program = (
        "import mlx.core as mx, time; mx.distributed.init(); print(flush=True); time.sleep(99)"
    )
    for rank in (0, 1):
        process = lab.spawn(
            rank, [lab.python, "-c", program], env={"MLX_RANK": str(rank)}, stdout=-1
        )
        process.stdout.readline()
    result = lab.doctor("diagnose", "--hosts", "node0,node1")

    assert (result.status, result.lead["id"], result.lead["ranks"]) == (1, "world-size-one", [0, 1])


def test_a_pid_that_is_gone_or_not_mlx_or_not_ours_says_so(lab):
    job = start_job(lab, "idle", nodes=[0, 1])
    results = {
        "is gone": lab.doctor("diagnose", 999999, on=0),
        "not an MLX process": lab.doctor("diagnose", 1, on=0),
    }
    results["not ours to read"] = lab.doctor("diagnose", job.pid(0), on=0, user="guest")
    job.stop()
    wait_until(lambda: not lab.leftovers())
    results["no MLX rank is running"] = lab.doctor("diagnose", "--hosts", "node0,node1")

    for words, result in results.items():
        assert (result.status, result.report["status"]) == (3, "incomplete")
        assert words in result.report["verdict"]


def test_a_user_who_may_not_trace_still_gets_the_culprit(make_lab):
    lab = make_lab(3, mlx="0.32.0", samplers=False, user="guest")
    job = start_job(lab)
    faults.straggle(job, 2)
    result = lab.doctor("diagnose", "--hostfile", job.hostfile, "--stall-seconds", 2)

    assert (result.lead["id"], result.lead["ranks"]) == ("straggler", [2])
    assert any("pip install pystack" in skip["reason"] for skip in result.report["skipped"])
