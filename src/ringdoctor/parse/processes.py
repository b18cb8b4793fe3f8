"""Processes and their threads: /proc on Linux, `ps` and `lsof` on macOS."""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from ringdoctor.environment import assignments
from ringdoctor.errors import ParseError
from ringdoctor.parse.proc_stat import TICKS_PER_S, ProcStat
from ringdoctor.parse.strict import strict

_PROC_PATH = re.compile(r"/proc/(\d+)/(?:task/(\d+)/)?(.+)")
# A thread's `syscall` file: the number of futex(2) on x86-64 or arm64, then its arguments.
_FUTEX = "(?:202|98)"
# libstdc++ parks a thread that awaits a std::future on a futex whose value is this waiter bit.
_FUTURE_WAIT = re.compile(rf"{_FUTEX} \S+ 0x(?:0|9|109) 0x(?:ffffffff)?80000000 ")
# futex(2) with an operation that waits and a null timeout.
_UNTIMED_WAIT = re.compile(rf"{_FUTEX} \S+ 0x(?:0|80|9|89|109|189) \S+ 0x0 ")
# Each system's other letters, as those of `Thread.state`.
_LINUX_STATES = {"t": "T", "X": "Z", "I": "S"}
_MAC_STATES = {"I": "S", "U": "D", "H": "T"}


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    age_s: float
    command: str
    env: dict[str, str] = field(default_factory=dict)
    # The mapped libmlx.
    library: str = ""
    maps_cuda: bool = False
    cwd: str = ""
    stderr: str = ""
    # With the pid, this names one process for good.
    identity: str = ""
    # Whether it is a copy of its parent that has started no program. Only Linux tells.
    forked: bool = False
    # Its network namespace, if that is another than the login's.
    own_network: str = ""


@dataclass(frozen=True)
class Thread:
    # The kernel's id on Linux; the row number on macOS, where ps gives none.
    number: int
    is_main: bool
    # R running, S asleep, D in the kernel, T stopped, Z dead.
    state: str
    user_s: float
    system_s: float
    page_faults: int = 0
    wake_ups: int = 0
    # Time on a core or queued for one. None where the kernel does not count it.
    runnable_s: float | None = None
    # The kernel function that it sleeps in, where that can be read.
    sleeps_in: str = ""
    # None where the thread's system call may not be read.
    awaits_future: bool | None = None
    # How often it has gone to sleep: its voluntary context switches. None if they were not read.
    sleeps: int | None = None
    # Whether it sleeps until another thread wakes it, with no time limit. None as above.
    parked: bool | None = None


@dataclass(frozen=True)
class ProcessState:
    threads: tuple[Thread, ...]
    identity: str = ""
    socket_inodes: frozenset[int] = frozenset()


@strict
def parse_proc_processes(files: dict[str, str]) -> list[Process]:
    """Read /proc/uptime and, by pid, stat, cmdline, cwd, fd/2 and what was kept of the rest."""
    uptime_s = float(files["/proc/uptime"].split()[0])
    network = files.get("/proc/self/ns/net")
    processes = []
    for pid, threads in _by_pid_and_thread(files).items():
        own = threads[0]
        if "stat" in own and not (stat := ProcStat(own["stat"])).is_exiting:
            mapped = own.get("maps", "").splitlines()
            processes.append(
                Process(
                    pid=pid,
                    parent=stat.parent,
                    age_s=uptime_s - stat.start_ticks / TICKS_PER_S,
                    command=own.get("cmdline", "").replace("\0", " ").strip(),
                    env=assignments(own.get("environ", "").splitlines()),
                    library=next((path for path in mapped if "libmlx" in path), ""),
                    maps_cuda="libcuda.so" in mapped,
                    cwd=own.get("cwd", ""),
                    stderr=own.get("fd/2", ""),
                    identity=str(stat.start_ticks),
                    forked=stat.is_forked,
                    own_network="" if own.get("ns/net", network) == network else own["ns/net"],
                )
            )
    return processes


@strict
def parse_proc_states(files: dict[str, str]) -> dict[int, ProcessState]:
    states = {}
    for pid, entries in _by_pid_and_thread(files).items():
        threads = tuple(
            _proc_thread(pid, tid, entries[tid])
            for tid in sorted(entries)
            if "stat" in entries[tid]
        )
        if "stat" in entries[pid] and not (stat := ProcStat(entries[pid]["stat"])).is_exiting:
            inodes = re.findall(r"socket:\[(\d+)\]", " ".join(entries[0].values()))
            states[pid] = ProcessState(threads, str(stat.start_ticks), frozenset(map(int, inodes)))
    return states


def _by_pid_and_thread(files: dict[str, str]) -> dict[int, dict[int, dict[str, str]]]:
    """Thread 0 holds the files of the process itself."""
    table: dict[int, dict[int, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for path, text in files.items():
        if match := _PROC_PATH.fullmatch(path):
            table[int(match[1])][int(match[2] or 0)][match[3]] = text
    return table


def _proc_thread(pid: int, tid: int, files: dict[str, str]) -> Thread:
    stat = ProcStat(files["stat"])
    running_ns, queued_ns, wake_ups = map(int, files.get("schedstat", "0 0 0").split())
    return Thread(
        number=tid,
        is_main=tid == pid,
        state=_LINUX_STATES.get(stat.state, stat.state),
        user_s=stat.user_ticks / TICKS_PER_S,
        system_s=stat.system_ticks / TICKS_PER_S,
        page_faults=stat.minor_faults + stat.major_faults,
        wake_ups=wake_ups,
        runnable_s=(running_ns + queued_ns) / 1e9 if queued_ns else None,
        sleeps_in=files.get("wchan", "").removeprefix("0"),
        awaits_future=bool(_FUTURE_WAIT.match(files["syscall"])) if "syscall" in files else None,
        sleeps=int(files["status"].split()[1]) if files.get("status") else None,
        parked=bool(_UNTIMED_WAIT.match(files["syscall"])) if "syscall" in files else None,
    )


@strict
def parse_ps_processes(text: str) -> list[Process]:
    """Read `ps -o pid=,ppid=,etime=,command=`."""
    rows = re.findall(r"(?m)^ *(\d+) +(\d+) +(?:(\d+)-)?([\d:]+) +(.*)", text)
    if not rows:
        raise ParseError("no process")
    return [
        Process(int(pid), int(parent), _elapsed_s(days, clock), command)
        for pid, parent, days, clock, command in rows
    ]


@strict
def parse_ps_environments(text: str) -> dict[int, dict[str, str]]:
    """Read what was kept of `ps -E`: each pid, then its allowed variables, one to a line."""
    found: dict[int, list[str]] = {}
    current: list[str] = []
    for line in text.split():
        if line.isdigit():
            current = found[int(line)] = []
        else:
            current.append(line)
    if not found:
        raise ParseError("no process")
    return {pid: assignments(lines) for pid, lines in found.items() if lines}


@strict
def parse_lsof_files(text: str) -> dict[int, dict[str, str]]:
    """Read `lsof -Ffn`: by pid, the paths of `cwd`, descriptor `2` and `libmlx`."""
    found: dict[int, dict[str, str]] = {}
    files: dict[str, str] = {}
    descriptor = ""
    for line in text.splitlines():
        if re.fullmatch(r"p\d+", line):
            files = found[int(line[1:])] = {}
        elif line.startswith("f"):
            descriptor = line[1:]
        elif line.startswith("n"):
            files["libmlx" if re.search(r"/libmlx\.\w+$", line) else descriptor] = line[1:]
    if text.strip() and not found:
        raise ParseError("no process record")
    return found


@strict
def parse_ps_threads(text: str) -> dict[int, ProcessState]:
    """Read `ps -M`. The rows after a process's first leave USER, TT and COMMAND blank."""
    if not text.startswith("USER"):
        raise ParseError("no header")
    row = r"(?m)^\S* +(\d+) +(?:\S+ +)?[\d.]+ +([A-Z?])\S* +\d+[A-Z?]? +([\d:.]+) +([\d:.]+)"
    rows = re.findall(row, text)
    # A row that was passed over would look like a thread, or a process, that has ended.
    if len(rows) != text.strip().count("\n"):
        raise ParseError("a row is not a thread's")
    threads: dict[int, list[Thread]] = defaultdict(list)
    for pid, state, system, user in rows:
        number = len(threads[int(pid)])
        letter = _MAC_STATES.get(state, state)
        threads[int(pid)].append(
            Thread(number, number == 0, letter, clock_seconds(user), clock_seconds(system))
        )
    return {
        pid: ProcessState(tuple(found)) for pid, found in threads.items() if found[0].state != "Z"
    }


@strict
def parse_ps_states(text: str) -> dict[int, tuple[str, float]]:
    """Read `ps -o pid=,stat=,etime=`: each state letter and age. No match prints nothing."""
    rows = re.findall(r"(?m)^ *(\d+) +([A-Z?])\S* +(?:(\d+)-)?([\d:]+)", text)
    if text.strip() and not rows:
        raise ParseError("no process")
    return {int(pid): (state, _elapsed_s(days, clock)) for pid, state, days, clock in rows}


def _elapsed_s(days: str, clock: str) -> float:
    """Of the two parts of ps's etime, which is `[DD-][HH:]MM:SS`."""
    return int(days or 0) * 24 * 3600 + clock_seconds(clock)


def clock_seconds(clock: str) -> float:
    return float(sum(float(part) * 60**n for n, part in enumerate(reversed(clock.split(":")))))
