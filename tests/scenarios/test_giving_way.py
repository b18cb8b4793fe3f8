"""A job that starts while `check` or `stress` is at work, and a cluster that is already in use."""

import signal

import pytest

from tests.lab import collisions, faults
from tests.lab.cluster import wait_until
from tests.lab.doctor import finish
from tests.lab.jobs import start_job
from tests.lab.probes import own_process, stepping_probe

PAIR = [0, 1]


def is_dialling(lab, node, address):
    return address in lab.sh(node, "ss -Htn state syn-sent").stdout


def gave_way(result):
    """The report's reason, once it is seen to be neither a tick nor an accusation."""
    assert (result.status, result.report["status"], result.errors) == (3, "incomplete", []), result
    (skip,) = result.skips("job-started")
    return skip["reason"]


def test_a_slow_dial_on_a_firewalled_spare_network_holds_no_port_of_the_job(lab):
    collisions.firewall_spare(lab)
    best = lab.new_path("best", ".json")
    doctor = lab.start_doctor("check", lab.hostfile(), "--write-hostfile", best)
    wait_until(
        lambda: (
            is_dialling(lab, 1, lab.address(2, 1))
            and f"{lab.address(2)}:32325" not in lab.sh(2, "ss -Htln").stdout
        ),
        60,
        "the job's port to be free during the slow dial",
    )
    job = collisions.start_at_once(lab)

    assert "a job started on node" in gave_way(finish(doctor))
    assert collisions.runs(job)
    assert not best.exists()
    assert lab.leftovers() == []


def test_a_node_frees_the_port_for_a_new_rank_without_the_controller(lab):
    faults.drop_port(lab, 0, 32323)
    doctor = lab.start_doctor("check", lab.hostfile(nodes=PAIR), "--timeout", 60)
    wait_until(lambda: is_dialling(lab, 1, lab.address(0)), 60, "the slow dial")
    doctor.send_signal(signal.SIGSTOP)
    job = collisions.start_at_once(lab, nodes=PAIR)
    wait_until(lambda: all(map(job.pid, job.ranks)))
    lab.sh(0, "nft flush ruleset")

    assert collisions.runs(job)
    doctor.send_signal(signal.SIGCONT)
    assert "may have been disturbed" in gave_way(finish(doctor))


@pytest.mark.parametrize("cluster", ["lab", "macs"])
def test_stress_keeps_off_the_jobs_ports_and_drains_when_it_starts(request, cluster):
    lab = request.getfixturevalue(cluster)
    doctor = lab.start_doctor("stress", lab.hostfile(nodes=PAIR), "--rows", 16, "--dim", 256)
    stepping_probe(lab, 1)
    assert ":32324" not in lab.sh(1, "ss -Htn").stdout
    job = collisions.start_at_once(lab, nodes=PAIR)
    result = finish(doctor)

    assert "None of the job's ports" in gave_way(result)
    assert [run["outcome"] for run in result.report["stress"]] == ["interrupted"]
    assert collisions.runs(job)
    assert lab.leftovers() == []


def test_behind_a_firewall_that_passes_only_the_jobs_ports_the_probe_uses_them(lab):
    for node in PAIR:
        faults.pass_only_ports(lab, node, "32323-32324")
    result = lab.doctor("check", lab.hostfile(nodes=PAIR))

    assert result.is_quiet, result
    assert [fabric["all_sum"]["ok"] for fabric in result.report["fabrics"]] == [True, True]


def test_another_users_job_is_noticed_by_its_sockets(make_lab):
    lab = make_lab(3, user="guest")
    doctor = lab.start_doctor("stress", lab.hostfile(nodes=PAIR))
    stepping_probe(lab, 1)
    job = collisions.start_at_once(lab, nodes=PAIR, user="root")

    assert "a job started on node" in gave_way(finish(doctor))
    assert collisions.runs(job)


def test_no_canary_is_sent_while_another_ringdoctor_is_at_work(macs):
    faults.hold_turn(macs, 0)
    faults.poison_gpu(macs, 1)
    result = macs.doctor("check", macs.hostfile(nodes=PAIR))

    assert (result.status, result.errors) == (3, []), result
    assert "another ringdoctor" in result.report["verdict"]
    assert {skip["host"] for skip in result.skips("gpu")} == {"node0", "node1"}


def test_no_canary_is_sent_to_an_idle_node_of_a_cluster_in_use(macs):
    start_job(macs, "server", nodes=PAIR)
    faults.poison_gpu(macs, 2)
    result = macs.doctor("check", macs.hostfile(), "--only", "gpu")

    assert (result.status, result.errors) == (3, []), result
    assert "node2" in [skip["host"] for skip in result.skips("gpu")]


def test_a_canary_that_hangs_beside_a_new_job_is_no_reason_to_reboot(macs):
    faults.poison_gpu(macs, 1)
    doctor = macs.start_doctor("check", macs.hostfile(nodes=PAIR), "--only", "gpu")
    wait_until(lambda: ":32322" in macs.sh(0, "ss -Huan").stdout, 60, "the survey to end")
    wait_until(lambda: own_process(macs, 1, "ringdoctor-probe"), 60, "the canary")
    collisions.start_at_once(macs, nodes=PAIR)

    assert "a job started on node" in gave_way(finish(doctor))


def test_jobs_started_at_seeded_moments_run_or_are_reported(make_lab):
    collider = collisions.Collider(make_lab(3))
    for seed in (3, 5, 9, 10):
        outcome = collider.run(collisions.draw(seed))
        assert outcome.job_ran or outcome.reported, outcome
        assert not (outcome.tick_beside_a_broken_job or outcome.blamed_the_cluster), outcome
