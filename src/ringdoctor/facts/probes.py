"""Probe runs, with what each rank printed."""

from dataclasses import dataclass
from statistics import mean

from ringdoctor.parse.probes import (
    Outcome,
    ProbeRun,
    RankOutput,
)
from ringdoctor.report.model import SizeResult
from ringdoctor.sources.captures import Captures
from ringdoctor.sources.probes import PROBE_OUTPUT, PROBE_RUN

# Equal fabrics on a loaded machine have been measured up to about twice apart.
SLOW_RATIO = 3.0


@dataclass(frozen=True)
class Probe:
    """One run. Each tuple has an item for each of its ranks."""

    run: ProbeRun
    outputs: tuple[RankOutput, ...]
    stderrs: tuple[str, ...]
    statuses: tuple[int | None, ...]

    @property
    def wrong(self) -> int:
        return sum(output.wrong for output in self.outputs)

    @property
    def passed(self) -> bool:
        return self.run.outcome is Outcome.DONE and not self.wrong

    @property
    def steps(self) -> int:
        return min(output.fence.steps if output.fence else 0 for output in self.outputs)

    @property
    def reached_fence(self) -> bool:
        return self.run.fence is not None and all("summed" in o.last for o in self.outputs)

    @property
    def sizes(self) -> list[SizeResult]:
        """As in nccl-tests: the mean over ranks, and busbw = algbw * 2(n-1)/n."""
        count = len(self.outputs)
        results = []
        for size in sorted(set.intersection(*(set(o.all_sums) for o in self.outputs))):
            events = [output.all_sums[size] for output in self.outputs]
            seconds = mean(event.median_s for event in events)
            algbw_gbps = size * 8 / seconds / 1e9
            results.append(
                SizeResult(
                    size_bytes=size,
                    time_us=round(seconds * 1e6, 1),
                    algbw_gbps=round(algbw_gbps, 5),
                    busbw_gbps=round(algbw_gbps * 2 * (count - 1) / count, 5),
                    wrong=sum(event.wrong for event in events),
                )
            )
        return results


def find_probes(captures: Captures) -> list[Probe]:
    runs = {c.key: captures.run.value(PROBE_RUN, c) for c in captures.run.all(PROBE_RUN)}
    return [
        _probe(key, run, captures)
        for key, run in runs.items()
        if run and 2 <= len(run.hosts) == len(run.ranks)
    ]


def _probe(key: str, run: ProbeRun, captures: Captures) -> Probe:
    places = [(captures.on(host), f"{key}/{index}") for index, host in enumerate(run.hosts)]
    found = [node.get(PROBE_OUTPUT, place) for node, place in places]
    return Probe(
        run,
        outputs=tuple(
            node.read(PROBE_OUTPUT, place) or RankOutput({}, {}) for node, place in places
        ),
        stderrs=tuple(capture.error if capture else "" for capture in found),
        statuses=tuple(capture.status if capture else None for capture in found),
    )


def slowdown(slow: Probe, fast: Probe) -> tuple[float, SizeResult, SizeResult] | None:
    """How many times longer `slow` took, at the largest size that both measured."""
    others = {result.size_bytes: result for result in fast.sizes}
    common = [result for result in slow.sizes if result.size_bytes in others]
    if not (common and slow.passed and fast.passed):
        return None
    mine, theirs = common[-1], others[common[-1].size_bytes]
    return mine.time_us / max(theirs.time_us, 0.1), mine, theirs
