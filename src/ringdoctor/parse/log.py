"""Logs of ranks, mlx.launch, mlx-lm and exo."""

import json
import re
import signal
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ringdoctor.cluster.hostfile import parse_ring
from ringdoctor.cluster.model import Endpoint, Ring
from ringdoctor.errors import InputError
from ringdoctor.knowledge import errnos
from ringdoctor.knowledge.exo import EXO_RUNNER_FAILED
from ringdoctor.knowledge.kind import Kind
from ringdoctor.knowledge.messages import MESSAGES, Message
from ringdoctor.knowledge.messages.message import possible
from ringdoctor.parse.lines import ASCII_LOWER, line_of
from ringdoctor.parse.open_mpi import improper_exit, mpirun_exits
from ringdoctor.parse.tracebacks import Fate, Raised, find_exceptions
from ringdoctor.text import clip, plain

# exo: worker/engines/mlx/utils_mlx.py, worker/runner/bootstrap.py and supervisor.py
_EXO_RING = re.compile(r"rank (\d{1,5}) hostfile: ([^\n]{0,400}?)\shosts:\s+(\[[^][]*\])")
_EXO_JACCL = re.compile(
    r"""rank (\d{1,5}) mlx_ibv_devices: ([^\n]{0,400}?) with devices: (\[[][\w"', ]*\])"""
)
_EXO_COORDINATOR = re.compile(r"rank \d+ mlx_jaccl_coordinator: (\S+):(\d{1,5})")
_EXO_INSTANCE = re.compile(r"hosts_(\S+)_\d+\.json")
_EXO_SEQUEL = re.compile("initialization complete|runner terminated|fast synch flag")
_EXO_FAST_SYNCH = re.compile(r"fast synch flag: (\d)")
_EXO_DEATH = re.compile(r"(?:runner terminated with |terminated \()(signal|exitcode)=(-?\d{1,3})")
# mlx.launch: _distributed_utils/launch.py
_EXIT = re.compile(r"node with rank (\d{1,5}) exited with code (-?\d{1,3})")
_ENDED_BY_LAUNCHER = re.compile(r"node with rank \d{1,5} was killed")
# Open MPI's help-orterun.txt and help-prte-runtime.txt. mpirun's own status tells nothing.
_NOT_STARTED = re.compile(
    r"was unable to (?:find|launch) the specified(?s:.){0,700}?executable: +(\S{1,300})"
)
_NOT_STARTED_RANK = re.compile(r"process\s+rank\s+(\d{1,5})")
# mlx.launch's own clean-up, and the hang-up that follows it over ssh -tt.
_ASKED_TO_END = (0, -15, 143, -1, 129, -2, 130)
_COMPLAINT = re.compile(
    r"(?i)error|fatal|fail|kill|hung|no such|not found|no module|denied|can(?:no|')t|unable"
    r"|bad interpreter|abort|segmentation"
)
_NO_NEWS = re.compile(r"(?i)node with rank|\[ring\]|exception in thread|calledprocesserror|^\s|^$")
_NEARBY_CHARS = 2000
# The launcher's own threads are no rank's.
_THREAD_DEATH = re.compile(
    r"exception in thread (?![^\n]{0,40}\((?:_thread_fn|node_thread)\))[^\n]{1,80}:"
    r"|generation thread died: (?!\[ring\]|\[jaccl\])"
)
# mlx-lm's server.py, with --log-level DEBUG. A prompt may quote any error.
_REQUEST = re.compile(r"(?:Request Body|Outgoing Response): (?:\{\n(?:[ \t].*\n)+\}|.*)")
# libstdc++ and libc++abi, when a rank exits while a thread of MLX still runs.
_ABORT_ON_EXIT = re.compile(
    r"terminate called without an active exception|libc\+\+abi[.\w]*: terminating(?! \w)"
)
_ALONE = re.compile(r"\brank 0 of 1\b")
# exo says the same of every exception.
_WRAPPERS = (EXO_RUNNER_FAILED,)
_WRAPPED_CHARS = 20
_MATCHES_TRIED = 100
# mpirun may go on to blame the rank that says this.
_HANG_UP = "an error occurred in socket closed"

# Where a message starts and ends.
_Match = tuple[int, int, Message]


@dataclass(frozen=True)
class Hit:
    """A known message, found in a log."""

    message: Message
    line: str
    # Where it first appears.
    position: int
    count: int
    errno_name: str = ""
    # The OS that the errno implies.
    system: str = ""


@dataclass(frozen=True)
class Exit:
    """A rank's end, as mlx.launch or exo logged it."""

    # None in exo's log, which names the runner instead.
    rank: int | None
    # Negative for a signal.
    code: int
    line: str
    position: int = field(default=0, compare=False)

    @property
    def is_signal(self) -> bool:
        """Over SSH every signal becomes 255."""
        return not 0 <= self.code <= 128

    @property
    def is_abort(self) -> bool:
        return self.code in (-signal.SIGABRT, 128 + signal.SIGABRT)


@dataclass(frozen=True)
class Placement:
    """What exo logged as it started a rank."""

    rank: int
    size: int
    instance: str
    line: str
    position: int
    ring: Ring | None = None
    # As this rank dials it. Rank 0 has the wildcard.
    coordinator: Endpoint | None = None
    fast_synch: bool | None = None
    # Nothing after it says that the rank joined, ended or was replaced.
    is_joining: bool = False

    @property
    def coordinator_port(self) -> int | None:
        return self.coordinator.port if self.coordinator else None


@dataclass(frozen=True)
class Log:
    hits: tuple[Hit, ...]
    exits: tuple[Exit, ...]
    placements: tuple[Placement, ...]
    # The first line that reports a dead Python thread, with its exception.
    thread_death: str
    # How often a process said that it is rank 0 of 1.
    times_alone: int
    exceptions: tuple[Raised, ...] = ()
    # The message that tells of an exception, by the offset of that exception's end.
    known_exceptions: Mapping[int, Message] = field(default_factory=dict)
    # The complaints that stand nearest to the first failed exit.
    last_words: tuple[str, ...] = ()
    length: int = 0
    # Each place where a rank tells that it has lost a peer.
    losses: tuple[int, ...] = ()
    # An exit with code 0 that mpirun took for a failure.
    improper_exit: Exit | None = None
    aborts_on_exit: int = 0
    # How many ranks mlx.launch says that it ended itself.
    ended_by_launcher: int = 0

    @property
    def failures(self) -> list[Exit]:
        return [exit for exit in self.exits if exit.code not in _ASKED_TO_END]

    @property
    def kills(self) -> list[Exit]:
        """The exits by a signal, unless ranks that aborted on their way out account for all."""
        signalled = [exit for exit in self.failures if exit.is_signal]
        return signalled if len(signalled) > self.aborts_on_exit else []

    def was_survived(self, hit: Hit) -> bool:
        logged = [raised for raised in self.exceptions if raised.fate is Fate.LOGGED]
        return hit.count <= len(logged) and any(r.start <= hit.position < r.end for r in logged)

    def has(self, *ids: str) -> bool:
        return any(hit.message.id in ids for hit in self.hits)

    def tells_of(self, *kinds: Kind) -> bool:
        return any(hit.message.kind in kinds for hit in self.hits)

    @property
    def has_echo(self) -> bool:
        """Whether its writer suffered from another rank's fault."""
        return any(hit.message.kind.is_echo for hit in self.hits)

    @property
    def threads_died_of_echoes(self) -> bool:
        """Whether every thread that died did so of another rank's fault."""
        deaths = [e for e in self.exceptions if e.fate in (Fate.GENERATION, Fate.THREAD)]
        reasons = [self.known_exceptions.get(raised.end) for raised in deaths]
        return bool(reasons) and all(reason and reason.kind.is_echo for reason in reasons)


def parse_log(text: str, writer: str = "") -> Log:
    """`writer` is the OS that wrote the log, if known."""
    text = _REQUEST.sub(lambda body: re.sub(".", " ", body[0]), plain(text))
    lowered = text.translate(ASCII_LOWER)
    exceptions = find_exceptions(text)
    hits, matches = _hits(text, lowered, writer)
    improper = improper_exit(text)
    log = Log(
        hits=hits,
        exits=_exits(text, lowered),
        placements=_placements(text, lowered),
        thread_death=_thread_death(text, lowered, exceptions),
        times_alone=len(_ALONE.findall(lowered)),
        exceptions=tuple(exceptions),
        known_exceptions=_known(exceptions, matches),
        length=len(text.rstrip()),
        losses=tuple(
            start
            for start, _, message in matches
            if message.kind.is_echo or lowered.startswith(_HANG_UP, start)
        ),
        improper_exit=Exit(improper[0], 0, improper[1]) if improper else None,
        aborts_on_exit=len(_ABORT_ON_EXIT.findall(lowered)),
        ended_by_launcher=len(_ENDED_BY_LAUNCHER.findall(lowered)),
    )
    failures = log.failures
    return replace(log, last_words=_complaints(text, failures[0].position)) if failures else log


def _exits(text: str, lowered: str) -> tuple[Exit, ...]:
    found: list[tuple[int | None, int, re.Match[str]]]
    found = [(int(m[1]), int(m[2]), m) for m in _EXIT.finditer(lowered)]
    found += mpirun_exits(lowered)
    found += [
        (None, -int(m[2]) if m[1] == "signal" else int(m[2]), m)
        for m in _EXO_DEATH.finditer(lowered)
    ]
    exits = [Exit(rank, code, line_of(text, m), m.start()) for rank, code, m in found]
    if match := _NOT_STARTED.search(lowered):
        start, end = max(lowered.rfind("\n", 0, match.start()), match.start() - 20, 0), match.end()
        end = min(end + 200, (lowered + "---").find("---", end))
        rank = _NOT_STARTED_RANK.search(lowered, start, end)
        # As a shell would have said it.
        code = 126 if "permissions" in match[0] else 127
        line = clip(" ".join(text[start:end].split()), 400)
        exits.append(Exit(int(rank[1]) if rank else None, code, line, start))
    return tuple(exits)


def _complaints(text: str, position: int) -> tuple[str, ...]:
    """mlx.launch queues a rank's output, so that can come after the news of its exit."""
    before = text[max(position - _NEARBY_CHARS, 0) : position].split("\n")[:-1]
    after = text[position : position + _NEARBY_CHARS].split("\n")[1:]
    for lines in (before[-8:], after[:8]):
        said = [line for line in lines if _COMPLAINT.search(line) and not _NO_NEWS.search(line)]
        if said:
            return tuple(dict.fromkeys(map(clip, said)))[-3:]
    return ()


def _thread_death(text: str, lowered: str, exceptions: Sequence[Raised]) -> str:
    match = _THREAD_DEATH.search(lowered)
    if match is None:
        return ""
    own = (e for e in exceptions if e.fate is Fate.THREAD and e.start <= match.start() < e.end)
    return " ".join([line_of(text, match), *(raised.line for raised in own)])


def _known(exceptions: Sequence[Raised], matches: Sequence[_Match]) -> dict[int, Message]:
    """A peer's echo may be printed in the middle of a traceback, and is no part of it."""
    telling = sorted((m for m in matches if m[2].kind not in _WRAPPERS), key=lambda m: m[0])
    starts = [start for start, _, _ in telling]
    known = {}
    for raised in exceptions:
        # A terminal may have wrapped the line before the message began.
        reach = _WRAPPED_CHARS if raised.fate is Fate.ABORT and raised.line.endswith(":") else 0
        first, last = bisect_left(starts, raised.start), bisect_left(starts, raised.end + reach)
        links = [raised, *filter(None, [raised.root])]
        for start, end, message in telling[max(first, last - _MATCHES_TRIED) : last]:
            on_its_line = any(start < one.end + reach and end > one.line_start for one in links)
            if on_its_line or not message.kind.is_echo:
                known[raised.end] = message
    return known


def _hits(text: str, lowered: str, writer: str) -> tuple[tuple[Hit, ...], list[_Match]]:
    claimed: dict[int, _Match] = {}
    first: dict[tuple[Message, str, str], re.Match[str]] = {}
    counts: Counter[tuple[Message, str, str]] = Counter()
    for message in possible(MESSAGES, lowered):
        for match in message.finditer(lowered):
            number = match.groupdict().get("errno")
            name, system = errnos.decode(int(number), writer) if number else ("", "")
            if match.start() not in claimed and (not message.errnos or name in message.errnos):
                claimed[match.start()] = match.start(), match.end(), message
                first.setdefault((message, name, system), match)
                counts[message, name, system] += 1
    hits = [
        Hit(key[0], line_of(text, match), match.start(), counts[key], *key[1:])
        for key, match in first.items()
    ]
    # exo wraps every exception in the same words, which add nothing to one that is known.
    hits = [hit for hit in hits if hit.message.kind is not EXO_RUNNER_FAILED] or hits
    return tuple(sorted(hits, key=lambda hit: hit.position)), list(claimed.values())


def _placements(text: str, lowered: str) -> tuple[Placement, ...]:
    matches = sorted(
        [*_EXO_RING.finditer(lowered), *_EXO_JACCL.finditer(lowered)], key=re.Match.start
    )
    placements = []
    previous_end = 0
    for match in matches:
        flags = _EXO_FAST_SYNCH.findall(lowered, previous_end, match.start())
        previous_end = match.end()
        try:
            # Older releases logged the list with Python's quotes.
            entries = json.loads(match[3].replace("'", '"'))
            ring = parse_ring(entries, "") if match.re is _EXO_RING else None
        except (ValueError, RecursionError, InputError):
            continue
        instance = _EXO_INSTANCE.search(match[2])
        dialled = None if ring else _EXO_COORDINATOR.search(lowered, match.end(), match.end() + 400)
        placements.append(
            Placement(
                rank=int(match[1]),
                size=len(entries),
                instance=instance[1] if instance else "",
                line=line_of(text, match),
                position=match.start(),
                ring=ring,
                coordinator=Endpoint(dialled[1], int(dialled[2])) if dialled else None,
                fast_synch=flags[-1] != "0" if flags else None,
                is_joining=match is matches[-1] and not _EXO_SEQUEL.search(lowered, match.end()),
            )
        )
    return tuple(placements)
