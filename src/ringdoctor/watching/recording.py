"""`watch --record`: getting the recorder into the ranks, and following their traces."""

import os
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec

from ringdoctor.cluster import python_path
from ringdoctor.cluster.model import LOOPBACK, Cluster
from ringdoctor.errors import describe_bug
from ringdoctor.evidence import NO_HOST, VITAL_SKIP, Capture
from ringdoctor.facts.jobs import Job
from ringdoctor.hang.recorded import NOT_LOADED, is_proven
from ringdoctor.parse.trace import parse_news
from ringdoctor.remote.fleet import Fleet, in_parallel
from ringdoctor.remote.keeper import Keeper
from ringdoctor.remote.node import Node, clock_s
from ringdoctor.sources.trace import RECORDED_RANKS, TRACE
from ringdoctor.text import rank_listing
from ringdoctor.transport.local import is_this_machine
from ringdoctor.watching.trace_window import TraceWindow

# A rank's ring of lines lasts a few seconds in the tightest of loops.
_READ_EVERY_S = 0.5
_READS_FOR_A_TIE = 20
# Ranks leave init at slightly different times, and their traces are read a little later.
_JOIN_SPREAD_S = 3.0
# For a job that is never seen to form a group. Most have joined by then.
_LONG_START_S = 120.0


class Recording:
    """The fleet must be connected. The traces are removed when it closes, or when we die."""

    def __init__(
        self,
        fleet: Fleet,
        cluster: Cluster,
        command: Sequence[str],
        stall_seconds: float,
        tell: Callable[[str], None],
    ) -> None:
        self._size, self._stall_seconds, self._tell = len(cluster.members), stall_seconds, tell
        self._jobs: dict[int, TraceWindow] = defaultdict(TraceWindow)
        self._failures: dict[str, str] = {}
        self._told: set[str] = set()
        self._reading = threading.Lock()
        self._closed = threading.Event()
        self._reads_diverged = 0
        # When the job started, or a rank last began a trace.
        self._joined_s = time.monotonic()
        # Since when the nodes show a group that all ranks have joined.
        self._formed_s: float | None = None
        # The launcher has one value for all nodes, and $TMPDIR differs between logins.
        folder = f"/tmp/ringdoctor-trace-{secrets.token_hex(8)}"
        paths = _own_paths(fleet, cluster, command)
        is_alike = len(set(paths.values())) == 1
        keepers = fleet.each(lambda node: Keeper(node, folder, paths[node.host]))
        self._keepers = [keeper for keeper in keepers if not keeper.failure]
        failures = {host: "it was not reached" for host in cluster.hosts if not fleet.node(host)}
        failures |= {keeper.host: keeper.failure for keeper in keepers if keeper.failure}
        # What to run in place of `command`.
        self.command = list(command)
        if failures:
            # That node's ranks would lose their own PYTHONPATH, and could not be compared.
            self._size, self._keepers = 0, []
            for host, why in failures.items():
                self._fail(host, f"the job runs unrecorded, as {host} cannot keep a trace: {why}")
            return
        shared = next(iter(paths.values())) if is_alike else ""
        self.command = python_path.with_path(command, ":".join(filter(None, [folder, shared])))
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def has_diverged(self) -> bool:
        """A rank that would break a tie may be a little behind."""
        is_tie = any(job.awaits_tie_break for job in list(self._jobs.values()))
        return self._reads_diverged > (_READS_FOR_A_TIE if is_tie else 1)

    @property
    def has_traces(self) -> bool:
        return bool(self._jobs)

    def note(self, jobs: Sequence[Job]) -> None:
        """A trace begins at init, so none is missed before the group has formed."""
        is_formed = any(map(_has_formed, jobs))
        self._formed_s = (self._formed_s or time.monotonic()) if is_formed else None

    def diverged_before_the_end(self) -> bool:
        """For a job that was interrupted, whose ranks may well stop at different calls."""
        with self._reading:
            self._read(python_lines=False)
            found = [job.divergence for job in self._jobs.values() if job.divergence]
        return any(not (one.doubt or one.has_ended_rank) for one in found)

    def close(self) -> None:
        self._closed.set()

    def captures(self) -> list[Capture]:
        """As of now, with each rank's Python line."""
        with self._reading:
            self._read(python_lines=True)
            captures = [Capture(NO_HOST, RECORDED_RANKS.name(), text=str(self._size))]
            for host, reason in self._failures.items():
                captures.append(Capture(host, VITAL_SKIP, TRACE.topic, text=reason))
            for run, job in self._jobs.items():
                for rank, trace in job.traces.items():
                    text, key = msgspec.json.encode(trace).decode(), f"{run}.{rank}"
                    captures.append(
                        Capture(job.hosts[rank], TRACE.name(), key, time_s=clock_s(), text=text)
                    )
            return captures

    def _follow(self) -> None:
        pause_s = _READ_EVERY_S
        while not self._closed.wait(pause_s):
            started_s = time.monotonic()
            with self._reading:
                self._read(python_lines=False)
            pause_s = max(_READ_EVERY_S - (time.monotonic() - started_s), _READ_EVERY_S / 5)

    def _read(self, *, python_lines: bool) -> None:
        try:
            self._take_news(python_lines)
        except Exception as error:
            self._keepers = []
            self._fail(NO_HOST, f"the traces are no longer read: {describe_bug(error)}")

    def _take_news(self, python_lines: bool) -> None:
        answers = in_parallel(lambda k: k.read(python_lines=python_lines), self._keepers)
        for keeper, answer in zip(self._keepers, answers, strict=True):
            if keeper.failure:
                self._fail(keeper.host, f"recording on {keeper.host} has ended: {keeper.failure}")
            for news in parse_news(answer or "[]"):
                job = self._jobs[news.trace.run]
                if news.trace.rank not in job.traces:
                    self._joined_s = time.monotonic()
                job.add(keeper.host, news)
        for job in self._jobs.values():
            job.settle()
        self._tell_of_gaps()
        if any(
            job.divergence
            and is_proven(job.divergence, [*job.traces.values()], self._stall_seconds)
            for job in self._jobs.values()
        ):
            self._reads_diverged += 1
        else:
            self._reads_diverged = 0

    def _tell_of_gaps(self) -> None:
        """A server ends by Ctrl-C, and then there is no report to say so."""
        if self._keepers:
            formed_s, now_s = self._formed_s, time.monotonic()
            formed_for_s = now_s - max(formed_s, self._joined_s) if formed_s else 0.0
            for news in missing_traces(self._jobs.values(), formed_for_s, now_s - self._joined_s):
                self._tell_once(news)
        for job in self._jobs.values():
            for rank, trace in job.traces.items():
                if trace.state == "off":
                    self._tell_once(f"rank {rank} is unrecorded: {trace.blind}")
                elif trace.blind and trace.state in ("evaluating", "in Python"):
                    self._tell_once(f"a rank's collectives are no longer compared: {trace.blind}")

    def _fail(self, host: str, reason: str) -> None:
        self._failures.setdefault(host, reason)
        self._tell_once(reason)

    def _tell_once(self, news: str) -> None:
        if news not in self._told and not self._closed.is_set():
            self._told.add(news)
            self._tell(news)


def _has_formed(job: Job) -> bool:
    on_ring = job.backend.has_socket_ring
    joined = all(rank.ends if on_ring else rank.has_begun_to_join for rank in job.live)
    return job.size > 1 and joined and not (job.absent or job.is_joining)


def missing_traces(jobs: Iterable[TraceWindow], stood_s: float, quiet_s: float) -> Iterator[str]:
    """By how long the group has stood, and how long ago the last trace began."""
    is_sure = stood_s >= _JOIN_SPREAD_S
    if not is_sure and quiet_s < _LONG_START_S:
        return
    why = NOT_LOADED if is_sure else f"it has not joined a group yet, or {NOT_LOADED}"
    traced = [job.traces for job in jobs]
    if not traced:
        yield f"the job is unrecorded so far: {why}"
    for traces in traced:
        size = max(trace.size for trace in traces.values())
        if missing := sorted(set(range(size)) - traces.keys()):
            yield f"no trace comes from {rank_listing(missing)}: {why}"


def _own_paths(fleet: Fleet, cluster: Cluster, command: Sequence[str]) -> dict[str, str]:
    """By host, the PYTHONPATH that its ranks would have had."""
    own = python_path.path_of_launcher(command, os.environ.get(python_path.NAME, ""))
    given = python_path.path_given(command, cluster, own)

    def path_on(node: Node) -> tuple[str, str]:
        if given is not None:
            return node.host, given
        # mpirun needs no SSH for this machine under any name, and mlx.launch under one only.
        if node.host == LOOPBACK or (cluster.backend == "mpi" and is_this_machine(node.host)):
            return node.host, own
        login = node.agent.request("hello", env=[python_path.NAME]).reply().env
        return node.host, login.get(python_path.NAME, "")

    return dict(fleet.each(path_on))
