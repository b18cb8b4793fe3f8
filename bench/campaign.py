"""Seeded faults, caused for real and put to `diagnose`, and the table of what it said."""

import contextlib
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.lab import faults, trials
from tests.lab.cluster import Lab
from tests.lab.doctor import Result
from tests.lab.jobs import start_job
from tests.lab.trials import Trial

_SHARDED_LLAMA = Path(__file__).with_name("sharded_llama.py")
_RIGHT = "right"


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    # With nothing but the hostfile, and then with the logs if the report asked for them.
    blind: Result
    final: Result
    harmed: bool = False

    @property
    def said(self) -> str:
        if trials.is_right(self.trial, self.final):
            return _RIGHT
        lead = self.final.lead
        if lead is None:
            return self.final.report["status"]
        if lead["id"] != self.trial.fault:
            return lead["id"]
        named = set(lead["ranks"])
        return (
            "no culprit"
            if not named
            else "too many culprits"
            if named > self.trial.culprits
            else "wrong culprit"
        )

    @property
    def confirmed_wrongly(self) -> bool:
        """A confirmed lead of the wrong class, or any confirmed finding that blames a bystander."""
        return any(
            found["confidence"] == "confirmed"
            and found["severity"] != "info"
            and (
                set(found["ranks"]) - self.trial.culprits
                or (found is result.lead and not trials.is_right(self.trial, result))
            )
            for result in (self.blind, self.final)
            for found in result.report["findings"]
        )


def _outcome(lab: Lab, job, trial: Trial) -> Outcome:
    final = blind = trials.diagnose(lab, job, trial)
    if trials.asks_for_logs(blind):
        final = trials.diagnose(lab, job, trial, logs=True)
    harmed = False
    if trial.fault in trials.HEALTHY:
        faults.resume(job, trial.culprit)
        harmed = not job.is_advancing(60)
    outcome = Outcome(trial, blind, final, harmed)
    print(outcome.said, trial, file=sys.stderr, flush=True)
    lab.reset()
    return outcome


def drawn(seeds: range, kinds: tuple[str, ...]) -> Iterator[Outcome]:
    with contextlib.ExitStack() as resources:
        labs: dict[tuple[str, bool], Lab] = {}
        for trial in (trials.draw(seed, kinds) for seed in seeds):
            key = trial.release, trial.samplers
            if key not in labs:
                lab = Lab(trials.MAX_RANKS, mlx=trial.release, samplers=trial.samplers)
                labs[key] = resources.enter_context(lab)
            yield _outcome(labs[key], trials.cause(labs[key], trial), trial)


def with_mlx_lm() -> Iterator[Outcome]:
    causes = {
        "working": lambda lab, job: None,
        "rank-stopped": lambda lab, job: faults.stop(job, 2),
        "rank-died": lambda lab, job: faults.kill(job, 2),
        "ring-peer-unreachable": lambda lab, job: faults.drop_link(lab, 2, 3),
    }
    with Lab(mlx="lm") as lab:
        for number, (fault, cause) in enumerate(causes.items()):
            trial = Trial(fault, "lm", workload="mlx-lm", port=24000 + 10 * number)
            job = start_job(lab, program=_SHARDED_LLAMA, port=trial.port)
            cause(lab, job)
            yield _outcome(lab, job, trial)


def confusion_table(outcomes: list[Outcome]) -> str:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for outcome in outcomes:
        counts[outcome.trial.fault][outcome.said] += 1
    wrong = sorted({outcome.said for outcome in outcomes} - {_RIGHT})
    lines = [["Caused", "Runs", "Right", "Right without `--log`", *(f"Said: {w}" for w in wrong)]]
    lines.append(["---"] * len(lines[0]))
    for fault, said in sorted(counts.items()):
        blind = sum(trials.is_right(o.trial, o.blind) for o in outcomes if o.trial.fault == fault)
        lines.append([fault, said.total(), said[_RIGHT], blind, *(said[w] or "" for w in wrong)])
    right = sum(said[_RIGHT] for said in counts.values())
    summary = (
        f"Right: {right} of {len(outcomes)} ({right / len(outcomes):.1%}). "
        f"Confirmed and wrong: {sum(o.confirmed_wrongly for o in outcomes)}. "
        f"Healthy jobs harmed: {sum(o.harmed for o in outcomes)}."
    )
    return "\n".join([*(f"| {' | '.join(map(str, line))} |" for line in lines), "", summary, ""])
