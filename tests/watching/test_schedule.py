"""`watch` polls early where a verdict is near."""

import pytest

from ringdoctor.facts.facts import Facts
from ringdoctor.watching.schedule import Schedule
from tests.synthetic import Scene, evidence_of


def jobs(**scene):
    return Facts.of(evidence_of(Scene(**scene))).jobs


@pytest.mark.parametrize(
    ("scene", "pause_s"),
    [
        ({"moving": True}, 2),
        ({"quiet_s": 0.2}, 0.85),
        ({"quiet_s": 0.2, "asleep": {0, 1, 2, 3}}, 2),
        ({"quiet_s": 5}, 2),
        ({"backend": "jaccl"}, 2),
    ],
    ids=str,
)
def test_a_wait_is_looked_at_again_as_soon_as_it_would_be_a_stall(scene, pause_s):
    assert Schedule(2).pause_s(jobs(**scene), None) == pytest.approx(pause_s)


def test_a_loss_brings_one_early_poll():
    schedule, bereft = Schedule(2), jobs(moving=True, reused={1})

    assert [schedule.pause_s(bereft, None) for _ in range(2)] == [0.3, 2]


def test_a_command_is_polled_often_until_its_job_moves_or_proves_slow_to_start():
    schedule = Schedule(2)
    polls = [([], 1), ([], 60), (jobs(moving=True), 2), ([], 3)]

    assert [schedule.pause_s(*poll) for poll in polls] == [0.6, 2, 2, 2]


def test_a_shorter_interval_is_kept():
    assert Schedule(0.1).pause_s(jobs(quiet_s=0.2, reused={1}), 1) == 0.1


def test_the_peers_of_a_lost_rank_are_looked_at_as_soon_as_they_would_be_stalled():
    schedule, bereft = Schedule(2), jobs(backend="jaccl", reused={1})

    assert [schedule.pause_s(bereft, None) for _ in range(2)] == pytest.approx([0.3, 1.05])
