"""Probe runs, with what each rank printed."""

from dataclasses import dataclass
from statistics import mean

from ringdoctor.evidence import NO_HOST
from ringdoctor.facts.captures import Captures
from ringdoctor.parse.probes import ProbeRun, RankOutput, parse_probe_run, parse_rank_output
from ringdoctor.report.model import SizeResult

# Equal fabrics on a loaded machine have been measured up to about twice apart.
SLOW_RATIO = 3.0


@dataclass(frozen=True)
class Probe:
    run: ProbeRun
    outputs: tuple[RankOutput, ...]
    stderrs: tuple[str, ...]
    statuses: tuple[int | None, ...]

    @property
    def wrong(self) -> int:
        return sum(output.wrong for output in self.outputs)

    @property
    def passed(self) -> bool:
        return self.run.outcome == "done" and not self.wrong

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
    probes = []
    for plan in captures.all("probe-run"):
        run = captures.read(NO_HOST, "probe-run", parse_probe_run, plan.key)
        if run is None or not 2 <= len(run.hosts) == len(run.ranks):
            continue
        found = [captures.get(host, "probe", f"{plan.key}/{n}") for n, host in enumerate(run.hosts)]
        probes.append(
            Probe(
                run,
                outputs=tuple(parse_rank_output(c.text if c else "") for c in found),
                stderrs=tuple(c.error if c else "" for c in found),
                statuses=tuple(c.status if c else None for c in found),
            )
        )
    return probes


def slowdown(slow: Probe, fast: Probe) -> tuple[float, SizeResult, SizeResult] | None:
    """How many times longer `slow` took, at the largest size that both measured."""
    others = {result.size_bytes: result for result in fast.sizes}
    common = [result for result in slow.sizes if result.size_bytes in others]
    if not (common and slow.passed and fast.passed):
        return None
    mine, theirs = common[-1], others[common[-1].size_bytes]
    return mine.time_us / max(theirs.time_us, 0.1), mine, theirs
