"""A job as exo would run it on the lab's Macs."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

from tests.lab.cluster import Lab
from tests.lab.jobs import WORKLOAD, Job, Plan

APP = "/Applications/EXO.app/Contents/Resources/exo/exo"
PORT = 51000
# What exo lists for a rank that is no neighbour. Nothing dials it.
_PLACEHOLDER = "198.51.100.1:0"


class ExoJob(Job):
    def ring_seen_by(self, rank: int) -> list[str]:
        size = len(self.nodes)
        ring = [_PLACEHOLDER] * size
        for neighbour in ((rank - 1) % size, (rank + 1) % size):
            ring[neighbour] = f"{self.addresses[neighbour]}:{PORT}"
        ring[rank] = f"0.0.0.0:{PORT}"
        return self.plan.hostfiles.get(rank, ring)

    def start_rank(self, rank: int) -> None:
        self.file("ring", rank).write_text(json.dumps(self.ring_seen_by(rank)))
        self.file("stderr", rank).touch()
        env = {"LAB_WORKLOAD": str(WORKLOAD), **self.plan.env}
        self.lab.spawn(self.nodes[rank], [APP, self.dir, rank], env=env)


def start_exo(lab: Lab, workload: str = "pipeline", *, wait: bool = True, **plan) -> Job:
    job = ExoJob(lab, Plan(workload, **plan))
    for node in job.nodes:
        _install(lab, node)
    job.start()
    if wait:
        job.wait_for_steps()
    return job


def leave_only_exo(lab: Lab, node: int) -> None:
    """No developer tools, and no Python on a login shell's PATH."""
    lab.change(node, developer_tools=False)
    profile = lab.machines[node].path("/etc/profile")
    original = profile.read_text()
    profile.write_text("")
    lab.on_reset(lambda: profile.write_text(original))


def _install(lab: Lab, node: int) -> None:
    path = lab.machines[node].path
    if path(APP).exists():
        return
    path(APP).parent.mkdir(parents=True)
    path(APP).write_text(f"#!{lab.python}\n{Path(__file__).with_name('exo_app.py').read_text()}")
    path(APP).chmod(0o755)
    lab.on_reset(lambda: shutil.rmtree(path("/Applications/EXO.app")))
