"""`check` against real sshd, real MLX and faults that are really there."""

import json
import re
import subprocess

import pytest

from tests.lab import faults
from tests.lab.cluster import wait_until
from tests.lab.installed import mlx_environment
from tests.lab.jobs import WORKLOAD, planned_job, start_job


def blamed(result, identifier, severity="error"):
    assert (result.lead["id"], result.lead["severity"]) == (identifier, severity), result.stdout
    assert result.status == (1 if severity == "error" else 0)
    return sorted(result.lead["hosts"])


def edited_hostfile(lab, edit):
    path = lab.hostfile()
    hosts = json.loads(path.read_text())
    edit(hosts)
    path.write_text(json.dumps(hosts))
    return path


def test_a_healthy_cluster_has_both_fabrics_proven_and_replays_alike(lab):
    bundle = lab.new_path("check", ".bundle")
    result = lab.doctor("check", lab.hostfile(), "--strict", "--save", bundle)

    assert (result.status, result.report["status"], result.ids) == (0, "healthy", [])
    fabrics = result.report["fabrics"]
    assert [(f["name"], f["in_use"]) for f in fabrics] == [
        ("10.1.0.0/24", True),
        ("10.2.0.0/24", False),
    ]
    assert all(
        f["all_sum"]["ok"] and f["fence"]["ok"] and f["fence"]["iterations"] for f in fabrics
    )
    size = fabrics[0]["all_sum"]["sizes"][-1]
    assert size["busbw_gbps"] == pytest.approx(size["algbw_gbps"] * 2 * 3 / 4, rel=0.01)
    assert {node["python"].rpartition("/")[0] for node in result.report["nodes"]} == {
        lab.python.rpartition("/")[0]
    }
    assert lab.leftovers() == []
    assert lab.doctor("explain", bundle).report == {**result.report, "bundle": ""}


@pytest.mark.parametrize("client", ["system", "paramiko"])
def test_names_alone_are_enough(lab, client):
    result = lab.doctor("check", "--hosts", "node2,node0,node1", "--ssh", client)

    assert result.status == 0, result.stdout
    assert result.report["fabrics"][0]["addresses"] == ["10.1.0.3", "10.1.0.1", "10.1.0.2"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda lab: faults.drop_port(lab, 2, 32325), "dropped"),
        (lambda lab: faults.reject_port(lab, 2, 32325), "refused"),
        (lambda lab: faults.unroute(lab, 1, 2), "no route"),
    ],
)
def test_a_blocked_hop_is_named_with_how_it_fails(lab, fault, words):
    fault(lab)
    result = lab.doctor("check", lab.hostfile(), "--no-probe")

    assert blamed(result, "port-unreachable") == ["node1", "node2"]
    assert words in result.lead["summary"]


def test_the_ports_follow_the_launchers_flags(lab):
    faults.reject_port(lab, 3, 40007)
    flags = ("--starting-port", 40000, "--connections-per-ip", 2, "--no-probe")

    assert lab.doctor("check", lab.hostfile(), "--no-probe").status == 0
    assert blamed(lab.doctor("check", lab.hostfile(), *flags), "port-unreachable") == [
        "node2",
        "node3",
    ]


def test_a_fault_on_a_fabric_that_is_not_in_use_is_no_finding(lab):
    faults.unroute(lab, 0, 1, fabric=1)
    result = lab.doctor("check", lab.hostfile(), "--no-probe")

    assert (result.status, result.ids) == (0, [])
    assert any("10.2.0.0/24 is not in use" in skip["reason"] for skip in result.report["skipped"])


def test_the_holder_of_a_port_is_named(lab):
    pid = faults.hold_port(lab, 1, 32324)
    result = lab.doctor("check", lab.hostfile(), "--no-probe")

    assert blamed(result, "port-in-use") == ["node1"]
    assert f"pid {pid}" in result.lead["summary"]


@pytest.mark.parametrize(
    ("edit", "identifier", "hosts"),
    [
        (lambda h: h[2].update(ips=["10.1.0.77"]), "address-not-on-host", ["node2"]),
        (lambda h: h[1].update(ips=["127.0.0.1"]), "hostfile-invalid", ["node1"]),
        (lambda h: h[3]["ips"].append("10.2.0.4"), "hostfile-invalid", ["node3"]),
        (lambda h: h[3].update(ips=["10.1.0.1"]), "hostfile-invalid", ["node3"]),
    ],
)
def test_a_wrong_hostfile_blames_the_entry_to_mend(lab, edit, identifier, hosts):
    result = lab.doctor("check", edited_hostfile(lab, edit), "--no-probe")

    assert blamed(result, identifier) == hosts


@pytest.mark.parametrize(
    ("address", "identifier"),
    [
        ("fd00::1", "address-not-on-host"),
        ("nowhere.invalid", "address-not-on-host"),
        ("127.0.0.1", "hostfile-invalid"),
    ],
)
def test_a_coordinator_that_cannot_be_dialled_is_blamed(lab, address, identifier):
    hostfile = edited_hostfile(lab, lambda hosts: hosts[0].update(ips=[address]))
    result = lab.doctor("check", hostfile, "--backend", "nccl", "--no-probe")

    assert blamed(result, identifier) == ["node0"]
    assert result.skips("internal") == []


def test_a_coordinator_that_is_named_and_down_is_only_unreached(lab):
    hostfile = edited_hostfile(lab, lambda hosts: hosts[0].update(ips=["node0"]))
    faults.cut_management(lab, 0)
    result = lab.doctor("check", hostfile, "--backend", "nccl", "--no-probe", "--timeout", 4)

    assert blamed(result, "ssh-failed") == ["node0"]
    assert result.skips("internal") == []


def test_a_group_of_one_is_a_warning(lab):
    assert blamed(lab.doctor("check", lab.hostfile(nodes=[1])), "world-size-one", "warning") == [
        "node1"
    ]


def test_the_odd_mtu_is_blamed(lab):
    faults.set_mtu(lab, 3, 9000)

    assert blamed(lab.doctor("check", lab.hostfile(), "--no-probe"), "mtu-mismatch", "warning") == [
        "node3"
    ]


def test_a_hole_for_large_packets_is_an_error(lab):
    faults.blackhole_large_packets(lab, 2)

    assert blamed(lab.doctor("check", lab.hostfile(), "--no-probe"), "mtu-mismatch") == ["node2"]


def test_arp_flux_is_confirmed_by_a_peers_table(lab):
    faults.second_interface(lab, 1)
    result = lab.doctor("check", lab.hostfile(), "--no-probe")

    assert blamed(result, "arp-flux", "warning") == ["node1"]
    assert result.lead["confidence"] == "confirmed"


def test_container_bridges_and_unplugged_ports_raise_no_alarm(lab):
    for node in range(4):
        lab.sh(node, "ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0")
        lab.on_reset(lambda node=node: lab.sh(node, "ip link delete docker0"))
    lab.sh(0, "ip link add idle0 up type veth; ip address add 10.1.0.99/24 dev idle0 metric 9")
    lab.on_reset(lambda: lab.sh(0, "ip link delete idle0"))
    result = lab.doctor("check", lab.hostfile(), "--no-probe")

    assert result.ids == []
    assert len(result.report["fabrics"]) == 2


def test_the_odd_release_and_a_missing_one_are_blamed(make_lab):
    lab = make_lab(mlx=["newest", "0.32.0", "newest", None])
    skewed = lab.doctor("check", lab.hostfile(nodes=[0, 1, 2]), "--no-probe")
    missing = lab.doctor("check", lab.hostfile(nodes=[0, 3]), "--python", lab.python)

    assert blamed(skewed, "version-skew") == ["node1"]
    assert skewed.finding("known-bad-version")["severity"] == "info"
    assert blamed(missing, "mlx-missing") == ["node3"]


def test_an_altered_library_is_blamed(lab):
    faults.tamper_libmlx(lab, 2)

    assert blamed(
        lab.doctor("check", lab.hostfile(), "--only", "mlx"), "libmlx-mismatch", "warning"
    ) == ["node2"]


def test_a_login_file_that_sets_fast_synch_is_found(lab):
    lab.sh(1, f"echo export MLX_METAL_FAST_SYNCH=1 > {lab.home}/.bashrc")
    result = lab.doctor("check", lab.hostfile(), "--only", "mlx", "--strict")

    assert result.status == 1
    assert [(f["id"], f["hosts"]) for f in result.warnings] == [
        ("fast-synch-enabled", ["node1"]),
        ("env-mismatch", ["node1"]),
    ]


def test_wrong_values_are_narrowed_to_a_node(lab):
    faults.corrupt_payload(lab, 2)

    assert blamed(lab.doctor("check", lab.hostfile()), "silent-corruption") == ["node2"]


def test_a_link_that_dies_under_load_is_found_by_the_probe(lab):
    rule = f"ip saddr {lab.address(2)} quota over 600 kbytes drop"
    lab.sh(1, f"nft 'table ip t {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}'")
    lab.on_reset(lambda: lab.sh(1, "nft flush ruleset"))
    result = lab.doctor("check", lab.hostfile())

    assert blamed(result, "probe-failed") == ["node1", "node2"]
    assert lab.leftovers() == []


def test_a_slow_fabric_is_replaced_by_a_hostfile_that_mlx_launch_runs(lab):
    faults.slow_fabric(lab, 0, "8mbit")
    best = lab.new_path("best", ".json")
    original = lab.hostfile(envs=["GREETING=hello"], comment="rack 2")
    result = lab.doctor("check", original, "--write-hostfile", best)

    assert blamed(result, "slow-fabric", "warning") == []
    written = json.loads(best.read_text())
    assert [host["ips"] for host in written["hosts"]] == [[lab.address(n, 1)] for n in range(4)]
    assert (written["envs"], written["comment"]) == (["GREETING=hello"], "rack 2")
    job = planned_job(lab, steps=3)
    launch = [mlx_environment("newest") / "bin/mlx.launch", "--hostfile", best, "--", lab.python]
    launcher = lab.hub_machine.spawn([*launch, WORKLOAD, job.dir], stdin=subprocess.PIPE)
    assert launcher.wait(60) == 0
    assert [job.steps(rank) for rank in range(4)] == [3] * 4
    assert lab.doctor("check", original, "--write-hostfile", best).status == 2


def test_beside_a_running_job_it_only_looks(lab):
    job = start_job(lab, nodes=[0, 1, 2])
    result = lab.doctor("check", job.hostfile)

    assert (result.status, result.report["status"], result.ids) == (3, "incomplete", [])
    assert all(fabric["all_sum"] is None for fabric in result.report["fabrics"])
    assert job.is_advancing(30)


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_a_rank_that_waits_for_its_neighbour_is_never_dialled(lab, force):
    job = start_job(lab, nodes=[0, 1, 2], only=[0, 1])
    result = lab.doctor("check", job.hostfile, *force)

    assert result.status == (1 if force else 3)
    job.start_rank(2)
    wait_until(lambda: job.steps(2), 60, "the ring to form")


def test_ranks_of_a_broken_job_are_stale(make_lab):
    lab = make_lab(mlx="0.32.0")
    job = start_job(lab, nodes=[0, 1, 2])
    faults.kill(job, 1)
    result = lab.doctor("check", job.hostfile)

    assert result.status == 3
    assert (result.lead["id"], result.lead["hosts"]) == ("stale-ranks", ["node0", "node2"])


def test_a_disk_that_is_nearly_full_is_a_warning(lab):
    lab.sh(2, "mount -t tmpfs -o size=4m none /tmp && head -c 4000k /dev/zero > /tmp/model")
    lab.on_reset(lambda: lab.sh(2, "umount /tmp"))
    result = lab.doctor("check", lab.hostfile(), "--only", "disk")

    assert blamed(result, "disk-nearly-full", "warning") == ["node2"]
    assert "96 KiB free on /tmp" in result.lead["summary"]


def test_two_faults_of_one_entry_are_both_shown(lab):
    path = edited_hostfile(lab, lambda hosts: hosts[1]["ips"].append("127.0.0.1"))
    result = lab.doctor("check", path, "--only", "hostfile")

    assert [(found["id"], found["ranks"]) for found in result.errors] == [
        ("hostfile-invalid", [1])
    ] * 2


def test_vv_logs_each_command_with_its_time_and_no_variable(lab):
    result = lab.doctor("check", lab.hostfile(nodes=[0, 1]), "-vv", "--env", "HF_TOKEN=hush")
    logged = set(re.findall(r"(?m)^(node\d) +\d+\.\d{3} s  (.*)", result.stderr))

    assert result.report["status"] == "healthy"
    for host in ("node0", "node1"):
        assert {(host, "uname -srm"), (host, f"{lab.python} ring_probe.py")} <= logged
    assert "hush" not in result.stderr
