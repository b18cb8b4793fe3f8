"""Examining running ranks: read them until their state is clear, then sample the stuck ones."""

import itertools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import msgspec

from ringdoctor.analysis.runner import wanted_sources
from ringdoctor.backends import backend_of_rank
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.examination import SETTINGS, DiagnoseSettings
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.jobs import STALL_PROOF_S, Job
from ringdoctor.facts.ranks import Activity, Rank
from ringdoctor.hang import policy
from ringdoctor.parse.processes import Process
from ringdoctor.recognition import may_be_rank
from ringdoctor.remote import ranks
from ringdoctor.remote.exo import ask_exo_state
from ringdoctor.remote.fleet import Fleet, in_parallel
from ringdoctor.remote.gpu import run_gpu_test
from ringdoctor.remote.interpreter import find_interpreter
from ringdoctor.remote.launchers import find_abandoned
from ringdoctor.remote.lookout import Lookout
from ringdoctor.remote.nccl import ask_nccl_status
from ringdoctor.remote.node import Asked, Node, SampledRank, clock_s
from ringdoctor.remote.stacks import sample_ranks
from ringdoctor.sources.logs import LOG_SIZE
from ringdoctor.sources.network import INTERFACES
from ringdoctor.sources.rdma import RDMA_PORTS
from ringdoctor.sources.source import When
from ringdoctor.sources.threads import PAUSES, SOCKET_WINDOWS, WAKE_UPS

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

    def __init__(
        self,
        fleet: Fleet,
        say: Say,
        logs: Sequence[str] = (),
        *,
        finds_late_ranks: bool = False,
        spares_victims: bool = False,
    ) -> None:
        """With `finds_late_ranks`, processes are listed again while a rank has never been seen.

        With `spares_victims`, a rank is not paused for a stack that could not change the verdict.
        """
        self.fleet = fleet
        self.say = say
        self.lookout = Lookout(fleet)
        self.listed: dict[str, list[Process]] = {}
        self.last_round = ""
        # How much the job has printed, other than to `logs`.
        self.other_output: Callable[[], int] = int
        self._logs = logs
        self._spares_victims = spares_victims
        # Once each, since a node whose processes keep changing would never be read for long.
        self._may_relist = set(fleet.hosts) if finds_late_ranks else set()
        self._pauses: dict[str, Counter[int]] = defaultdict(Counter)
        self._newest = [*fleet.evidence.captures], Facts.of(fleet.evidence)
        # What the chosen checks ask for.
        self.wanted = list(wanted_sources(self._newest[1]))

    def ask_wanted(self, node: Node, *moments: When) -> list[Asked]:
        """Two sources that share a command share its capture."""
        due = {
            query.name: source
            for source in self.wanted
            if source.when in moments and (query := source.query(node.os))
            if query.argv or query.files
        }
        return [asked for source in due.values() for asked in node.ask(source)]

    def look_around(self, node: Node, also: Sequence[int] = ()) -> None:
        """Its processes, and the addresses that tell whose peer it is."""
        if node.os:
            asked = self.ask_wanted(node, When.ON_LOGIN, When.EACH_LOOK)
            self.discover(node, also)
            node.record(*asked)

    def discover(self, node: Node, also: Sequence[int] = ()) -> None:
        if node.os:
            self.listed[node.host] = ranks.list_processes(node, also)
            node.record(*ranks.ask_release(node, self.mlx_processes(node.host)))

    def find_new_ranks(self, hosts: set[str]) -> set[str]:
        """Those that have any. The rest keep their listing, which remembers ranks that died."""
        captures = self.fleet.evidence.captures
        mark, unchanged = len(captures), set()

        def one(node: Node) -> None:
            known = self.listed.get(node.host, [])
            before = {(p.pid, p.library) for p in known}
            self.discover(node)
            if {(p.pid, p.library) for p in self.mlx_processes(node.host)} <= before:
                self.listed[node.host] = known
                unchanged.add(node.host)

        nodes = [node for node in self.fleet.nodes if node.host in hosts]
        in_parallel(one, nodes)
        added = captures[mark:]
        captures[mark : mark + len(added)] = [c for c in added if c.host not in unchanged]
        return {node.host for node in nodes} - unchanged

    def mlx_processes(self, host: str) -> list[Process]:
        return [process for process in self.listed.get(host, ()) if may_be_rank(process)]

    def read(self, *, brief: bool = False) -> Facts:
        key = self.last_round = str(next(_round_numbers))

        def one(node: Node) -> None:
            if node.host in self.listed:
                found = self.mlx_processes(node.host)
                # Only a ring's progress shows in its sockets.
                unmetered = [p for p in found if not backend_of_rank(p.env).has_socket_ring]
                asked = [a for p in unmetered for a in ranks.ask_stderr(node, p, size_only=True)]
                asked += ask_exo_state(node, self.listed[node.host])
                if unmetered:
                    asked += node.ask(WAKE_UPS, key, pids=[process.pid for process in unmetered])
                    if pauses := self._pauses[node.host]:
                        node.keep(PAUSES, key, msgspec.json.encode(pauses).decode())
                node.take_reading([process.pid for process in found], key, brief=brief)
                node.record(*asked)

        self.fleet.each(one)
        sizes = [self.other_output(), *map(os.path.getsize, filter(os.path.isfile, self._logs))]
        self.fleet.evidence.captures.append(
            Capture(NO_HOST, LOG_SIZE.name(), files={"": str(sum(sizes))})
        )
        return self.facts()

    def facts(self) -> Facts:
        """The same as last time if no capture has changed, so that none is parsed again."""
        self.fleet.record_losses()
        captures = [*self.fleet.evidence.captures]
        if captures != self._newest[0]:
            self._newest = captures, Facts.of(self.fleet.evidence)
        return self._newest[1]

    def read_until_clear(
        self, stall_seconds: float, since: float | None = None, *, stacks_follow: bool = False
    ) -> Facts:
        """Two readings at least. With `stall_seconds` at 0, stop as soon as a stall is proven."""
        started = since or time.monotonic()
        facts = self.read()
        # Where sockets have long been idle, the second reading only has to confirm it.
        ages = [e.socket.since_received_s for job in facts.jobs for r in job.live for e in r.ends]
        long_idle = bool(ages) and all(age and age > 2 * STALL_PROOF_S for age in ages)
        interval_s = _FIRST_INTERVAL_S / (3 if long_idle else 1)
        while any(map(self.mlx_processes, self.listed)):
            time.sleep(interval_s)
            facts = self.read()
            if self._has_found_a_late_rank(facts):
                # Its node's readings begin anew.
                self.read()
                continue
            watched_s = time.monotonic() - started
            unclear = [
                j for j in facts.jobs if not policy.is_clear(j, facts, watched_s, stall_seconds)
            ]
            if all(stacks_follow and policy.stacks_would_settle(j, facts) for j in unclear):
                break
            if not unclear[0].moved:
                self.say(f"Nothing has moved for {unclear[0].quiet_s or watched_s:.0f} s; watching")
            interval_s = min(interval_s * 2, _LONGEST_INTERVAL_S)
        return facts

    def _has_found_a_late_rank(self, facts: Facts) -> bool:
        hosts = {absent.host for job in facts.jobs if job.live for absent in job.never_seen}
        found = self.find_new_ranks(hosts & self._may_relist)
        self._may_relist -= found
        return bool(found)

    def record_settings(self, settings: DiagnoseSettings) -> None:
        text = msgspec.json.encode(settings).decode()
        self.fleet.evidence.captures.append(Capture(NO_HOST, SETTINGS.name(), text=text))

    def examine(self, settings: DiagnoseSettings, since: float | None = None) -> None:
        """The processes must have been discovered. `since` is when readings began, if they have."""
        self.record_settings(settings)
        started, stall_seconds = since or time.monotonic(), settings.stall_seconds
        self.say("Reading threads and sockets")
        find_abandoned(self.fleet, self.listed)
        facts = self.read_until_clear(stall_seconds, since, stacks_follow=True)
        if self._look_at_the_unsettled(facts, settings):
            # Stacks can show ranks to wait that looked idle, or which thread to watch.
            facts, watched_s = self.facts(), time.monotonic() - started
            if not all(policy.is_clear(j, facts, watched_s, stall_seconds) for j in facts.jobs):
                facts = self.read_until_clear(stall_seconds, started)
                self._look_at_the_unsettled(facts, settings)
        unmetered = [j for j in facts.jobs if j.is_running and not j.backend.has_socket_ring]
        live = [rank for job in unmetered for rank in job.live]

        def read_logs(node: Node) -> None:
            here = (rank.process for rank in live if rank.host == node.host)
            node.record(*(asked for process in here for asked in ranks.ask_stderr(node, process)))

        self.fleet.each(read_logs)

    def _look_at_the_unsettled(self, facts: Facts, settings: DiagnoseSettings) -> bool:
        """Whether there were any."""
        jobs = [j for j in facts.jobs if not j.is_running or policy.wants_stacks(j, facts)]
        if jobs or not facts.jobs:
            self.say("Sampling stacks")
            self._look_closer(facts, jobs, settings)
        return bool(jobs)

    def _look_closer(self, facts: Facts, stuck: Sequence[Job], settings: DiagnoseSettings) -> None:
        pausing = {job: policy.may_pause(job, facts, settings.stall_seconds) for job in stuck}
        on_host: dict[str, list[tuple[Job, Rank]]] = defaultdict(list)
        spared: set[Rank] = set()
        for job in stuck:
            if self._spares_victims:
                spared.update(policy.plain_victims(job, facts, settings.stall_seconds))
            for rank in job.ranks:
                on_host[rank.host].append((job, rank))

        starts = [rank.started_s for job in stuck for rank in job.ranks]
        crashed_within_s = clock_s() - min(starts) + _AGE_ERROR_S if starts else _RECENT_CRASH_S

        def one(node: Node) -> None:
            here = on_host[node.host]
            asked = [a for _, rank in here for a in ranks.ask_stderr(node, rank.process)]
            asked += ranks.ask_exo_log(node, self.listed.get(node.host, ()))
            if not here or any(rank not in spared for _, rank in here):
                asked += [*ranks.ask_crash_reports(node, crashed_within_s), *node.ask(INTERFACES)]
            asked += self.ask_wanted(node, When.EACH_LOOK)
            asked += [ask_nccl_status(node, own) for job in stuck if (own := _answering(job, node))]
            if any(job.backend.uses_rdma for job, _ in here):
                asked += node.ask(RDMA_PORTS)
            if any(end.socket.send_queue for _, rank in here for end in rank.ends):
                asked += node.ask(SOCKET_WINDOWS)
            sampled = [
                _sampled(job, rank, pausing[job] and rank not in spared)
                for job, rank in here
                if rank.alive
            ]
            sample_ranks(node, sampled)
            paused = (rank for rank in sampled if rank.may_pause or node.always_samples)
            self._pauses[node.host].update(rank.process.pid for rank in paused)
            node.record(*asked)
            # Our own probe's hang is tested after it has been ended.
            if node.read_gauges() and not settings.known_stall_s:
                self._test_gpu_if_harmless(node, facts, settings)

        self.fleet.each(lambda node: one(node) if node.os else None)
        # Sampling takes a while. A last reading shows whether the job went on meanwhile.
        if any(not policy.is_beyond_hope(job, facts) for job in stuck):
            self.read()

    def _test_gpu_if_harmless(self, node: Node, facts: Facts, settings: DiagnoseSettings) -> None:
        jobs = [job for job in facts.all_jobs if any(r.host == node.host for r in job.live)]
        if not all(policy.has_failed(job, facts, settings.stall_seconds) for job in jobs):
            node.evidence.skip(
                "gpu", "the GPU is not tested beside a job that may be working", node.host
            )
            return
        mlx = find_interpreter(node, self.fleet.access.python)
        if mlx and mlx.gpu:
            run_gpu_test(node, [rank.process for job in jobs for rank in job.live])


def _answering(job: Job, node: Node) -> list[Process]:
    """The job's ranks on the first node where none is stopped, since any of them may be asked."""
    if not (job.backend.has_status_service and job.is_stalled and not job.is_joining):
        return []
    stopped = {rank.host for rank in job.doing(Activity.STOPPED)}
    host = next((rank.host for rank in job.live if rank.host not in stopped), None)
    return [rank.process for rank in job.live if rank.host == host == node.host]


def _sampled(job: Job, rank: Rank, may_pause: bool) -> SampledRank:
    """A rank that someone has stopped is never attached to."""
    may_pause = may_pause and rank.activity is not Activity.STOPPED
    closely = job.is_coarse and rank.activity is Activity.IDLE and bool(job.doing(Activity.WAITING))
    return SampledRank(rank.process, rank.label, may_pause, closely)
