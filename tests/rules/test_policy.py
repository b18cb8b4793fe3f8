"""When ringdoctor may stop looking, pause a rank, or put work on its GPU."""

import re

import pytest
from msgspec.structs import replace

from ringdoctor.facts.facts import Facts
from ringdoctor.hang import policy
from tests import recordings
from tests.synthetic import Scene, evidence_of


def job_and_facts(evidence):
    facts = Facts.of(evidence)
    (job,) = facts.jobs
    return job, facts


def of_scene(**scene):
    return job_and_facts(evidence_of(Scene(**scene)))


def without_a_node(scene):
    evidence = evidence_of(scene)
    evidence.captures = [capture for capture in evidence.captures if capture.host != "n3"]
    return job_and_facts(evidence)


@pytest.mark.parametrize(
    ("scene", "allowed"),
    [
        ({"moving": True}, False),
        ({"moving": True, "stopped": {1}}, False),
        ({"asleep": {0, 1, 2, 3}}, False),
        ({"asleep": {2}, "quiet_s": 0.5}, False),
        ({"asleep": {2}, "quiet_s": 2}, True),
        ({"computing": {2}, "quiet_s": 20}, False),
        ({"computing": {2}, "quiet_s": 31}, True),
        ({"computing": {2}, "quiet_s": 900, "unread_bytes": 0}, False),
        ({"stopped": {2}, "quiet_s": 0.1}, True),
        ({"backend": "jaccl"}, False),
        ({"backend": "jaccl", "interval_s": 3}, True),
        ({"backend": "jaccl", "interval_s": 3, "moving": True}, False),
        ({"without_ss": True}, False),
    ],
    ids=str,
)
def test_only_a_proven_stall_may_be_paused(scene, allowed):
    assert policy.may_pause(*of_scene(**scene), stall_seconds=30) is allowed


@pytest.mark.parametrize(("interval_s", "allowed"), [(1, False), (3, True)])
def test_a_dead_rank_has_no_watchdog_to_wait_for(interval_s, allowed):
    job, facts = of_scene(backend="jaccl", size=2, reused={1}, interval_s=interval_s)

    assert policy.may_pause(job, facts, 30) is allowed


@pytest.mark.parametrize(
    ("scene", "spared"),
    [
        ({"asleep": {2}}, [0, 1, 3]),
        ({"asleep": {2}, "quiet_s": 5}, []),
        ({"asleep": {2}, "syscalls": False}, []),
        ({"asleep": {2}, "backend": "jaccl", "interval_s": 40}, []),
        ({}, []),
    ],
    ids=str,
)
def test_only_ranks_that_plainly_wait_for_a_proven_straggler_need_no_stack(scene, spared):
    assert [rank.number for rank in policy.plain_victims(*of_scene(**scene), 30)] == spared


@pytest.mark.parametrize(("quiet_s", "allowed"), [(2, False), (6, True)])
def test_an_unseen_node_may_be_a_mac_whose_watchdog_a_pause_would_trip(quiet_s, allowed):
    job, facts = without_a_node(Scene(asleep={2}, quiet_s=quiet_s))

    assert job.is_stalled
    assert policy.may_pause(job, facts, 30) is allowed


@pytest.mark.parametrize(
    ("scene", "failed"),
    [
        ({"moving": True, "reused": {1}}, False),
        ({"asleep": {2}, "quiet_s": 20}, False),
        ({"asleep": {2}, "quiet_s": 31}, True),
    ],
    ids=str,
)
def test_the_gpu_is_tested_only_beside_a_job_that_has_failed(scene, failed):
    assert policy.has_failed(*of_scene(**scene), stall_seconds=30) is failed


@pytest.mark.parametrize(
    ("scene", "watched_s", "clear"),
    [
        ({"moving": True}, 0.2, False),
        ({"moving": True, "readings": 3}, 0.5, True),
        ({"moving": True, "readings": 3, "still": {1}}, 3, False),
        ({"moving": True, "readings": 3, "still": {1}}, 4, True),
        ({"moving": True, "readings": 3, "not_reading": {1}}, 0.5, False),
        ({"moving": True, "readings": 3, "computing": {1}, "unread_bytes": 1 << 20}, 3, False),
        ({"moving": True, "readings": 3, "computing": {1}, "unread_bytes": 1 << 20}, 4, True),
        ({"moving": True, "backend": "jaccl"}, 0.2, True),
        ({"moving": True, "backend": "jaccl", "reused": {1}}, 0.2, False),
        ({"backend": "jaccl"}, 1, False),
        ({"backend": "jaccl", "interval_s": 3}, 3, False),
        ({"backend": "jaccl", "interval_s": 31}, 31, True),
        ({"backend": "mpi", "late": {0, 1, 2, 3}, "computing": {0, 1, 2, 3}}, 5, False),
        ({"backend": "mpi", "late": {0, 1, 2, 3}, "computing": {0, 1, 2, 3}}, 12, True),
        ({"moving": True, "backend": "nccl"}, 0.2, True),
        ({"stopped": {1}}, 0.2, True),
        ({"stopped": {1}, "asleep": {3}, "quiet_s": 0.1}, 0.2, False),
        ({"stopped": {1}, "asleep": {3}, "quiet_s": 3}, 0.2, True),
        ({"asleep": {2}, "quiet_s": 0.5}, 1, False),
        ({"asleep": {2}, "quiet_s": 10}, 1, True),
        ({"asleep": {2}, "quiet_s": 26}, 1, False),
        ({"asleep": {0, 1, 2, 3}}, 0.2, True),
        ({"late": {3}, "asleep": {0, 1, 2, 3}, "interval_s": 3}, 3, True),
        ({"without_ss": True}, 1, False),
        ({"without_ss": True}, 3, True),
    ],
    ids=str,
)
def test_looking_ends_once_more_would_not_change_the_verdict(scene, watched_s, clear):
    assert policy.is_clear(*of_scene(**scene), watched_s, stall_seconds=30) is clear


@pytest.mark.parametrize(
    ("scene", "would"),
    [
        ({"syscalls": False, "quiet_s": 3}, True),
        ({"syscalls": False, "quiet_s": 0.5}, False),
        ({"syscalls": False, "moving": True}, False),
        ({"quiet_s": 3}, False),
        ({"asleep": {2}, "quiet_s": 3}, False),
        ({"backend": "jaccl", "interval_s": 6}, False),
        ({"backend": "jaccl", "size": 2, "reused": {1}, "interval_s": 3}, True),
        ({"backend": "jaccl", "size": 2, "reused": {1}, "interval_s": 1}, False),
    ],
    ids=str,
)
def test_stacks_come_early_only_for_a_doubt_about_a_fault_that_cannot_end(scene, would):
    assert policy.stacks_would_settle(*of_scene(**scene)) is would


@pytest.mark.parametrize(("watched_s", "clear"), [(5, False), (12, True)])
def test_a_ring_that_moves_while_part_of_it_joins_is_watched_for_longer(watched_s, clear):
    evidence = evidence_of(Scene(moving=True, readings=3))
    listening = "LISTEN 0 0 10.7.0.4:32326 0.0.0.0:* ino:11\n"
    evidence.captures = [
        replace(c, text=c.text.partition("\n")[0] + "\n" + listening)
        if (c.host, c.source) == ("n3", "ss")
        else c
        for c in evidence.captures
    ]

    assert policy.is_clear(*job_and_facts(evidence), watched_s, 30) is clear


@pytest.mark.parametrize(("watched_s", "clear"), [(5, False), (7, True)])
def test_a_stuck_megabyte_is_watched_although_the_other_ranks_move(watched_s, clear):
    evidence = evidence_of(Scene(moving=True, readings=3, not_reading={1}, interval_s=10))
    evidence.captures = [
        replace(c, text=re.sub(r"ESTAB \d+ 0 ", "ESTAB 0 1048576 ", c.text))
        if (c.host, c.source) == ("n1", "ss")
        else c
        for c in evidence.captures
    ]

    assert policy.is_clear(*job_and_facts(evidence), watched_s, 30) is clear


@pytest.mark.parametrize(
    ("name", "watched_s", "clear"),
    [
        ("watch-ranks-that-finish-together-are-no-alarm", 0, True),
        ("mac-exo-check-beside-a-model-finds-no-fault-in-a-node-that-is-alone", 1, False),
        ("mac-exo-check-beside-a-model-finds-no-fault-in-a-node-that-is-alone", 2, True),
    ],
)
def test_an_ended_job_is_clear_at_once_and_one_that_needs_sample_soon(name, watched_s, clear):
    facts = Facts.of(recordings.load(name))

    assert all(policy.is_clear(job, facts, watched_s, 30) for job in facts.jobs) is clear


def test_no_recorded_job_that_was_healthy_may_be_paused():
    names = [name for name, was in recordings.outcomes().items() if was["status"] == "healthy"]
    cases = [
        (job, facts) for facts in map(Facts.of, map(recordings.load, names)) for job in facts.jobs
    ]

    assert len(cases) > 5
    assert not any(policy.may_pause(job, facts, 30) for job, facts in cases if job.live)
