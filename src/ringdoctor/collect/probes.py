"""Running `node/ring_probe.py` on every stop of a fabric, and ending it safely."""

import itertools
import json
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec

from ringdoctor.cluster.model import Cluster
from ringdoctor.collect.agent_client import Pending
from ringdoctor.collect.examine import Observer
from ringdoctor.collect.fleet import in_parallel
from ringdoctor.collect.node import Node, trouble
from ringdoctor.environment import FAST_SYNCH, PLACEMENT, PROBE_RING, assignments
from ringdoctor.evidence import NO_HOST, Capture
from ringdoctor.facts.captures import Captures
from ringdoctor.facts.examination import Examination
from ringdoctor.facts.fabrics import Fabric, Stop
from ringdoctor.facts.probes import Probe, find_probes
from ringdoctor.limits import MIB
from ringdoctor.parse.probes import ProbeEvent, ProbeRun, Shape, parse_probe_event

# Each size with the longest that one round of it may be predicted to take.
ALL_SUM_SIZES = ((4096, 60.0), (256 * 1024, 60.0), (4 * MIB, 1.5), (32 * MIB, 0.06))
# Importing MLX for the first time is slow on a Mac.
_START_S = 30.0
# Room for a diagnosis of the wedge before a rank's own alarm ends it.
_ALARM_MARGIN_S = 120
_JOIN_S = 9.0
_DRAIN_S = 0.5
# A new job is heard of on another thread, which does not wake our waits.
_POLL_S = 0.05
# Another user's job shows only in the sockets, which no agent watches.
_SOCKET_LOOK_S = 2.0
_GAVE_WAY = "gave-way"
_STDERR_CHARS = 32 * 1024
_VERBOSE_LINE = re.compile(r"(?m)^\[ring\] Rank \d+ (?:accepting|connecting to \d+)\n")

_run_numbers = itertools.count()


@dataclass(frozen=True)
class Plan:
    purpose: str
    stall_s: float
    sizes: Sequence[tuple[int, float]] = ()
    box_s: float = 0.0
    fence: Shape | None = None
    fast_synch: bool = False
    # Whether ranks that wedge are diagnosed before they are ended.
    diagnose: bool = False


@dataclass
class _Rank:
    stop: Stop
    node: Node
    pending: Pending | None = None
    # The newest line of each kind, and of each all_sum size.
    lines: dict[tuple[str, int], str] = field(default_factory=dict)
    events: dict[str, ProbeEvent] = field(default_factory=dict)
    stderr: str = ""
    accepting: bool = False

    @property
    def exited(self) -> bool:
        return self.pending is not None and self.pending.future.done()


class ProbeRunner:
    """One run. `cluster` has the user's full environment, which evidence does not."""

    def __init__(self, observer: Observer, cluster: Cluster, fabric: Fabric, plan: Plan) -> None:
        self._lookout = observer.lookout
        self._observer = observer
        self._cluster = cluster
        self._fabric = fabric
        self._plan = plan
        nodes = [observer.fleet.node(stop.host) for stop in fabric.stops]
        self._ranks = [_Rank(s, n) for s, n in zip(fabric.stops, nodes, strict=True) if n]
        self._changed = threading.Condition()
        self._progressed = time.monotonic()
        self._exit_order: list[int] = []
        self._interrupted = False
        ours = {endpoint for stop in fabric.stops for endpoint in stop.endpoints}
        self._on_job_ports = bool(ours & self._lookout.job_endpoints)

    def run(
        self,
        on_progress: Callable[[dict[int, ProbeEvent]], None] = lambda events: None,
        before_ending: Callable[[], None] = lambda: None,
    ) -> Probe | None:
        """None if a node is already lost, or if a new job has spoilt the run.

        After Ctrl-C the ranks drain, and the run says so.
        """
        if len(self._ranks) < len(self._fabric.stops) or self._lookout.newcomers:
            return None
        key = str(next(_run_numbers))
        for index in range(len(self._ranks)):
            self._start(index)
        try:
            try:
                outcome = self._form() or self._follow(on_progress)
            except KeyboardInterrupt:
                self._interrupted = True
                self._observer.say("Stopping on an agreed step")
                self._tell(self._ranks, "go stop")
                outcome = self._follow(on_progress)
            if outcome == "crashed":
                # Its neighbours' last words are evidence too.
                self._wait(lambda: all(rank.exited for rank in self._ranks), _DRAIN_S)
            if self._met_a_job(outcome):
                self._interrupted = True
                # Beside a job, neither a failure nor a speed tells anything of the cluster.
                if outcome != "done" or self._plan.purpose != "stress":
                    return None
            self._record(key, outcome)
            if outcome == "stalled" and self._plan.diagnose:
                self._diagnose()
            if outcome != "done":
                before_ending()
            return find_probes(Captures(self._observer.fleet.evidence))[-1]
        finally:
            in_parallel(self._end, self._ranks)

    def _met_a_job(self, outcome: str) -> bool:
        failed = outcome not in ("done", _GAVE_WAY)
        if failed or self._on_job_ports:
            self._lookout.is_clear(sockets=outcome == "port-taken" or not self._on_job_ports)
        if self._lookout.newcomers and failed and any("summed" in r.events for r in self._ranks):
            # Ranks that did not drain are killed, perhaps in mid-fence.
            self._lookout.disturbed = True
        return bool(self._lookout.newcomers)

    def _start(self, index: int) -> None:
        rank, plan, fabric = self._ranks[index], self._plan, self._fabric
        env = {k: v for k, v in assignments(self._cluster.envs).items() if k != FAST_SYNCH}
        base: dict[str, str | None] = dict.fromkeys(PLACEMENT)
        group: object
        if fabric.backend == "ring":
            variable, group = "MLX_HOSTFILE", [list(map(str, s.endpoints)) for s in fabric.stops]
            # The last rank must get from its dial to its listener before its neighbour dials.
            base["MLX_RING_VERBOSE"] = "1" if index < len(self._ranks) - 1 else None
        else:
            variable, group = "MLX_IBV_DEVICES", [member.rdma for member in self._cluster.members]
            env["MLX_JACCL_COORDINATOR"] = str(fabric.stops[0].endpoints[0])
            if fabric.backend == "jaccl-ring":
                env["MLX_JACCL_RING"] = "1"
        content = json.dumps(group, separators=(",", ":"))
        env |= {"MLX_RANK": str(index), variable: "-", PROBE_RING: content}
        if plan.fast_synch:
            env[FAST_SYNCH] = "1"
        arguments = {
            "backend": fabric.backend.removesuffix("-ring"),
            "size": len(fabric.stops),
            "listens_on": rank.stop.endpoints,
            "files": {variable: content},
            "sizes": plan.sizes,
            "box_s": plan.box_s,
            "fence": msgspec.to_builtins(plan.fence),
            "start_s": _START_S + _JOIN_S + plan.stall_s + _ALARM_MARGIN_S,
            "alarm_s": plan.stall_s + _ALARM_MARGIN_S,
        }
        limit_s = (plan.fence.max_s + plan.fence.idle_s if plan.fence else 0) + plan.stall_s + 600
        rank.pending = rank.node.start_program(
            rank.node.python,
            "ring_probe",
            [arguments],
            limit_s,
            base | env,
            lambda stream, lines: self._on_lines(rank, stream, lines),
        )
        rank.pending.future.add_done_callback(lambda _: self._on_exit(index))

    def _on_lines(self, rank: _Rank, stream: str, lines: str) -> None:
        with self._changed:
            if stream == "error":
                rank.accepting = rank.accepting or " accepting" in lines
                rank.stderr = (rank.stderr + _VERBOSE_LINE.sub("", lines))[-_STDERR_CHARS:]
            for line in lines.splitlines() if stream == "text" else ():
                if event := parse_probe_event(line):
                    rank.lines[event.event, event.size_bytes] = line
                    rank.events[event.event] = event
                    self._progressed = time.monotonic()
            self._changed.notify_all()

    def _on_exit(self, index: int) -> None:
        with self._changed:
            self._exit_order.append(index)
            self._changed.notify_all()

    def _wait(self, condition: Callable[[], object], timeout_s: float) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(condition, timeout_s))

    def _tell(self, ranks: Sequence[_Rank], words: str) -> None:
        for rank in ranks:
            assert rank.pending
            rank.node.agent.request("tell", child=rank.pending.number, input=words + "\n")

    @property
    def _joined(self) -> bool:
        return all("joined" in rank.events for rank in self._ranks)

    def _failure(self) -> str:
        for rank in (self._ranks[index] for index in self._exit_order):
            if "done" not in rank.events:
                if rank.node.agent.failure:
                    return "lost"
                return "port-taken" if "port-taken" in rank.events else "crashed"
        return ""

    def _form(self) -> str:
        """Empty once every rank has joined, else the outcome."""
        if failure := self._await(lambda: all("ready" in r.events for r in self._ranks), _START_S):
            return failure
        if not self._on_job_ports:
            return self._join() if self._lookout.is_clear(sockets=False) else _GAVE_WAY
        # MLX listens only until the group has formed.
        with self._lookout.holding() as clear:
            failure = self._join() if clear else _GAVE_WAY
        if not failure:
            self._lookout.is_clear(sockets=False)
        return failure

    def _join(self) -> str:
        """The rank that dials first starts last, so that none meets MLX's back-off."""
        is_ring = self._fabric.backend == "ring"
        split = -1 if is_ring else 1
        listening, dialling = self._ranks[:split], self._ranks[split:]
        self._tell(listening, "go")
        if is_ring and (failure := self._await(lambda: all(r.accepting for r in listening))):
            return failure
        self._tell(dialling, "go")
        return self._await(
            lambda: self._joined,
            # MLX opens a rank's listeners one by one, and its peer may back off for each.
            _JOIN_S + len(self._ranks[0].stop.ports),
            # Killing JACCL in mid-start can leak RDMA resources, so it joins and then drains.
            abandon=is_ring,
        )

    def _await(
        self, reached: Callable[[], bool], timeout_s: float = _JOIN_S, *, abandon: bool = True
    ) -> str:
        deadline = time.monotonic() + timeout_s
        while not self._wait(lambda: reached() or self._failure(), _POLL_S):
            if abandon and self._lookout.newcomers:
                self._tell(self._ranks, "stop")
                return _GAVE_WAY
            if time.monotonic() > deadline:
                return "stalled"
        return self._failure()

    def _follow(self, on_progress: Callable[[dict[int, ProbeEvent]], None]) -> str:
        looked = time.monotonic()
        while not self._wait(lambda: self._failure() or all(r.exited for r in self._ranks), 0.2):
            if all("done" in rank.events for rank in self._ranks):
                break
            if not self._on_job_ports and looked + _SOCKET_LOOK_S < self._progressed:
                self._lookout.is_clear()
                looked = time.monotonic()
            if self._lookout.newcomers and not self._interrupted:
                self._interrupted = True
                self._observer.say("A job has started; stopping on an agreed step")
                self._tell(self._ranks, "stop")
            if time.monotonic() - self._progressed > self._plan.stall_s:
                silent = [rank for rank in self._ranks if not _answers(rank.node)]
                return "lost" if silent else "stalled"
            on_progress(
                {r.stop.rank: r.events["progress"] for r in self._ranks if "progress" in r.events}
            )
        return self._failure() or "done"

    def _record(self, key: str, outcome: str) -> None:
        run = ProbeRun(
            fabric=self._fabric.name,
            purpose=self._plan.purpose,
            hosts=tuple(rank.stop.host for rank in self._ranks),
            ranks=tuple(rank.stop.rank for rank in self._ranks),
            fence=self._plan.fence,
            fast_synch=self._plan.fast_synch,
            outcome=outcome,
            interrupted=self._interrupted,
            exited=tuple(self._exit_order),
        )
        for index, rank in enumerate(self._ranks):
            reply = rank.pending.reply() if rank.pending and rank.exited else None
            rank.node.keep(
                "probe",
                f"{key}/{index}",
                status=reply.status if reply else None,
                text="\n".join(list(rank.lines.values())),
                error=rank.stderr + (reply.error or trouble(reply) if reply else ""),
            )
        text = msgspec.json.encode(run).decode()
        self._observer.fleet.evidence.captures.append(Capture(NO_HOST, "probe-run", key, text=text))

    def _diagnose(self) -> None:
        pids: dict[str, tuple[int, ...]] = {}
        for rank in self._ranks:
            if "ready" in rank.events and not rank.exited:
                pids[rank.stop.host] = (*pids.get(rank.stop.host, ()), rank.events["ready"].pid)
        if pids:
            self._observer.say("The probe is wedged; examining its ranks")
            self._observer.fleet.each(self._observer.discover)
            stalled_s = round(time.monotonic() - self._progressed, 1)
            self._observer.examine(Examination(self._plan.stall_s, pids, known_stall_s=stalled_s))

    def _end(self, rank: _Rank) -> None:
        if rank.pending and not rank.exited:
            grace_s = 2.0 if "done" in rank.events else 0.3
            if self._lookout.newcomers and self._fabric.backend == "ring" and not self._joined:
                # A rank that waits for its neighbour reads no input, and may be on the job's port.
                grace_s = 0
            reply = rank.node.agent.request("end", 5, child=rank.pending.number, grace_s=grace_s)
            if reply.reply().cut == "unkillable":
                rank.node.keep("unkillable", text=f"probe rank {rank.stop.rank}")


def _answers(node: Node) -> bool:
    node.agent.request("ping").reply()
    return not node.agent.failure
