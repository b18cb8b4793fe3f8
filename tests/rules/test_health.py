"""A tick is earned: by every rank being there and advancing or idle, and every check answered."""

import json

import pytest
from msgspec.structs import replace

from ringdoctor.analysis import analyse
from ringdoctor.cluster.hostfile import LaunchFlags, cluster_of_hosts, parse_cluster
from ringdoctor.evidence import Capture, Evidence
from tests import recordings
from tests.synthetic import Scene, address, evidence_of


def outcome(evidence):
    report = analyse(evidence)
    return report.status, [(found.id, found.ranks) for found in report.findings]


@pytest.mark.parametrize("backend", ["ring", "jaccl", "mpi", "nccl"])
@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ({}, []),
        ({"stopped": {2}}, [("rank-stopped", (2,))]),
        ({"reused": {1}}, [("rank-died", (1,))]),
        ({"stopped": {2}, "reused": {1}}, [("rank-stopped", (2,)), ("rank-died", (1,))]),
    ],
)
def test_progress_hides_no_dead_or_stopped_rank(backend, fault, expected):
    evidence = evidence_of(Scene(moving=True, backend=backend, interval_s=3, **fault))

    assert outcome(evidence) == ("problems" if expected else "healthy", expected)


@pytest.mark.parametrize(
    ("scene", "severity"),
    [
        ({}, "error"),
        ({"backend": "jaccl", "asleep": {0, 2, 3}}, "error"),
        ({"backend": "jaccl"}, "warning"),
    ],
    ids=["the others wait", "the others idle", "the others go on"],
)
def test_a_death_beside_progress_is_an_error_unless_the_job_may_be_finishing(scene, severity):
    (found,) = analyse(evidence_of(Scene(moving=True, reused={1}, interval_s=3, **scene))).findings

    assert (found.id, found.severity) == ("rank-died", severity)


def test_a_moving_job_that_is_only_partly_in_view_gets_no_tick():
    evidence = evidence_of(Scene(moving=True))
    evidence.cluster = replace(evidence.cluster, members=evidence.cluster.members[:3])
    report = analyse(evidence)

    assert (report.status, report.findings) == ("incomplete", [])
    assert "rank 3" in report.verdict
    assert "ringdoctor diagnose --hosts n0,n1,n2,10.7.0.4" in report.verdict


@pytest.mark.parametrize(
    ("scene", "status"),
    [
        ({"moving": True, "still": {2}}, "incomplete"),
        ({"moving": True, "still": {2}, "asleep": {2}, "unread_bytes": 0}, "healthy"),
        ({"moving": True, "not_reading": {2}, "asleep": {2}}, "incomplete"),
        ({"computing": {0, 1, 2, 3}}, "incomplete"),
        ({"backend": "jaccl", "asleep": {0, 1, 2, 3}}, "healthy"),
    ],
)
def test_each_rank_has_to_advance_or_be_idle(scene, status):
    assert outcome(evidence_of(Scene(**scene))) == (status, [])


@pytest.mark.parametrize("command", ["check", "stress", "diagnose", "watch", "explain", "later"])
@pytest.mark.parametrize("uname", ["Darwin 25.1.0 arm64", "Linux 6.8.0 x86_64", "Plan9"])
def test_nodes_of_which_only_uname_is_known_are_not_healthy(command, uname):
    captures = []
    for host in "ab":
        greeting = json.dumps({"hostname": host, "python": "/usr/bin/python3", "env": {}})
        captures += [Capture(host, "connection", "reached", text=greeting)]
        captures += [Capture(host, "uname", text=uname)]
    cluster = None if command == "explain" else cluster_of_hosts("a,b", LaunchFlags())

    assert outcome(Evidence(command, cluster=cluster, captures=captures)) == ("incomplete", [])


def test_a_check_of_mpi_hosts_that_ran_only_a_ring_proves_nothing():
    evidence = recordings.load(recordings.HEALTHY["linux"])
    evidence.cluster = replace(evidence.cluster, backend="mpi")
    report = analyse(evidence)

    assert report.status == "incomplete" and "mpi has none" in report.verdict


def test_a_rank_that_cannot_be_seen_but_keeps_its_peers_moving_is_not_called_dead():
    evidence = evidence_of(Scene(moving=True, interval_s=3))
    hidden = {"proc": {"files": {"/proc/uptime": "900.0 100.0"}}, "threads": {"files": {}}}
    hidden["ss"] = {"text": "State Recv-Q Send-Q Local Address:Port Peer Address:Port\n"}
    evidence.captures = [
        replace(c, **hidden.get(c.source, {})) if c.host == "n1" else c for c in evidence.captures
    ]

    assert outcome(evidence) == ("incomplete", [])
    assert "no process of rank 1" in analyse(evidence).verdict


def test_a_log_that_grows_by_fatal_lines_earns_no_tick():
    evidence = evidence_of(Scene(moving=True, backend="jaccl", log_grows=True))
    line = "RuntimeError: [jaccl] Send failed with error code -12\n"
    evidence.captures.append(Capture("", "file", "job.log", text=line))

    assert outcome(evidence) == ("problems", [("jaccl-post-failed", ())])


def test_a_moving_job_with_one_unread_socket_table_says_so():
    evidence = evidence_of(Scene(moving=True))
    evidence.captures = [c for c in evidence.captures if (c.host, c.source) != ("n1", "ss")]
    report = analyse(evidence)

    assert (report.status, report.findings) == ("incomplete", [])
    assert "the sockets of rank 1 on n1 could not be read" in report.verdict


@pytest.mark.parametrize("group", ["exo", "gpu", "job", "mac", "model", "mpi", "rdma", "speed"])
def test_a_chosen_group_with_nothing_to_examine_says_so(group):
    evidence = recordings.load(recordings.HEALTHY["linux"])
    evidence.captures = [c for c in evidence.captures if "flow" not in c.source]
    alone, beside = (analyse(replace(evidence, only=(group, *more))) for more in ([], ["mlx"]))

    assert (alone.status, {skip.check for skip in alone.skipped}) == ("healthy", {group})
    assert alone.verdict.startswith(f"Nothing to examine for `{group}`: ")
    assert beside.verdict.startswith("No fault found") and beside.verdict.endswith(alone.verdict)
    assert "Nothing to examine" not in analyse(evidence).verdict


@pytest.mark.parametrize(
    ("nodes", "port", "timer", "status"),
    [
        (4, 32323, "", "healthy"),
        (5, 32323, "", "healthy"),
        (4, 24000, "", "healthy"),
        (5, 24000, "", "incomplete"),
        (4, 24000, "55sec", "incomplete"),
        (4, 24000, "1min", "incomplete"),
        (4, 24000, "3.250ms", "healthy"),
        (4, 24000, "undated", "incomplete"),
    ],
)
def test_another_job_earns_no_tick_for_the_hostfiles(nodes, port, timer, status):
    """The job that runs has four ranks on port 32323, and is 20 s old."""
    evidence = evidence_of(Scene(moving=True))
    hosts = [{"ssh": f"n{rank % 4}", "ips": [address(rank % 4)]} for rank in range(nodes)]
    evidence.cluster = parse_cluster(hosts, "hosts.json", LaunchFlags(port))
    closed = f"TIME-WAIT 0 0 {address(0)}:{port} {address(3)}:41000 timer:(timewait,{timer},0)\n"
    for position, capture in enumerate(evidence.captures):
        if capture.source == "proc":
            capture.files["/proc/uptime"] = "70.0 1.0"
        elif timer and (capture.host, capture.source) == ("n0", "ss"):
            evidence.captures[position] = replace(capture, text=capture.text + closed)

    assert outcome(evidence) == (status, [])
    verdict = analyse(evidence).verdict
    assert ("the hostfile's job is not running" in verdict) == (status != "healthy")
    assert ("on port 32323: if yours was on 24000" in verdict) == (
        status == "healthy" and port == 24000
    )


@pytest.mark.parametrize(("port", "status"), [(32323, "healthy"), (24000, "incomplete")])
def test_a_job_on_another_port_and_network_is_not_the_hostfiles(port, status):
    evidence = evidence_of(Scene(moving=True))
    hosts = [{"ssh": f"n{rank}", "ips": [f"10.8.0.{rank + 1}"]} for rank in range(4)]
    evidence.cluster = parse_cluster(hosts, "hosts.json", LaunchFlags(port))

    assert outcome(evidence) == (status, [])
