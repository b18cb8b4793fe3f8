"""Noticing that a job has become much slower than it was. That is never an alarm."""

from collections import deque
from collections.abc import Callable, Mapping
from statistics import mean, median

from ringdoctor.analysis.advice import command_for
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.hop_loads import flows_of
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.profile import Profile, last_interval_of

_POLLS_PER_STRETCH = 4
# At the default interval, the last half hour.
_STRETCHES_KEPT = 225
# So many stretches make a pace usual, and so many in a row have to fall below it.
_LASTING = 2
_FALLEN, _RECOVERED = 0.5, 0.75


class Pace:
    """One job's, from a rate in any unit."""

    def __init__(self) -> None:
        # Of the usual pace. None until that is known.
        self.ratio: float | None = None
        self.has_fallen = False
        self._rates: list[float] = []
        self._usual: deque[float] = deque(maxlen=_STRETCHES_KEPT)
        self._low_stretches = 0

    def add(self, rate: float) -> None:
        self._rates.append(rate)
        if len(self._rates) == _POLLS_PER_STRETCH:
            # Standing still is a stall or a pause, which the alarm is for.
            if any(self._rates):
                self._end_stretch(mean(self._rates))
            self._rates.clear()

    def _end_stretch(self, rate: float) -> None:
        if len(self._usual) >= _LASTING:
            self.ratio = rate / median(self._usual)
            is_low = self.ratio < (_RECOVERED if self.has_fallen else _FALLEN)
            self._low_stretches = self._low_stretches + 1 if is_low else 0
            self.has_fallen = self._low_stretches >= _LASTING
        # A pace that lasts becomes the usual one, as after a long prompt.
        if self.has_fallen or not self._low_stretches:
            self._usual.append(rate)


class Paces:
    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell
        self._by_ranks: dict[frozenset[tuple[str, int]], Pace] = {}

    def note(self, facts: Facts) -> Mapping[int, float]:
        """By the number of each job, its pace against its usual one, where that is known."""
        self._by_ranks = {_key(j): self._by_ranks.get(_key(j)) or Pace() for j in facts.jobs}
        ratios = {}
        for number, job in enumerate(facts.jobs):
            pace, profile = self._by_ranks[_key(job)], last_interval_of(job, facts)
            had_fallen = pace.has_fallen
            if profile and (rate := _rate(profile)) is not None:
                pace.add(rate)
            if pace.has_fallen and not had_fallen:
                self._tell(
                    f"the job has slowed to {pace.ratio:.0%} of its earlier pace. To see why: "
                    f"{command_for('profile', '--hostfile HOSTFILE', facts)}"
                )
            if pace.ratio is not None:
                ratios[number] = pace.ratio
        return ratios


def _key(job: Job) -> frozenset[tuple[str, int]]:
    return frozenset(rank.key for rank in job.ranks)


def _rate(profile: Profile) -> float | None:
    """Bytes a second, or else wake-ups of the threads that wait. None for an idle server."""
    if profile.idle:
        return None
    if flows := flows_of(profile.job, profile.span(profile.intervals)):
        return sum(flow.bytes_per_s for flow in flows)
    live = profile.job.live
    if profile.job.backend.sends_over_tcp or profile.job.is_coarse:
        return None
    return sum(r.last_interval.hand_overs / max(r.last_interval.span_s, 0.001) for r in live)
