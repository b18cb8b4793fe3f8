"""When --stop-on-hang may end a job."""

from dataclasses import replace
from itertools import product

import pytest

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.findings import finding
from ringdoctor.watching.stopping import Hang, Refusal, refusal_to_stop

LIMIT_S = 30
FLAGS = ("is_ours", "moved", "fast_synch", "lost_a_rank", "said_so")


def hang(id="straggler", stall_s=LIMIT_S, severity="error", confidence="confirmed", **flags):
    cause = finding(CATALOG[id], "…", severity, confidence, victims=flags.pop("victims", [0]))
    return Hang(cause, stall_s, **{"is_ours": True, **flags})


def every_hang():
    ids = ("straggler", "collective-mismatch", "rank-stopped", "rank-died", "ring-efault")
    for id, stall_s, *flags in product(ids, (0, 29.9, 30, 9999), *[(False, True)] * len(FLAGS)):
        yield hang(id, stall_s, **dict(zip(FLAGS, flags, strict=True)))


def ends(one):
    return refusal_to_stop(one, LIMIT_S, yes=True) is None


@pytest.mark.parametrize(
    ("one", "refusal"),
    [
        (hang(), None),
        (hang(confidence="likely"), None),
        (hang(confidence="possible"), Refusal.UNPROVEN),
        (hang(severity="warning"), Refusal.UNPROVEN),
        (hang(is_ours=False), Refusal.NOT_OURS),
        (hang(moved=True), Refusal.MOVED),
        (hang(fast_synch=True), Refusal.FAST_SYNCH),
        (hang("collective-mismatch", 29.9), Refusal.TOO_EARLY),
        (hang("rank-stopped", 1), Refusal.TOO_EARLY),
        (hang("rank-died", 1), Refusal.TOO_EARLY),
        (hang("rank-died", 1, lost_a_rank=True), None),
        (hang("rank-died", lost_a_rank=True, victims=[]), Refusal.FINISHING),
        (hang("ring-efault", 1), Refusal.TOO_EARLY),
        (hang("ring-efault", 1, said_so=True), None),
        (hang("swallowed-exception", 1, said_so=True), Refusal.TOO_EARLY),
    ],
)
def test_the_decision(one, refusal):
    assert refusal_to_stop(one, LIMIT_S, yes=False) is refusal


def test_yes_lifts_only_the_refusal_under_fast_synch():
    for one in every_hang():
        without = replace(one, fast_synch=False)
        assert refusal_to_stop(one, LIMIT_S, yes=True) is refusal_to_stop(
            without, LIMIT_S, yes=False
        )


def test_nothing_makes_up_for_a_finding_that_is_only_possible():
    for one in every_hang():
        cause = finding(CATALOG[one.cause.id], "…", confidence="possible", victims=[0])
        assert not ends(replace(one, cause=cause))


def test_a_job_that_is_ended_is_ours_and_still_and_has_stalled_for_long_or_for_good():
    ended = list(filter(ends, every_hang()))

    assert ended
    assert all(one.is_ours and not one.moved for one in ended)
    assert all(one.stall_s >= LIMIT_S or one.lost_a_rank or one.said_so for one in ended)
