"""Ranks that the others wait for."""

from collections.abc import Mapping, Sequence
from statistics import mean

from ringdoctor.facts.profile import Profile
from ringdoctor.facts.ranks import Rank
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.speed import SLOW_RANK
from ringdoctor.report.model import Finding, Gain, Quote
from ringdoctor.speed.gain import gain_from, gain_words
from ringdoctor.speed.reasons import reasons_for
from ringdoctor.text import listing

# Of the job's time. A slowdown of 1.3 is 0.23, and scheduling alone gives under 0.1.
_LEAST_GAP = 0.14
# A checkpoint, or the turn of a long stage, shows in one half of the window only.
_LEAST_GAP_IN_A_HALF = 0.07
# What the edges of the window and the clock's steps can add to a share.
_SHARE_ERROR = 0.04


def slow_ranks(profile: Profile) -> tuple[Finding, Gain] | None:
    own, middle = profile.own, len(profile.active) // 2
    halves = [profile.own_shares(p) for p in (profile.active[:middle], profile.active[middle:])]
    slow = _above_the_widest_gap(own)
    if _gap(own, slow) < _LEAST_GAP or any(_gap(h, slow) < _LEAST_GAP_IN_A_HALF for h in halves):
        return None
    saved = [_saved(shares, slow, bool(profile.is_pipeline)) for shares in (own, *halves)]
    gain = gain_from(min(saved) - _SHARE_ERROR, saved[0], max(saved) + _SHARE_ERROR)
    others = [rank for rank in own if rank not in slow]
    reasons = [reason for rank in slow for reason in reasons_for(rank, others, profile)]
    who = listing(rank.label for rank in slow)
    why = f" {'; '.join(reason.words for reason in reasons)}." if reasons else ""
    # Off the ring, nothing but its load marks the thread that polls: a second peer bears it out.
    sure = profile.job.backend.has_socket_ring or len(others) > 1 or reasons
    return finding(
        SLOW_RANK,
        f"{who} {'are at their' if slow[1:] else 'is at its'} own work {own[slow[-1]]:.0%} of the "
        f"time, and the rest {mean(own[rank] for rank in others):.0%}.{why} At the others' pace, "
        f"{gain_words(gain)}",
        "warning",
        "likely" if sure else "possible",
        hosts=[rank.host for rank in slow],
        ranks=[rank.number for rank in slow],
        victims=[rank.number for rank in others],
        evidence=[
            *(reason.evidence for reason in reasons),
            *(_waiting(rank, profile) for rank in (*slow, *others)),
        ],
        fix="\n".join(dict.fromkeys(reason.fix for reason in reasons)),
    ), gain


def _waiting(rank: Rank, profile: Profile) -> Quote:
    share = f"{1 - profile.own[rank]:.0%} of {profile.seconds:.1f} s"
    return quote(rank.host, "threads", f"rank {rank.number} waits {share}")


def _above_the_widest_gap(own: Mapping[Rank, float]) -> list[Rank]:
    """Half of the ranks at most: if more stand out, the rest merely have less to do."""
    ordered = sorted(own, key=own.__getitem__, reverse=True)
    counts = range(1, len(own) // 2 + 1)
    return ordered[: max(counts, key=lambda n: own[ordered[n - 1]] - own[ordered[n]])]


def _gap(own: Mapping[Rank, float], slow: Sequence[Rank]) -> float:
    return min(own[r] for r in slow) - max(s for r, s in own.items() if r not in slow)


def _saved(own: Mapping[Rank, float], slow: Sequence[Rank], is_pipeline: bool) -> float:
    """In a pipeline every stage adds its time. Otherwise the next slowest rank sets the pace."""
    others = [share for rank, share in own.items() if rank not in slow]
    if is_pipeline:
        return sum(own[rank] - mean(others) for rank in slow)
    return max(own[rank] for rank in slow) - max(others)
