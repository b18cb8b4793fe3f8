"""Stack dumps of `sample`, pystack, gdb and py-spy, whole or in the excerpts that people paste."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from ringdoctor.knowledge.frames import (
    RECORDER_FRAME,
    RING_OPS,
    WORKERS,
    Doing,
    classify,
    polled_call,
    sleeps_in,
)
from ringdoctor.parse.stack_excerpts import excerpt_stacks
from ringdoctor.text import plain

# `sample` indents two columns a level, and one C++ name can take a thousand.
_MAX_LINE_CHARS = 4000
# The innermost frames tell what a thread does, and a bound keeps deep recursion cheap.
_CALLERS_KEPT = 40
# A pasted dump may have a quote mark or a log's prefix before each line, so none is anchored.
_SAMPLE_THREAD = re.compile(r"(?<!\d)(\d{1,9}) Thread_(\d+|<multiple>)")
_SAMPLE_FRAME = re.compile(r"(?<!\S)(\d{1,9}) (\S.*)")
_PYSTACK_THREAD = re.compile(r"Traceback for thread (\d+)")
_PYSTACK_FRAME = re.compile(r'\((C|Python)\) File "([^"]*)", line (\d+), in (.*)')
_GDB_THREAD = re.compile(r"Thread \d+ \((?:Thread \w+ \()?(?:LWP|process) (\d+)")
_GDB_FRAME = re.compile(r"#\d+ +(?:0x\w+ in )?(.*)")
# Not ` ()>`, which ends a function type inside a C++ name.
_GDB_ARGUMENTS = re.compile(r" \(\w+=| \(\)(?: at | from |$)")
_PY_SPY_THREAD = re.compile(r"Thread (\w+) \((?:idle|active)")
_PY_SPY_LINE = re.compile(r"(?<!\S)(\S+) \(([^()]+\.py|<[\w. ]+>):(\d+)\)")
_PROCESS = re.compile(r"Analysis of sampling .{0,99}\(pid \d+\)|Process \d+: ")
_SAMPLE_END = re.compile(r"Total number in stack|Sort by top of stack|Binary Images:")
_BETWEEN_CALLS = (Doing.STREAM_IDLE, Doing.FENCE_SPIN, Doing.FENCE_SLOW)
_LIBRARY_PATH = re.compile(r"site-packages/|/lib/python|^<frozen")
# py-spy gives no directories.
_WAITS = re.compile(r"(?:^|/)(?:threading|queue|selectors|socket|socketserver)\.py:")


@dataclass(frozen=True)
class ThreadStack:
    # Outermost first. For `sample`, the path that was seen most.
    frames: tuple[str, ...]
    # Python frames as `file:line in function`, outermost first.
    python: tuple[str, ...] = ()
    # The share of `sample`'s samples that agree on what it is doing.
    share: float = 1.0
    # The kernel's id of the thread, where the dump gives it.
    number: int = field(default=0, repr=False, compare=False)
    # Whether `sample` saw it both inside a collective and past it.
    passes_collectives: bool = field(default=False, repr=False)

    @cached_property
    def doing(self) -> Doing:
        return classify(self.frames)


@dataclass(frozen=True)
class Dump:
    """One process."""

    threads: tuple[ThreadStack, ...]
    # Whether every thread is shown. py-spy leaves out those that Python did not start.
    whole: bool

    def find(self, *doings: Doing) -> list[ThreadStack]:
        return [thread for thread in self.threads if thread.doing in doings]

    @property
    def is_mlx(self) -> bool:
        return any(thread.doing is not Doing.OTHER for thread in self.threads)

    @property
    def is_asleep(self) -> bool:
        """Whether `sample` found every thread in a wait."""
        return all(thread.frames and sleeps_in(thread.frames[-1]) for thread in self.threads)

    @property
    def workers(self) -> int:
        return len(self.find(*WORKERS))

    @property
    def polling_workers(self) -> list[int]:
        """Their positions among the workers, oldest first."""
        # In a whole dump, a worker that is not in its condition wait is running its loop.
        busy = (Doing.WORKER_BUSY, Doing.WORKER) if self.whole else (Doing.WORKER_BUSY,)
        return [n for n, worker in enumerate(self.find(*WORKERS)) if worker.doing in busy]

    @property
    def call(self) -> str:
        """The collective that the rank is in, if any."""
        return next(filter(None, (_call(t.doing, t.frames) for t in self.threads)), "")

    @property
    def passes_collectives(self) -> bool:
        return any(thread.passes_collectives for thread in self.threads)

    @property
    def python_line(self) -> str:
        """The innermost line of the thread that drives MLX, and the user's own line above it."""
        threads = [
            replace(thread, python=python)
            for thread in self.threads
            if (python := tuple(p for p in thread.python if not p.startswith(RECORDER_FRAME)))
        ]
        driving = [t for t in threads if t.doing is not Doing.OTHER or "mlx" in "".join(t.python)]
        driver = max(driving or threads[:1], key=_claim_to_drive, default=None)
        if driver is None:
            return ""
        own = [line for line in driver.python if not _LIBRARY_PATH.search(line)]
        inner = driver.python[-1]
        return inner if not own or own[-1] == inner else f"{inner}, called from {own[-1]}"

    def with_python_of(self, other: "Dump") -> "Dump":
        """Add the Python frames of another dump of the same process, thread by thread."""
        python = {thread.number: thread.python for thread in other.threads if thread.number}
        threads = (replace(t, python=t.python or python.get(t.number, ())) for t in self.threads)
        return Dump(tuple(threads), self.whole)


def _claim_to_drive(thread: ThreadStack) -> tuple[bool, bool, int]:
    """A server's request handler has a deep stack, and only waits for the thread that generates."""
    is_handler = any("socketserver.py:" in line for line in thread.python)
    stands_by = is_handler and _WAITS.search(thread.python[-1]) is not None
    return thread.doing is not Doing.OTHER, not stands_by, len(thread.python)


def parse_dumps(text: str) -> list[Dump]:
    """A text may hold the dumps of several processes."""
    lines = [line[:_MAX_LINE_CHARS] for line in plain(text).split("\n")]
    starts = [0, *(n for n, line in enumerate(lines) if _PROCESS.search(line)), len(lines)]
    dumps = [_parse_dump(lines[start:end]) for start, end in pairwise(starts)]
    return [dump for dump in dumps if dump.threads]


def _parse_dump(lines: list[str]) -> Dump:
    text = "\n".join(lines)
    if any(map(_sample_frame, lines)):
        end = next((n for n, line in enumerate(lines) if _SAMPLE_END.search(line)), None)
        (_, headless), *sections = _sections(lines[:end], _SAMPLE_THREAD)
        # Under a heading, several roots are one thread's: sample cannot always unwind it.
        trees = [(0, tree) for tree in _sample_trees(headless)]
        trees += [(number, _merged(_sample_trees(section))) for number, section in sections]
        threads = [replace(_commonest(tree), number=number) for number, tree in trees if tree]
        whole = "Call graph:" in text and end is not None
    elif _PYSTACK_FRAME.search(text):
        threads = [_pystack_thread(*section) for section in _sections(lines, _PYSTACK_THREAD)]
        whole = _shows_native_threads(text) and _all_unwound(threads[1:])
    elif _GDB_THREAD.search(text) or re.search(r"#\d+ +0x\w+ in ", text):
        threads = [_gdb_thread(*section) for section in _sections(lines, _GDB_THREAD)]
        whole = _shows_native_threads(text) and _all_unwound(threads[1:])
    elif _PY_SPY_THREAD.search(text):
        threads = [_py_spy_thread(*section) for section in _sections(lines, _PY_SPY_THREAD)[1:]]
        whole = False
    else:
        threads, whole = [ThreadStack(frames) for frames in excerpt_stacks(lines)], False
        # Any text may hold a C++ name or an IPv6 address, so only MLX's frames make it a stack.
        if all(thread.doing is Doing.OTHER for thread in threads):
            threads = []
    return Dump(tuple(thread for thread in threads if thread.frames or thread.python), whole)


def _shows_native_threads(text: str) -> bool:
    """The ring has a pool. The other backends leave MLX only its stream and CUDA workers."""
    others = "SocketThread::" not in text and "RingGroup::" not in text.replace("jaccl::Ring", "")
    return "ThreadPool::" in text or (others and "::thread_fn" in text)


def _all_unwound(threads: list[ThreadStack]) -> bool:
    """A thread whose stack could not be followed may be the worker that seems to be missing."""
    return bool(threads) and all(t.doing is not Doing.OTHER or len(t.frames) > 2 for t in threads)


def _sections(lines: list[str], heading: re.Pattern[str]) -> list[tuple[int, list[str]]]:
    """Each thread's number and the lines under its heading, oldest thread first."""
    sections: list[tuple[int, list[str]]] = [(-1, [])]
    for line in lines:
        if match := heading.search(line):
            number = match[match.lastindex or 0]
            sections.append((int(number[:18]) if number.isdecimal() else 0, []))
        else:
            sections[-1][1].append(line)
    return sorted(sections, key=lambda pair: pair[0])


def _sample_frame(line: str) -> re.Match[str] | None:
    frame, library_follows, _ = line.partition(" (in ")
    return _SAMPLE_FRAME.search(frame.rstrip()) if library_follows else None


def _sample_trees(lines: list[str]) -> list[Counter[tuple[str, ...]]]:
    """For each root, the samples of each path.

    Depth is the column of the count, and a frame's count includes its children's.
    """
    trees: list[Counter[tuple[str, ...]]] = []
    path: list[tuple[int, tuple[str, ...]]] = []
    for match in filter(None, map(_sample_frame, lines)):
        while path and path[-1][0] >= match.start():
            path.pop()
        if not path:
            trees.append(Counter())
        above = path[-1][1] if path else ()
        frames = (*above[-_CALLERS_KEPT:], match[2])
        trees[-1][frames] += int(match[1])
        trees[-1][above] -= int(match[1])
        path.append((match.start(), frames))
    # Unary plus drops the paths with no samples of their own.
    return [+tree for tree in trees]


def _merged(trees: list[Counter[tuple[str, ...]]]) -> Counter[tuple[str, ...]]:
    total: Counter[tuple[str, ...]] = Counter()
    for tree in trees:
        total.update(tree)
    return total


def _commonest(paths: Counter[tuple[str, ...]]) -> ThreadStack:
    doings = {frames: classify(frames) for frames in paths}
    totals: Counter[Doing] = Counter()
    for frames, count in paths.items():
        totals[doings[frames]] += count
    doing, count = totals.most_common(1)[0]
    frames = max((f for f in paths if doings[f] is doing), key=paths.__getitem__)
    # A sample that could not be unwound is in no known place, and so proves no movement.
    calls = {_call(its_doing, path) for path, its_doing in doings.items()} - {""}
    passes = len(calls) > 1 or (bool(calls) and not totals.keys().isdisjoint(_BETWEEN_CALLS))
    return ThreadStack(frames, share=count / paths.total(), passes_collectives=passes)


def _call(doing: Doing, frames: tuple[str, ...]) -> str:
    if doing in RING_OPS:
        return doing.value.removeprefix("in ")
    return polled_call(frames) if doing in (Doing.JACCL_POLL, Doing.MPI_POLL) else ""


def _pystack_thread(number: int, lines: list[str]) -> ThreadStack:
    found = [match.groups() for match in map(_PYSTACK_FRAME.search, lines) if match]
    return ThreadStack(
        frames=tuple(name.rsplit(" (/", 1)[0] for kind, _, _, name in found if kind == "C"),
        python=tuple(f"{file}:{n} in {name}" for kind, file, n, name in found if kind == "Python"),
        number=number,
    )


def _gdb_thread(number: int, lines: list[str]) -> ThreadStack:
    found = [match[1] for match in map(_GDB_FRAME.search, lines) if match]
    frames = tuple(_GDB_ARGUMENTS.split(frame)[0] for frame in reversed(found))
    return ThreadStack(frames, number=number)


def _py_spy_thread(number: int, lines: list[str]) -> ThreadStack:
    matches = [(line.strip(), _PY_SPY_LINE.search(line)) for line in reversed(lines)]
    return ThreadStack(
        frames=tuple(line for line, match in matches if line and not match),
        # Without a method's class, as pystack names it, since ranks are compared by their lines.
        python=tuple(f"{m[2]}:{m[3]} in {m[1].rpartition('.')[2]}" for _, m in matches if m),
        number=number,
    )
