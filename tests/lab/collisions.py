"""Starting a real job at a chosen moment of a `check`, and seeing what became of both."""

import random
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.lab import faults
from tests.lab.cluster import Lab
from tests.lab.doctor import Result, finish
from tests.lab.installed import CONTROLLER_BIN
from tests.lab.jobs import Job, Plan
from tests.lab.waiting import poll

# Ranks that start together back off for up to 31 s in all.
_FORMING_S = 45


@dataclass(frozen=True)
class Trial:
    seed: int
    # When the job starts, as a share of the time that an undisturbed check takes.
    moment: float
    launcher: bool
    spare_firewalled: bool


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    result: Result
    job_ran: bool

    @property
    def reported(self) -> bool:
        """The job was seen, at the first look or later."""
        at_first = any("job is running" in skip["reason"] for skip in self.result.skips("ports"))
        return at_first or bool(self.result.skips("job-started"))

    @property
    def blamed_the_cluster(self) -> bool:
        return bool(self.result.errors)

    @property
    def tick_beside_a_broken_job(self) -> bool:
        return not self.job_ran and self.result.status == 0


def draw(seed: int) -> Trial:
    chance = random.Random(seed)
    return Trial(seed, chance.random(), chance.random() < 0.5, chance.random() < 0.4)


def firewall_spare(lab: Lab) -> None:
    faults.drop_link(lab, 1, 2, fabric=1)


def start_at_once(lab: Lab, **plan) -> Job:
    """Unlike `start_job`, it waits for no port, which might be the doctor's."""
    # At a low priority a rank would be slow to reach its port, which would flatter the doctor.
    job = Job(lab, Plan("server", env={"LAB_NICENESS": "0"}, **plan))
    if job.launcher:
        job.start()
    else:
        for rank in job.ranks:
            job.start_rank(rank)
    return job


def runs(job: Job) -> bool:
    def has_died(rank: int) -> bool:
        return bool(job.pids_on(job.nodes[rank])[0]) and not job.is_alive(rank)

    poll(lambda: all(map(job.steps, job.ranks)) or any(map(has_died, job.ranks)), _FORMING_S)
    return not any(map(has_died, job.ranks)) and job.is_advancing(30)


class Collider:
    """`program` may be another release's ringdoctor."""

    def __init__(self, lab: Lab, program: Path = CONTROLLER_BIN / "ringdoctor") -> None:
        self._lab = lab
        self._program = program
        self._lengths_s: dict[bool, float] = {}

    def run(self, trial: Trial) -> Outcome:
        lab = self._lab
        try:
            if trial.spare_firewalled:
                firewall_spare(lab)
            doctor = self._check_under_way(trial)
            job = start_at_once(lab, launcher=trial.launcher)
            result = finish(doctor)
            return Outcome(trial, result, runs(job))
        finally:
            lab.reset()

    def _check_under_way(self, trial: Trial) -> subprocess.Popen:
        """A check that ends before the moment comes gives the length for the next try."""
        while True:
            length_s = self._lengths_s.get(trial.spare_firewalled)
            doctor, started = self._start_check(), time.monotonic()
            try:
                doctor.communicate(timeout=length_s and trial.moment * length_s)
            except subprocess.TimeoutExpired:
                return doctor
            self._lengths_s[trial.spare_firewalled] = time.monotonic() - started

    def _start_check(self) -> subprocess.Popen:
        lab = self._lab
        argv = [self._program, "check", "--json", "-F", lab.ssh_config, lab.hostfile()]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return lab.hub_machine.spawn(argv, text=True, stdin=subprocess.DEVNULL, **pipes)
