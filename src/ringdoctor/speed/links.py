"""Links that every rank waits for."""

from collections.abc import Sequence
from statistics import median, median_low

from ringdoctor.facts.hop_loads import HopLoad
from ringdoctor.facts.profile import Profile
from ringdoctor.facts.ranks import Rank
from ringdoctor.facts.shares import ALWAYS
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.speed import SLOW_LINK
from ringdoctor.majority import shared_or_all
from ringdoctor.parse.interfaces import WIFI
from ringdoctor.report.model import Finding, Gain, Quote
from ringdoctor.speed.gain import gain_from, gain_words
from ringdoctor.text import byte_size, figure, link_speed, listing

# Of the job's time. With less communication than this, no link is worth changing.
_LEAST_COMMUNICATION = 0.17
_LEAST_LOAD = 0.12
# Hops whose load is this near to the highest share its cause.
_ALIKE_LOAD_SHARE = 0.6
_OUTLIER_LOAD_RATIO = 3
# TCP may get only a fraction of a Thunderbolt cable's nominal speed, and never this little.
_SLOW_SHARE_OF_NOMINAL = 0.05
# Assumed of a link that gives no nominal speed.
_USUAL_MBPS = 1000
# A wired hop answers in well under a millisecond.
_HIGH_RTT_MS = 1.5
# The smoothed round trip includes delayed ACKs, so it counts only against the other hops'.
_HIGH_SMOOTHED_RTT_MS = 4.0
_OUTLIER_RTT_RATIO = 8
# As a share of the round trip.
_STEADY_RTT_SPREAD = 0.15
# The part of the communication that a good link leaves: at most, and as a rule.
_LEFT_AT_MOST, _LEFT_AS_A_RULE = 0.5, 0.12


def slow_links(profile: Profile) -> tuple[Finding, Gain] | None:
    lost, hops = profile.communication, profile.hops
    if lost < _LEAST_COMMUNICATION:
        return None
    gain = gain_from(lost * (1 - _LEFT_AT_MOST), lost * (1 - _LEFT_AS_A_RULE), lost)
    if profile.job.backend.uses_rdma:
        return _slow_cable(profile, gain)
    slow = _loaded(hops) or [hop for hop in hops if _has_high_latency(hop, hops)]
    if not slow:
        return None
    worst = max(slow, key=lambda hop: (hop.load, hop.rtt_ms or 0))
    culprits = _culprits(slow, hops)
    return finding(
        SLOW_LINK,
        f"{_which(slow, culprits)} {_how(worst)}. Communication takes {lost:.0%} of the time; over "
        f"a good link {gain_words(gain)}",
        "warning",
        "likely",
        hosts=[rank.host for rank in culprits],
        ranks=[rank.number for rank in culprits],
        victims=[rank.number for rank in profile.job.live],
        evidence=map(_quoted, [*slow, *(hop for hop in hops if hop not in slow)]),
    ), gain


def _loaded(hops: Sequence[HopLoad]) -> list[HopLoad]:
    """If all are alike and near their nominal speed, the job merely sends much."""
    highest = max((hop.load for hop in hops), default=0.0)
    busy = [hop for hop in hops if hop.load >= max(_LEAST_LOAD, _ALIKE_LOAD_SHARE * highest)]
    rest = [hop.load for hop in hops if hop not in busy]
    if rest and highest >= _OUTLIER_LOAD_RATIO * max(median(rest), _LEAST_LOAD / 2):
        return busy
    return list(filter(_is_far_below_nominal, busy))


def _is_far_below_nominal(hop: HopLoad) -> bool:
    return (hop.loaded_mbps or 0) < _SLOW_SHARE_OF_NOMINAL * (hop.nominal_mbps or _USUAL_MBPS)


def _is_wireless(hop: HopLoad) -> bool:
    return any(interface.kind == WIFI for interface in hop.interfaces)


def _has_high_latency(hop: HopLoad, hops: Sequence[HopLoad]) -> bool:
    if _is_wireless(hop) or (hop.least_rtt_ms or 0) >= _HIGH_RTT_MS:
        return True
    trips_ms = [other.rtt_ms for other in hops if other.rtt_ms is not None]
    usual_ms = median_low(trips_ms) if trips_ms else 0
    limit_ms = max(_HIGH_SMOOTHED_RTT_MS, _OUTLIER_RTT_RATIO * usual_ms)
    return hop.least_rtt_ms is None and (hop.rtt_ms or 0) >= limit_ms


def _culprits(slow: Sequence[HopLoad], hops: Sequence[HopLoad]) -> list[Rank]:
    """Both ends of a hop, the one rank that several have in common, or nobody if all are slow."""
    if len(slow) == len(hops) > 1:
        return []
    culprits = shared_or_all(hop.ranks for hop in slow)
    return sorted(culprits, key=lambda rank: rank.number or 0)


def _which(slow: Sequence[HopLoad], culprits: Sequence[Rank]) -> str:
    if not culprits and (shared := frozenset.intersection(*(hop.ranks for hop in slow))):
        # MPI's trees can pass all of a job's data through one rank.
        hub = next(iter(shared)).host
        return f"the job's hops all end at {hub}, so its link or the whole network is"
    if len(culprits) < 2:
        return f"every hop of {culprits[0].host} is" if culprits else "every hop is"
    named = listing(f"from {hop.source.host} to {hop.target.host}" for hop in slow)
    return f"the hops {named} are" if slow[1:] else f"the hop {named} is"


def _how(hop: HopLoad) -> str:
    trip = f"a round trip takes {figure(hop.rtt_ms)} ms" if hop.rtt_ms else ""
    if _is_wireless(hop) or hop.load < _LEAST_LOAD or _is_path_delay(hop):
        facts = filter(None, ["it runs over Wi-Fi" if _is_wireless(hop) else "", trip])
        return f"limited by latency: {' and '.join(facts)}"
    nominal = f" of a nominal {link_speed(hop.nominal_mbps)}" if hop.nominal_mbps else ""
    rate = f"it carries {link_speed(hop.loaded_mbps)}{nominal}"
    may_be_latency = hop.least_rtt_ms is None and (hop.rtt_ms or 0) >= _HIGH_RTT_MS
    limit = "bandwidth or by latency" if may_be_latency else "bandwidth"
    return f"limited by {limit}: {', and '.join(filter(None, [rate, trip]))}"


def _is_path_delay(hop: HopLoad) -> bool:
    """Whether a long round trip is the path's own.

    The queue before a narrow link lengthens round trips too, but now and then it empties.
    """
    if hop.rtt_ms is None or hop.least_rtt_ms is None or hop.rtt_ms < _HIGH_RTT_MS:
        return False
    is_steady = hop.load < ALWAYS and (hop.rtt_spread_ms or 0) < _STEADY_RTT_SPREAD * hop.rtt_ms
    return is_steady or hop.least_rtt_ms >= hop.rtt_ms / 2


def _quoted(hop: HopLoad) -> Quote:
    trip = "" if hop.rtt_ms is None else f", round trip {figure(hop.rtt_ms)} ms"
    traffic = f"{byte_size(round(hop.bytes_per_s))}/s, data on its way {hop.load:.0%} of the time"
    return quote(hop.source.host, f"to {hop.target.host}", traffic + trip)


def _slow_cable(profile: Profile, gain: Gain) -> tuple[Finding, Gain] | None:
    """RDMA has no counters, so only the speed at which a cable came up can tell."""
    ranks = {rank.host: rank for rank in profile.job.live}
    cables = [
        cable
        for cable in profile.facts.cables
        if {cable.host, cable.peer} <= ranks.keys()
        and any(f"rdma_{cable.interface}" in devices for devices in ranks[cable.host].devices)
    ]
    fastest = max((cable.speed_gbps for cable in cables), default=0)
    slow = [cable for cable in cables if 0 < 2 * cable.speed_gbps <= fastest]
    if not slow:
        return None
    hosts = sorted({cable.host for cable in slow})
    return finding(
        SLOW_LINK,
        f"The cable of {listing(hosts)} came up at {slow[0].speed_gbps} Gbit/s, and others at "
        f"{fastest}. Ranks wait {profile.communication:.0%} of the time; if that is for the cable, "
        f"{gain_words(gain)} with a good one",
        "warning",
        "possible",
        hosts=hosts,
        ranks=[ranks[host].number for host in hosts],
        evidence=(quote(c.host, c.interface, f"{c.speed_gbps} Gbit/s to {c.peer}") for c in slow),
    ), gain
