"""Sampling a rank's threads with whichever tool its node has."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from ringdoctor.collect.node import Asked, Node
from ringdoctor.collect.programs import payload, snapshot_argv
from ringdoctor.command_lines.listings import PY_SPY_THREADS
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.parse.stacks import parse_dumps
from ringdoctor.text import last_line

# Well inside the five seconds after which a Mac peer's GPU watchdog fires.
_PAUSE_LIMIT_S = 3.5
# A sampler looks its symbols up afterwards, while the rank runs.
_SAMPLE_TIMEOUT_S = 30.0
_REFUSED = re.compile(r"(?i)not permitted|permission|cannot examine|requires root|password")


def sample_ranks(node: Node, ranks: Sequence[Rank], *, may_pause: bool) -> None:
    ranks = [rank for rank in ranks if rank.alive]
    if not ranks:
        return
    beside = [re.sub(r"/lib/python[^/]*/.*", "/bin", rank.process.library) for rank in ranks]
    also = [*beside, os.path.dirname(sys.executable), "~/.local/bin", "/opt/homebrew/bin"]
    tools = node.which(["pystack", "gdb", "py-spy"], also)
    asked = {rank: _ask(node, rank, tools, may_pause) for rank in ranks}
    for rank, requests in asked.items():
        for capture in node.record(*requests):
            if capture.status != 0 or not parse_dumps(capture.text):
                why = last_line(capture.error or capture.text) or "it printed no stack"
                advice = _permission_advice(node) if _REFUSED.search(capture.error) else ""
                tool = os.path.basename(capture.command.removeprefix("sudo -n ").split()[0])
                node.evidence.skip(
                    "stacks", f"{tool} failed on {rank.label}: {why}{advice}", node.host
                )
    if node.is_mac and not ("py-spy" in tools and node.sudo):
        node.evidence.skip("python-lines", "Python lines need py-spy and --sudo", node.host)
    elif not node.is_mac and not {"pystack", "gdb"} & tools.keys():
        reason = "no sampler: run `pip install pystack py-spy` in the job's environment"
        node.evidence.skip("stacks", reason, node.host)


def _ask(node: Node, rank: Rank, tools: dict[str, str], may_pause: bool) -> list[Asked]:
    pid = str(rank.process.pid)
    asked = []
    if node.is_mac:
        # Without -file it leaves a report in /tmp.
        argv = ["sample", pid, "1", "10", "-mayDie", "-file", "/dev/stdout"]
        asked.append(node.run("stacks", node.as_root(argv), pid, _SAMPLE_TIMEOUT_S))
    elif may_pause and rank.activity is not Activity.STOPPED:
        samplers = [tools[name] for name in ("pystack", "gdb") if name in tools]
        asked += [_ask_snapshot(node, rank, sampler) for sampler in samplers[:1]]
    # Both read Python's frames from memory, and never attach.
    if "pystack" in tools and not node.is_mac:
        argv = [tools["pystack"], "remote", "--no-color", "--no-block", pid]
        asked.append(node.run("py-spy", node.as_root(argv), pid, _SAMPLE_TIMEOUT_S))
    elif "py-spy" in tools and (node.sudo or not node.is_mac):
        argv = [tools["py-spy"], "dump", "--nonblocking", "--full-filenames", "--pid", pid]
        asked.append(node.run("py-spy", node.as_root(argv), pid, keep=PY_SPY_THREADS.pattern))
    return asked


def _ask_snapshot(node: Node, rank: Rank, sampler: str) -> Asked:
    process = rank.process
    program = payload("snapshot", process.pid, process.identity, sampler, _PAUSE_LIMIT_S, node.sudo)
    argv = node.as_root(snapshot_argv(node.agent_python))
    asked = node.run("stacks", argv, str(process.pid), _SAMPLE_TIMEOUT_S, input=program)
    return replace(asked, command=f"{sampler} on a snapshot of {process.pid}")


def _permission_advice(node: Node) -> str:
    if node.sudo:
        return ". Allow it in sudoers without a password"
    if node.is_mac:
        return ". Pass --sudo, or run `sudo DevToolsSecurity -enable` there"
    return ". Pass --sudo, or run `sudo sysctl kernel.yama.ptrace_scope=0` there"
