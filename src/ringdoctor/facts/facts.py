"""Everything that the evidence says, worked out on demand."""

from collections import defaultdict
from functools import cached_property, partial

import msgspec

from ringdoctor.cluster.model import Cluster, Ring
from ringdoctor.evidence import NO_HOST, Evidence
from ringdoctor.facts.cables import Cable, find_cables
from ringdoctor.facts.captures import Captures
from ringdoctor.facts.examination import Examination, parse_examination
from ringdoctor.facts.fabrics import Fabric, find_fabrics
from ringdoctor.facts.gpu import GpuState, find_gpu_state
from ringdoctor.facts.grouping import group_into_jobs
from ringdoctor.facts.identity import find_ranks, ring_of
from ringdoctor.facts.jobs import Job, Surroundings
from ringdoctor.facts.links import OK, Link, find_link
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.ownership import find_own, with_peers
from ringdoctor.facts.probes import Probe, find_probes
from ringdoctor.facts.processes import find_processes, find_rounds
from ringdoctor.facts.ranks import Rank
from ringdoctor.facts.stacks import attach_stacks
from ringdoctor.facts.texts import Text, cluster_of_ring_file, file_text
from ringdoctor.parse.interfaces import KINDS
from ringdoctor.parse.processes import Process
from ringdoctor.parse.sockets import Socket

# Where a rank that is gone may have said why.
LAST_WORDS = ("exo-log", "crash-reports", "panic-reports")


class Facts:
    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.cluster = evidence.cluster
        self.captures = Captures(evidence)
        hosts = self.cluster.hosts if self.cluster else []
        self.nodes = {host: NodeFacts(host, self.captures) for host in hosts}
        self._links: dict[str, list[Link]] = {}

    @cached_property
    def reached(self) -> list[NodeFacts]:
        return [node for node in self.nodes.values() if node.reached and node.os]

    @cached_property
    def cables(self) -> list[Cable]:
        return find_cables(self.reached)

    @property
    def sought_fabrics(self) -> bool:
        return self.captures.get(NO_HOST, "fabrics") is not None

    @cached_property
    def fabrics(self) -> list[Fabric]:
        if self.cluster is None or not self.sought_fabrics:
            return []
        return find_fabrics(self.cluster, self.nodes, self.cables)

    def links(self, fabric: Fabric) -> list[Link]:
        if fabric.name not in self._links:
            self._links[fabric.name] = [
                find_link(h, self.nodes, self.captures) for h in fabric.hops
            ]
        return self._links[fabric.name]

    def connects(self, fabric: Fabric) -> bool:
        hops = len(fabric.stops) - (fabric.backend != "ring")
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
    def examination(self) -> Examination | None:
        return self.captures.read(NO_HOST, "examination", parse_examination)

    @cached_property
    def processes(self) -> dict[str, list[Process]]:
        """By host, for the nodes whose processes could be listed."""
        listed = {node.host: find_processes(node) for node in self.reached}
        return {host: found for host, found in listed.items() if found is not None}

    @cached_property
    def _ranks_and_surroundings(self) -> tuple[list[Rank], Surroundings]:
        ranks: list[Rank] = []
        tables: dict[str, tuple[Socket, ...]] = {}
        machines = set()
        for host, listed in self.processes.items():
            node = self.nodes[host]
            if node.machine not in machines:
                machines.add(node.machine)
                rounds = find_rounds(node, listed)
                tables[host] = rounds[-1].table if rounds else ()
                ranks += find_ranks(node, listed, rounds)
        for rank in ranks:
            attach_stacks(rank, self.captures)
        members = self.cluster.members if self.cluster else ()
        owners = {address: member.host for member in members for address in member.addresses}
        owners |= {address: node.host for node in self.reached for address in node.owners}
        terms = self.examination or Examination(0)
        if terms.started_s is not None and not terms.by_identity:
            # Older ranks are another job's. ps gives ages in whole seconds.
            ranks = [rank for rank in ranks if rank.started_s > terms.started_s - 1.5]
        return ranks, Surroundings(self.cluster, owners, tables, self._growing_logs(), terms)

    def _growing_logs(self) -> set[tuple[str, str]]:
        """Each as its host and its rank's pid. The user's --log files have neither."""
        sizes: dict[tuple[str, str], list[dict[str, str]]] = defaultdict(list)
        for capture in self.captures.all("log-size"):
            sizes[capture.host, capture.key].append(capture.files)
        return {place for place, seen in sizes.items() if seen[1:] and seen[-1] != seen[-2]}

    @property
    def surroundings(self) -> Surroundings:
        return self._ranks_and_surroundings[1]

    @cached_property
    def all_jobs(self) -> list[Job]:
        """Each MLX process is in one, even if it is alone."""
        ranks, around = self._ranks_and_surroundings
        if not around.terms.by_identity:
            return group_into_jobs(ranks, around)
        # A stale job on the same ring must not lend ours a rank. But a new rank with no
        # connection yet may be ours and unproven, and must not be taken for missing.
        started_s = around.terms.started_s or 0.0
        near = self.ranks_with_ours | {r for r in ranks if r.started_s > started_s and not r.ends}
        return [
            *group_into_jobs([rank for rank in ranks if rank in near], around),
            *group_into_jobs([rank for rank in ranks if rank not in near], around),
        ]

    @cached_property
    def own_ranks(self) -> list[Rank]:
        """Those that the watched command started."""
        return find_own(self._ranks_and_surroundings[0], self.captures)

    @cached_property
    def ranks_with_ours(self) -> set[Rank]:
        return with_peers(self.own_ranks, self._ranks_and_surroundings[0])

    @cached_property
    def jobs(self) -> list[Job]:
        """The distributed jobs, or those that were asked for by pid, or the watched command's."""
        if self.examination and self.examination.by_identity:
            return [job for job in self.all_jobs if not self.ranks_with_ours.isdisjoint(job.ranks)]
        pids = self.examination.pids if self.examination else {}
        if not pids:
            port = self.examination.port if self.examination else None
            jobs = [job for job in self.all_jobs if job.is_distributed]
            return [job for job in jobs if port is None or job.first_port in (port, None)]
        # One machine may go by two names.
        wanted = {(self.nodes[host].machine, pid) for host in pids for pid in pids[host]}
        return [
            job
            for job in self.all_jobs
            if any((self.nodes[r.host].machine, r.process.pid) in wanted for r in job.ranks)
        ]

    def has_a_mac(self, job: Job) -> bool:
        return any(self.nodes[rank.host].is_mac for rank in job.live)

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
        return [file_text(c.key, c.text, hosts) for c in self.captures.all("file")]

    @cached_property
    def ring_files(self) -> list[tuple[Text, Ring]]:
        """What MLX_HOSTFILE held for some rank, given to `explain`."""
        found = [
            (c, self.captures.parse(c, partial(ring_of, c.text)))
            for c in self.captures.all("ring-file")
        ]
        return [(file_text(capture.key, "", []), ring) for capture, ring in found if ring]

    @cached_property
    def hostfiles(self) -> list[Cluster]:
        """The cluster that is being checked, or those given to `explain`."""
        given = [
            self.captures.parse(c, partial(msgspec.json.decode, c.text, type=Cluster))
            for c in self.captures.all("hostfile")
        ]
        given += [
            self.captures.parse(c, partial(cluster_of_ring_file, c.text, c.key))
            for c in self.captures.all("ring-file")
        ]
        return [cluster for cluster in (self.cluster, *given) if cluster]

    def texts_of(self, job: Job) -> list[Text]:
        """The logs of a job's ranks, and the last words on nodes where a rank is missing."""
        texts: dict[tuple[str, str], Text] = {}
        for rank in job.ranks:
            capture = self.captures.get(rank.host, "stderr", str(rank.process.pid))
            for path, content in capture.files.items() if capture else ():
                shared = (rank.host, path) in texts
                number = None if shared else rank.number
                system = self.nodes[rank.host].os
                texts[rank.host, path] = Text(path, content, rank.host, number, system)
        found = list(texts.values())
        for rank in job.live:
            if rank.is_exo:
                found += self.node_texts(rank.host, rank.number, ("exo-log",))
        for absent in job.absent:
            found += self.node_texts(absent.host, absent.number, LAST_WORDS)
        return found

    def node_texts(self, host: str, rank: int | None, sources: tuple[str, ...]) -> list[Text]:
        texts = []
        for source in sources:
            capture = self.captures.get(host, source)
            for path, content in capture.files.items() if capture else ():
                # exo's log goes back many jobs. Only the last placement's lines count.
                start = max(content.rfind(" hostfile: "), content.rfind(" MLX_IBV_DEVICES: "), 0)
                recent = content[start:] if source == "exo-log" else content
                texts.append(Text(path, recent, host, rank, self.nodes[host].os))
        return texts
