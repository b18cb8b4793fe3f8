"""When `watch --record` says that a trace is missing."""

from types import SimpleNamespace

import pytest

from ringdoctor.facts.facts import Facts
from ringdoctor.watching.recording import _has_formed, missing_traces
from tests.recorder import traces
from tests.synthetic import Scene, evidence_of

ONE_OF_TWO = SimpleNamespace(traces={0: traces.job([], [])[0]})


@pytest.mark.parametrize("jobs", [[], [ONE_OF_TWO]])
def test_the_recorder_is_blamed_only_once_the_group_has_formed(jobs):
    (sure,) = missing_traces(jobs, stood_s=4, quiet_s=4)
    (unsure,) = missing_traces(jobs, stood_s=0, quiet_s=600)

    assert list(missing_traces(jobs, stood_s=0, quiet_s=60)) == []
    assert "-I, -E, -S" in sure and "not joined" not in sure
    assert "not joined" in unsure


@pytest.mark.parametrize("backend", ["ring", "jaccl", "mpi", "nccl"])
@pytest.mark.parametrize("late", [set(), {3}, {0, 1, 2, 3}])
def test_a_group_has_formed_when_no_rank_is_late(backend, late):
    (job,) = Facts.of(evidence_of(Scene(backend=backend, late=late, asleep=late))).jobs

    assert _has_formed(job) is not bool(late)
