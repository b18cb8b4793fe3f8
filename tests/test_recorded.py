"""The lab's scenarios, replayed with no lab."""

import pytest

from tests import recordings

OUTCOMES = recordings.outcomes()


@pytest.mark.parametrize("name", OUTCOMES)
def test_a_recorded_scenario_gives_the_same_findings(name):
    assert recordings.outcome_of(recordings.load(name)) == OUTCOMES[name]


def test_every_recording_has_an_outcome():
    names = {path.name.removesuffix(".bundle.xz") for path in recordings.FOLDER.glob("*.xz")}
    assert names == set(OUTCOMES)
