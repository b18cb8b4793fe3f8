"""Everything that the evidence says, worked out on demand."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ringdoctor.backends import backend_named
from ringdoctor.backends.backend import Backend
from ringdoctor.backends.fabric import Fabric
from ringdoctor.cluster.model import Cluster, Ring
from ringdoctor.evidence import Evidence
from ringdoctor.facts.cables import Cable, find_cables
from ringdoctor.facts.context import ClusterContext
from ringdoctor.facts.examination import SETTINGS, DiagnoseSettings
from ringdoctor.facts.fabrics import find_fabrics
from ringdoctor.facts.gpu import GpuState, find_gpu_state
from ringdoctor.facts.grouping import group_into_jobs
from ringdoctor.facts.identity import find_ranks
from ringdoctor.facts.jobs import Job
from ringdoctor.facts.links import OK, Link, find_link
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.ownership import find_own, with_peers
from ringdoctor.facts.probes import Probe, find_probes
from ringdoctor.facts.ranks import AGE_ROUNDING_S, Rank
from ringdoctor.facts.sides import socket_key
from ringdoctor.facts.texts import Text, cluster_of_ring_file, file_text
from ringdoctor.facts.traces import RecordedJob, find_recorded_jobs
from ringdoctor.parse.exo import since_last_placement
from ringdoctor.parse.interfaces import KINDS
from ringdoctor.parse.processes import Process
from ringdoctor.platforms.platform import Platform
from ringdoctor.report.model import Skip
from ringdoctor.sources.captures import Captures
from ringdoctor.sources.logs import CRASH_REPORTS, EXO_LOG, LOG_SIZE, PANIC_REPORTS, STDERR
from ringdoctor.sources.network import PATHS_SOUGHT
from ringdoctor.sources.run import SKIPS, USER_FILE, USER_HOSTFILE, USER_RING_FILE, VITAL_SKIPS
from ringdoctor.sources.source import Source

# Where a rank that is gone may have said why.
LAST_WORDS = (EXO_LOG, CRASH_REPORTS, PANIC_REPORTS)


@dataclass(frozen=True, eq=False)
class Facts:
    """Made by `of`. Captures that are added to the evidence afterwards change nothing here."""

    command: str
    cluster: Cluster | None
    captures: Captures
    only: tuple[str, ...] = ()
    cluster_arguments: tuple[str, ...] = ()
    known_sources: tuple[str, ...] = ()

    @classmethod
    def of(cls, evidence: Evidence) -> "Facts":
        return cls(
            evidence.command,
            evidence.cluster,
            Captures(evidence.captures),
            evidence.only,
            evidence.cluster_arguments,
            evidence.known_sources,
        )

    @cached_property
    def nodes(self) -> Mapping[str, NodeFacts]:
        if self.cluster is None:
            return {}
        return {h: NodeFacts(self.captures.on(h), self.cluster.envs) for h in self.cluster.hosts}

    @property
    def backend(self) -> Backend:
        """The one that the user's hostfile or flags name."""
        return backend_named(self.cluster.backend if self.cluster else "")

    def ranks_on(self, hosts: Iterable[str]) -> list[int]:
        """By the user's hostfile."""
        wanted = set(hosts)
        members = self.cluster.members if self.cluster else ()
        return [rank for rank, member in enumerate(members) if member.host in wanted]

    @cached_property
    def recorded_skips(self) -> Sequence[Skip]:
        """What the run itself says that it left undone."""
        return [
            Skip(capture.key, capture.host, capture.text, vital=source is VITAL_SKIPS)
            for source in (VITAL_SKIPS, SKIPS)
            for capture in self.captures.all(source)
        ]

    @cached_property
    def reached(self) -> list[NodeFacts]:
        return [node for node in self.nodes.values() if node.reached and node.os]

    @cached_property
    def cables(self) -> list[Cable]:
        return find_cables(self.reached)

    @property
    def sought_fabrics(self) -> bool:
        return self.captures.run.get(PATHS_SOUGHT) is not None

    @cached_property
    def fabrics(self) -> list[Fabric]:
        if self.cluster is None or not self.sought_fabrics:
            return []
        return find_fabrics(self.cluster, self.nodes, self.cables)

    def links(self, fabric: Fabric) -> Sequence[Link]:
        return self._links[fabric.name]

    @cached_property
    def _links(self) -> Mapping[str, Sequence[Link]]:
        return {f.name: [find_link(hop, self.nodes) for hop in f.hops] for f in self.fabrics}

    def connects(self, fabric: Fabric) -> bool:
        hops = fabric.backend.hop_count(len(fabric.stops))
        return [link.state for link in self.links(fabric)] == [OK] * hops

    @cached_property
    def needed_fabrics(self) -> list[Fabric]:
        """Those whose faults stop the job: the hostfile's, or with names alone the best one."""
        in_use = [fabric for fabric in self.fabrics if fabric.in_use]
        if in_use or not self.fabrics:
            return in_use
        failed = {probe.run.fabric for probe in self.probes if not probe.passed}

        def faults(fabric: Fabric) -> tuple[int, bool, int]:
            links = self.links(fabric)
            kind = max((KINDS.index(link.kind) for link in links), default=len(KINDS))
            return sum(link.state != OK for link in links), fabric.name in failed, kind

        return [min(self.fabrics, key=faults)]

    @cached_property
    def probes(self) -> list[Probe]:
        return find_probes(self.captures)

    @cached_property
    def settings(self) -> DiagnoseSettings | None:
        """None unless ranks were examined for a hang."""
        return self.captures.run.read(SETTINGS)

    @cached_property
    def processes(self) -> Mapping[str, Sequence[Process]]:
        """By host, for the nodes whose processes could be listed."""
        return {node.host: node.processes for node in self.reached if node.processes is not None}

    @cached_property
    def _searched(self) -> list[NodeFacts]:
        """The nodes whose processes are known, each machine under its first name."""
        machines: dict[object, NodeFacts] = {}
        for host in self.processes:
            machines.setdefault(self.nodes[host].machine, self.nodes[host])
        return list(machines.values())

    @cached_property
    def _ranks(self) -> list[Rank]:
        """Before they are grouped into jobs, which tells more of each."""
        ranks = [rank for node in self._searched for rank in find_ranks(node)]
        settings = self.context.settings
        if settings.started_s is None or settings.by_identity:
            return ranks
        # Older ranks are another job's.
        return [rank for rank in ranks if rank.started_s > settings.started_s - AGE_ROUNDING_S]

    @cached_property
    def context(self) -> ClusterContext:
        members = self.cluster.members if self.cluster else ()
        owners = {address: member.host for member in members for address in member.addresses}
        owners |= {address: node.host for node in self.reached for address in node.owners}
        newest = {node.host: node.readings[-1] for node in self._searched if node.readings}
        return ClusterContext(
            self.cluster,
            owners,
            {node.host: () for node in self._searched} | {h: r.table for h, r in newest.items()},
            self._growing_logs(),
            self.settings or DiagnoseSettings(0),
            frozenset(host for host, taken in newest.items() if not taken.lists_closed_sockets),
            frozenset(
                socket_key(host, socket.local, socket.peer)
                for host, taken in newest.items()
                for reading in taken.by_pid.values()
                for socket in reading.sockets or ()
            ),
        )

    def _growing_logs(self) -> frozenset[tuple[str, str]]:
        """Each as its host and its rank's pid. The user's --log files have neither."""
        sizes: dict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
        for capture in self.captures.all(LOG_SIZE):
            sizes[capture.host, capture.key].append(capture.files)
        return frozenset(at for at, seen in sizes.items() if seen[1:] and seen[-1] != seen[-2])

    @cached_property
    def all_jobs(self) -> list[Job]:
        """Each MLX process is in one, even if it is alone."""
        ranks, context = self._ranks, self.context
        if not context.settings.by_identity:
            return group_into_jobs(ranks, context)
        # A stale job on the same ring must not lend ours a rank. But a new rank with no
        # connection yet may be ours and unproven, and must not be taken for missing.
        started_s = context.settings.started_s or 0.0
        near = self.ranks_with_ours | {
            r.key for r in ranks if r.started_s > started_s and not r.ends
        }
        return [
            *group_into_jobs([rank for rank in ranks if rank.key in near], context),
            *group_into_jobs([rank for rank in ranks if rank.key not in near], context),
        ]

    @cached_property
    def own_ranks(self) -> list[Rank]:
        """Those that the watched command started."""
        return find_own([rank for job in self.all_jobs for rank in job.ranks], self.captures)

    @cached_property
    def ranks_with_ours(self) -> frozenset[tuple[str, int]]:
        """The keys of those, and of the ranks that they are connected to."""
        own = find_own(self._ranks, self.captures)
        return frozenset(rank.key for rank in with_peers(own, self._ranks))

    @cached_property
    def jobs(self) -> list[Job]:
        """The distributed jobs, or those that were asked for by pid, or the watched command's."""
        if self.settings and self.settings.by_identity:
            return [
                job
                for job in self.all_jobs
                if any(r.key in self.ranks_with_ours for r in job.ranks)
            ]
        pids = self.settings.pids if self.settings else {}
        if not pids:
            port = self.settings.port if self.settings else None
            jobs = [job for job in self.all_jobs if job.is_distributed]
            return [job for job in jobs if port is None or job.first_port in (port, None)]
        # One machine may go by two names.
        wanted = {(self.nodes[host].machine, pid) for host in pids for pid in pids[host]}
        return [
            job
            for job in self.all_jobs
            if any((self.nodes[r.host].machine, r.process.pid) in wanted for r in job.ranks)
        ]

    @cached_property
    def recorded_jobs(self) -> list[RecordedJob]:
        return find_recorded_jobs(self.captures)

    @cached_property
    def recorded_lines(self) -> Mapping[tuple[str, int], str]:
        """By host and pid, the Python line that each recorded rank is at."""
        return {
            (job.hosts[rank], trace.pid): trace.python_line or trace.at
            for job in self.recorded_jobs
            for rank, trace in job.traces.items()
        }

    def platforms_of(self, job: Job) -> set[Platform]:
        return {self.nodes[rank.host].platform for rank in job.live}

    def has_metal(self, job: Job) -> bool:
        return any(platform.has_metal for platform in self.platforms_of(job))

    @cached_property
    def gpus(self) -> dict[str, GpuState]:
        tenants: dict[str, dict[Rank, Job]] = defaultdict(dict)
        for job in self.all_jobs:
            for rank in job.live:
                tenants[rank.host][rank] = job
        return {node.host: find_gpu_state(node, tenants[node.host]) for node in self.reached}

    @cached_property
    def files(self) -> list[Text]:
        """What the user gave with --log, or to `explain`."""
        hosts = [member.host for member in self.cluster.members] if self.cluster else []
        return [file_text(c.key, c.text, hosts) for c in self.captures.all(USER_FILE)]

    @cached_property
    def ring_files(self) -> list[tuple[Text, Ring]]:
        """What MLX_HOSTFILE held for some rank, given to `explain`."""
        return [
            (file_text(capture.key, "", []), ring)
            for capture in self.captures.all(USER_RING_FILE)
            if (ring := self.captures.run.value(USER_RING_FILE, capture))
        ]

    @cached_property
    def hostfiles(self) -> list[Cluster]:
        """The cluster that is being checked, or those given to `explain`."""
        run = self.captures.run
        given = [run.value(USER_HOSTFILE, capture) for capture in run.all(USER_HOSTFILE)]
        given += [cluster_of_ring_file(c.text, c.key) for c in run.all(USER_RING_FILE)]
        return [cluster for cluster in (self.cluster, *given) if cluster]

    def texts_of(self, job: Job) -> list[Text]:
        """The logs of a job's ranks, and the last words on nodes where a rank is missing."""
        texts: dict[tuple[str, str], Text] = {}
        for rank in job.ranks:
            files = self.nodes[rank.host].read(STDERR, str(rank.process.pid)) or {}
            for path, content in files.items():
                shared = (rank.host, path) in texts
                number = None if shared else rank.number
                system = self.nodes[rank.host].os
                texts[rank.host, path] = Text(path, content, rank.host, number, system)
        found = list(texts.values())
        for rank in job.live:
            if rank.is_exo:
                found += self.node_texts(rank.host, rank.number, [EXO_LOG])
        for absent in job.absent:
            found += self.node_texts(absent.host, absent.number, LAST_WORDS)
        return found

    def node_texts(
        self, host: str, rank: int | None, sources: Sequence[Source[dict[str, str]]]
    ) -> list[Text]:
        texts = []
        for source in sources:
            for path, content in (self.captures.on(host).read(source) or {}).items():
                recent = since_last_placement(content) if source is EXO_LOG else content
                texts.append(Text(path, recent, host, rank, self.captures.on(host).os))
        return texts
