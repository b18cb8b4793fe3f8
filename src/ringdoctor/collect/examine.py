"""Examining running ranks: read them until their state is clear, then sample the stuck ones."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence

import msgspec

from ringdoctor.collect import gpu, inventory, ranks
from ringdoctor.collect.fleet import Fleet
from ringdoctor.collect.interpreter import find_interpreter
from ringdoctor.collect.lookout import Lookout
from ringdoctor.collect.node import Node, clock_s
from ringdoctor.collect.stacks import sample_ranks
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.examination import Examination
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import STALL_PROOF_S, Job
from ringdoctor.facts.processes import may_be_rank
from ringdoctor.facts.ranks import Rank
from ringdoctor.parse.processes import Process
from ringdoctor.rules.hang import policy

_FIRST_INTERVAL_S = 0.15
_LONGEST_INTERVAL_S = 1.0
# With no rank to date it by, a crash report this recent may be of the job that is asked about.
_RECENT_CRASH_S = 3600.0
# ps rounds ages down, and on a Mac its answer is stamped only once lsof has run too.
_AGE_ERROR_S = 5.0

Say = Callable[[str], None]
_round_numbers = itertools.count()


class Observer:
    """Knows which processes each node has, and takes readings of all of them together."""

    def __init__(self, fleet: Fleet, say: Say, logs: Sequence[str] = ()) -> None:
        self.fleet = fleet
        self.say = say
        self.lookout = Lookout(fleet)
        self.listed: dict[str, list[Process]] = {}
        self.last_round = ""
        # How much the job has printed, other than to `logs`.
        self.other_output: Callable[[], int] = int
        self._logs = logs

    def look_around(self, node: Node, also: Sequence[int] = ()) -> None:
        """Its processes, and the addresses that tell whose peer it is."""
        if node.os:
            asked = inventory.ask_interfaces(node)
            self.discover(node, also)
            node.record(*asked, *ranks.ask_release(node, self.mlx_processes(node.host)))

    def discover(self, node: Node, also: Sequence[int] = ()) -> None:
        if node.os:
            self.listed[node.host] = ranks.list_processes(node, also)

    def mlx_processes(self, host: str) -> list[Process]:
        return [process for process in self.listed.get(host, ()) if may_be_rank(process)]

    def read(self, *, brief: bool = False) -> Facts:
        key = self.last_round = str(next(_round_numbers))

        def one(node: Node) -> None:
            if node.host in self.listed:
                found = self.mlx_processes(node.host)
                # Only a ring's progress shows in its sockets.
                unmetered = [p for p in found if "MLX_HOSTFILE" not in p.env]
                sizes = [a for p in unmetered for a in ranks.ask_stderr(node, p, size_only=True)]
                ranks.take_reading(node, [process.pid for process in found], key, brief=brief)
                node.record(*sizes)

        self.fleet.each(one)
        sizes = [self.other_output(), *map(os.path.getsize, filter(os.path.isfile, self._logs))]
        self.fleet.evidence.captures.append(
            Capture(NO_HOST, "log-size", files={"": str(sum(sizes))})
        )
        return self.facts()

    def facts(self) -> Facts:
        self.fleet.record_losses()
        return Facts(self.fleet.evidence)

    def read_until_clear(self, stall_seconds: float) -> Facts:
        """Two readings at least. With `stall_seconds` at 0, stop as soon as a stall is proven."""
        started = time.monotonic()
        facts = self.read()
        # Where sockets have long been idle, the second reading only has to confirm it.
        ages = [e.socket.since_received_s for job in facts.jobs for r in job.live for e in r.ends]
        long_idle = bool(ages) and all(age and age > 2 * STALL_PROOF_S for age in ages)
        interval_s = _FIRST_INTERVAL_S / (3 if long_idle else 1)
        while any(map(self.mlx_processes, self.listed)):
            time.sleep(interval_s)
            facts = self.read()
            watched_s = time.monotonic() - started
            unclear = [
                j for j in facts.jobs if not policy.is_clear(j, facts, watched_s, stall_seconds)
            ]
            if not unclear:
                break
            if not unclear[0].moved:
                self.say(f"Nothing has moved for {unclear[0].quiet_s or watched_s:.0f} s; watching")
            interval_s = min(interval_s * 2, _LONGEST_INTERVAL_S)
        return facts

    def state_terms(self, terms: Examination) -> None:
        text = msgspec.json.encode(terms).decode()
        self.fleet.evidence.captures.append(Capture(NO_HOST, "examination", text=text))

    def examine(self, terms: Examination) -> None:
        """The processes must have been discovered."""
        self.state_terms(terms)
        self.say("Reading threads and sockets")
        facts = self.read_until_clear(terms.stall_seconds)
        stuck = [job for job in facts.jobs if not job.moved]
        if stuck or not facts.jobs:
            self.say("Sampling stacks")
            self._look_closer(facts, stuck, terms)

    def _look_closer(self, facts: Facts, stuck: Sequence[Job], terms: Examination) -> None:
        pausing = {job: policy.may_pause(job, facts, terms.stall_seconds) for job in stuck}
        on_host: dict[str, list[tuple[Job, Rank]]] = defaultdict(list)
        for job in stuck:
            for rank in job.ranks:
                on_host[rank.host].append((job, rank))

        starts = [rank.started_s for job in stuck for rank in job.ranks]
        crashed_within_s = clock_s() - min(starts) + _AGE_ERROR_S if starts else _RECENT_CRASH_S

        def one(node: Node) -> None:
            here = on_host[node.host]
            asked = [a for _, rank in here for a in ranks.ask_stderr(node, rank.process)]
            asked += ranks.ask_exo_log(node, self.listed.get(node.host, ()))
            asked += [
                *ranks.ask_crash_reports(node, crashed_within_s),
                *inventory.ask_hardware(node),
            ]
            for may_pause in (True, False):
                chosen = [rank for job, rank in here if pausing[job] is may_pause]
                sample_ranks(node, chosen, may_pause=may_pause)
            node.record(*asked)
            # Our own probe's wedge is tested after it has been ended.
            if gpu.read_gauges(node) and not terms.known_stall_s:
                self._canary_if_harmless(node, facts, terms)

        self.fleet.each(lambda node: one(node) if node.os else None)
        # Sampling takes a while. A last reading shows whether the job went on meanwhile.
        if any(not policy.is_beyond_hope(job, facts) for job in stuck):
            self.read()

    def _canary_if_harmless(self, node: Node, facts: Facts, terms: Examination) -> None:
        jobs = [job for job in facts.all_jobs if any(r.host == node.host for r in job.live)]
        if not all(policy.has_failed(job, facts, terms.stall_seconds) for job in jobs):
            node.evidence.skip(
                "gpu", "no canary is run beside a job that may be working", node.host
            )
            return
        mlx = find_interpreter(node, self.fleet.access.python)
        if mlx and mlx.gpu:
            gpu.send_canary(node, [rank.process for job in jobs for rank in job.live])
