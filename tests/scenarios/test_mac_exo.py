"""Jobs of exo, found from host names alone."""

from tests.lab import faults
from tests.lab.cluster import wait_until
from tests.lab.mac.exo import APP, PORT, leave_only_exo, start_exo


def diagnose(lab, nodes=(0, 1, 2)):
    hosts = ",".join(lab.hosts[node] for node in nodes)
    return lab.doctor("diagnose", "--hosts", hosts, "--stall-seconds", 2)


def placement(result):
    return sorted((p["rank"], p["host"], p["fast_synch"]) for p in result.report["processes"])


def test_runners_get_their_ranks_and_flag_from_exos_log(macs):
    job = start_exo(macs, nodes=[2, 0, 1], env={"EXO_FAST_SYNCH": "false"})
    result = diagnose(macs)
    assert result.is_quiet, result
    assert placement(result) == [(0, "node2", False), (1, "node0", False), (2, "node1", False)]
    assert job.is_advancing()


def test_rank_0_listens_on_ethernet_while_rank_1_dials_its_thunderbolt_address(macs):
    ethernet, thunderbolt = (f"{macs.address(0, fabric)}:{PORT}" for fabric in (0, 1))
    hostfiles = {0: [ethernet, f"{macs.address(1)}:{PORT}"], 1: [thunderbolt, f"0.0.0.0:{PORT}"]}
    start_exo(macs, nodes=[0, 1], hostfiles=hostfiles, wait=False)
    wait_until(lambda: "hostfile" in macs.sh(1, "cat ~/.exo/exo_log/exo.log", check=False).stdout)
    result = diagnose(macs, [0, 1])
    assert result.lead["id"] == "hostfile-disagreement", result
    assert all(macs.address(0, fabric) in str(result.lead) for fabric in (0, 1))


def test_hops_over_wifi_are_reported(macs):
    for node in macs.macs:
        macs.change(node, fabrics=("wifi", "bridge"))
    start_exo(macs)
    result = diagnose(macs)
    assert "Wi-Fi" in result.finding("slow-fabric")["summary"]
    assert result.errors == []


def test_a_placement_of_one_is_not_taken_for_the_ring_before_it(macs):
    start_exo(macs).stop()
    start_exo(macs, "idle", nodes=[1])
    result = diagnose(macs)
    assert result.blame == ("world-size-one", ["node1"]), result


def test_a_fence_deadlock_gets_exos_own_switch(macs):
    start_exo(macs, nodes=[0, 1])
    macs.change(0, fault="fence")
    wait_until(macs.gpu_file(0, "gpu-stuck").exists)
    result = diagnose(macs, [0, 1])
    assert result.blame == ("fence-deadlock", ["node0"]), result
    assert "--no-fast-synch" in result.lead["fix"]
    assert placement(result) == [(0, "node0", True), (1, "node1", True)]


def test_exos_app_serves_where_it_is_the_only_python(macs):
    for node in (0, 1):
        leave_only_exo(macs, node)
    job = start_exo(macs, nodes=[0, 1])
    faults.straggle(job, 1)
    result = diagnose(macs, [0, 1])
    assert result.blame == ("straggler", ["node1"]), result
    job.stop()
    checked = macs.doctor("check", "--hosts", "node0,node1")
    assert checked.is_quiet, checked
    assert [node["python"] for node in checked.report["nodes"]] == [APP, APP]


def test_a_mac_with_no_python_at_all_is_told_what_to_install(macs):
    leave_only_exo(macs, 1)
    result = diagnose(macs, [0, 1])
    assert result.lead["hosts"] == ["node1"], result
    assert "xcode-select --install" in result.lead["fix"]
