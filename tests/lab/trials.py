"""One fault, or none, caused in a real job and put to `diagnose`."""

import random
import time
from dataclasses import dataclass
from itertools import count

from tests.lab import faults
from tests.lab.cluster import Lab, Result
from tests.lab.jobs import Job, start_job

RELEASES = ("0.31.2", "0.32.0", "newest")
WORKLOADS = ("all_sum", "pipeline", "all_gather")
MAX_RANKS = 6
STALL_SECONDS = 3

_OF_A_RANK = {
    "straggler": faults.straggle,
    "rank-stopped": faults.stop,
    "rank-died": faults.kill,
    "ring-efault": faults.efault,
    "collective-mismatch": faults.mismatch,
    "swallowed-exception": faults.swallow,
}
_OF_A_LINK = {"ring-peer-unreachable": faults.drop_link, "ring-connection-reset": faults.reset_link}
_OF_THE_START = ("ring-init-stuck", "hostfile-disagreement")
FAULTS = (*_OF_A_RANK, *_OF_A_LINK, *_OF_THE_START)
HEALTHY = ("working", "slow", "uneven", "idle", "server")


@dataclass(frozen=True)
class Trial:
    # The id that should lead the report, or one of HEALTHY.
    fault: str
    release: str = "newest"
    size: int = 4
    culprit: int = 2
    workload: str = "all_sum"
    elements: int = 4096
    connections: int = 1
    moment_s: float = 0.0
    samplers: bool = True
    launcher: bool = False
    port: int = 32323

    @property
    def culprits(self) -> set[int]:
        """Both ends for a link."""
        if self.fault in _OF_A_LINK:
            return {self.culprit, (self.culprit + 1) % self.size}
        if self.fault == "hostfile-disagreement":
            return {self.culprit, (self.culprit - 1) % self.size}
        return {self.culprit}


def draw(seed: int, kinds: tuple[str, ...]) -> Trial:
    dice = random.Random(seed)
    size = dice.randint(2, MAX_RANKS)
    return Trial(
        fault=dice.choice(kinds),
        release=dice.choice(RELEASES),
        size=size,
        culprit=dice.randrange(size),
        workload=dice.choice(WORKLOADS),
        elements=dice.choice((16, 4096, 1 << 19)),
        connections=dice.choice((1, 1, 2)),
        moment_s=round(dice.uniform(0, 0.5), 2),
        samplers=dice.random() < 0.5,
        port=dice.randrange(20000, 30000),
    )


def cause(lab: Lab, trial: Trial) -> Job:
    plan = {
        "nodes": range(trial.size),
        "elements": trial.elements,
        "connections": trial.connections,
        "launcher": trial.launcher,
        "port": trial.port,
    }
    if trial.fault in _OF_THE_START:
        return start_job(lab, trial.workload, wait=False, **plan, **_bad_start(lab, trial))
    workload = trial.fault if trial.fault in ("idle", "server") else trial.workload
    job = start_job(lab, workload, pause_s=1.5 if trial.fault == "slow" else 0, **plan)
    time.sleep(trial.moment_s)
    if trial.fault in _OF_A_RANK:
        _OF_A_RANK[trial.fault](job, trial.culprit)
    elif trial.fault in _OF_A_LINK:
        _OF_A_LINK[trial.fault](lab, trial.culprit, (trial.culprit + 1) % trial.size)
    elif trial.fault == "uneven":
        faults.compute(job, trial.culprit)
    return job


def _bad_start(lab: Lab, trial: Trial) -> dict:
    if trial.fault == "ring-init-stuck":
        return {"only": [rank for rank in range(trial.size) if rank != trial.culprit]}
    # The culprit believes that it is on the other fabric.
    addresses = [lab.address(rank, int(rank == trial.culprit)) for rank in range(trial.size)]
    ports = count(trial.port)
    ring = [[f"{address}:{next(ports)}" for _ in range(trial.connections)] for address in addresses]
    return {"hostfiles": {trial.culprit: ring}}


def diagnose(lab: Lab, job: Job, trial: Trial, *more: object, logs: bool = False) -> Result:
    arguments = ["--hostfile", job.hostfile, "--stall-seconds", STALL_SECONDS, *more]
    arguments += ["--starting-port", trial.port, "--connections-per-ip", trial.connections]
    for path in log_files(job) if logs else ():
        arguments += ["--log", path]
    return lab.doctor("diagnose", *arguments)


def log_files(job: Job) -> list:
    if job.launcher:
        return [job.log]
    for rank in job.ranks:
        (job.dir / f"rank{rank}.log").write_text(job.stderr(rank))
    return [job.dir / f"rank{rank}.log" for rank in job.ranks]


def asks_for_logs(result: Result) -> bool:
    return "--log" in (result.lead["fix"] if result.errors else result.report["verdict"])


def is_right(trial: Trial, result: Result) -> bool:
    if trial.fault in HEALTHY:
        return result.status == 0 and not result.errors
    lead = result.lead
    return bool(lead) and lead["id"] == trial.fault and set(lead["ranks"]) == trial.culprits
