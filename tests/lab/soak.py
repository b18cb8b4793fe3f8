"""Healthy jobs that stall, examined by doctors that are cut down at random moments."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.lab.cluster import Lab
from tests.lab.jobs import Job, start_job
from tests.lab.probes import own_process
from tests.lab.waiting import poll

PROGRAM = Path(__file__).with_name("stalling_workload.py")
STALLS = ("pausing", "in state D", "starved")
SAMPLERS = ("pystack", "gdb")
ACCIDENTS = ("none", "controller killed", "agent killed", "sampler killed", "sampler frozen")
_SIGSTOP_BIT = 1 << (signal.SIGSTOP - 1)


@dataclass
class Outcome:
    runs: int = 0
    # Runs in which the accident came while a rank was traced.
    in_mid_attach: int = 0
    with_stacks: int = 0
    harm: list[str] = field(default_factory=list)
    finished_rightly: bool = False


def stalled_job(lab: Lab, stall: str, culprit: int = 1, **plan) -> Job:
    nodes = [0, 0, 0, 1, 1, 1, 2, 2, 2] if stall == "starved" else [0, 1, 2]
    job = start_job(lab, nodes=nodes, program=PROGRAM, **plan)
    os.mkfifo(job.file("fifo", culprit), 0o666)
    job.order(culprit, {"in state D": "block", "copying": "copy"}.get(stall, "straggle"))
    return job


def finishes_rightly(job: Job, culprit: int = 1) -> bool:
    """Ends the stall without a SIGCONT, which would hide a stop."""
    job.file("order", culprit).unlink()
    (job.dir / "finish").touch()
    results = [job.file("wrong", rank) for rank in job.ranks]
    with open(job.file("fifo", culprit), "r+b", 0):
        return poll(lambda: all(r.exists() and r.read_text() == "0" for r in results), 60)


def _statuses(job: Job, rank: int) -> list[str]:
    tasks = job.lab.machines[job.nodes[rank]].path(job.lab.image.proc / f"{job.pid(rank)}/task")
    found = []
    for path in tasks.glob("*/status"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found.append(path.read_text())
    return found


def harm(job: Job) -> list[str]:
    """Ranks that are stopped or traced, or that will stop as soon as they can."""
    signs = {
        "stopped": lambda status: re.search(r"State:\t[Tt]", status),
        "traced": lambda status: "TracerPid:\t0\n" not in status,
        "about to stop": lambda status: any(
            int(mask, 16) & _SIGSTOP_BIT for mask in re.findall(r"S..Pnd:\t(\w+)", status)
        ),
        "gone": lambda status: not status,
    }
    return [
        f"rank {rank} is {sign}"
        for rank in job.ranks
        for sign, shows in signs.items()
        if any(map(shows, _statuses(job, rank) or [""]))
    ]


def await_tracer(job: Job, rank: int, doctor: subprocess.Popen) -> int | None:
    """Without a pause between looks, since a rank is traced for a millisecond or so."""
    status = job.lab.machines[job.nodes[rank]].path(job.lab.image.proc / f"{job.pid(rank)}/task")
    paths = sorted(status.glob("*/status"))
    deadline = time.monotonic() + 30
    while doctor.poll() is None and time.monotonic() < deadline:
        if tracer := int(re.search(r"TracerPid:\t(\d+)", paths[-1].read_text())[1]):
            return tracer
    return None


def _strike(job: Job, doctor: subprocess.Popen, accident: str, dice: random.Random) -> bool:
    """Whether it came while a rank was traced."""
    rank = dice.choice(job.ranks)
    machine = job.lab.machines[job.nodes[rank]]
    aimed = accident.startswith("sampler") or dice.random() < 0.5
    tracer = await_tracer(job, rank, doctor) if aimed else None
    delay_s = dice.choice((0, 0, dice.uniform(0, 0.5))) if aimed else dice.uniform(0, 4)
    time.sleep(delay_s)
    if accident == "controller killed":
        doctor.kill()
    elif accident == "agent killed":
        if agent := own_process(job.lab, job.nodes[rank], "ringdoctor-agent"):
            machine.signal(agent, signal.SIGKILL)
    elif tracer:
        machine.signal(tracer, signal.SIGKILL if accident == "sampler killed" else signal.SIGSTOP)
    return bool(tracer) and not delay_s


def soak(lab: Lab, stall: str, seed: int, runs: int, *flags: object) -> Outcome:
    """One job, examined `runs` times during one stall."""
    dice, outcome = random.Random(seed), Outcome()
    job = stalled_job(lab, stall, port=dice.randrange(20000, 30000))
    # Shorter stalls are never sampled.
    time.sleep(5)
    while outcome.runs < runs and not outcome.harm:
        command, accident = dice.choice(("diagnose", "watch")), dice.choice(ACCIDENTS)
        arguments = ("--hostfile", job.hostfile, "--stall-seconds", 0.5, "--timeout", 5, *flags)
        doctor = lab.start_doctor(command, *arguments)
        outcome.in_mid_attach += accident != "none" and _strike(job, doctor, accident, dice)
        try:
            printed = doctor.communicate(timeout=45)[0]
        except subprocess.TimeoutExpired:
            # watch goes on waiting for a node that it has lost.
            doctor.kill()
            printed = doctor.communicate()[0]
        outcome.runs += 1
        outcome.with_stacks += "socket worker polling" in printed
        # A tracer that was frozen is ended by its own timer.
        poll(lambda: not harm(job), 8)
        outcome.harm = harm(job) + ["a report blames a stop"] * ('"rank-stopped"' in printed)
    outcome.finished_rightly = not outcome.harm and finishes_rightly(job)
    return outcome
