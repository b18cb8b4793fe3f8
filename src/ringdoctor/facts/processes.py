"""A node's MLX processes, and readings of their threads and sockets, whatever its OS."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.parse import processes, sockets
from ringdoctor.parse.processes import Process, ProcessState
from ringdoctor.parse.sockets import Socket


@dataclass(frozen=True)
class Reading:
    """One process at one moment."""

    # Readings that were taken together share it.
    key: str
    time_s: float
    # None once the process is gone.
    state: ProcessState | None
    # None if they could not be listed.
    sockets: tuple[Socket, ...] | None


@dataclass(frozen=True)
class Round:
    """One node at one moment."""

    readings: dict[int, Reading]
    # Every socket of the node, orphans of dead processes included.
    table: tuple[Socket, ...]


def find_processes(node: NodeFacts) -> list[Process] | None:
    """None if the node's processes could not be listed."""
    host, captures = node.host, node.captures
    if not node.is_mac:
        return captures.read_files(host, "proc", processes.parse_proc_processes)
    listed = captures.read(host, "ps", processes.parse_ps_processes)
    envs = captures.read(host, "ps-env", processes.parse_ps_environments) or {}
    files = captures.read(host, "lsof-files", processes.parse_lsof_files) or {}
    if listed is None:
        return None
    return [
        replace(
            process,
            env=envs.get(process.pid, {}),
            library=files.get(process.pid, {}).get("libmlx", ""),
            cwd=files.get(process.pid, {}).get("cwd", ""),
            stderr=files.get(process.pid, {}).get("2", ""),
        )
        for process in listed
    ]


def may_be_rank(process: Process) -> bool:
    """A shell that exported MLX_RANK passes it on to everything, so that alone is not enough."""
    has_rank = "MLX_RANK" in process.env or "JACCL_RANK" in process.env
    is_python = re.match(r"(?i)\S*python[\d.]*t?(?: |$)", process.command) is not None
    ours = re.search(r"\bringdoctor\b", process.command) is not None
    return bool(process.library or (has_rank and is_python and not ours))


def find_rounds(node: NodeFacts, found: list[Process]) -> list[Round]:
    """The rounds of readings that were taken since the processes were listed."""
    listing = node.captures.get(node.host, "ps" if node.is_mac else "proc")
    read = _mac_round if node.is_mac else _linux_round
    rounds = [
        read(node, capture.key, capture.time_s, found)
        for capture in node.captures.all("ps-threads" if node.is_mac else "threads", node.host)
        if listing and capture.time_s >= listing.time_s
    ]
    return [taken for taken in rounds if taken]


def _linux_round(node: NodeFacts, key: str, time_s: float, found: list[Process]) -> Round | None:
    states = node.captures.read_files(node.host, "threads", processes.parse_proc_states, key)
    table = node.captures.read(node.host, "ss", sockets.parse_ss, key)
    if states is None:
        return None
    by_inode = {socket.inode: socket for socket in table or ()}
    readings = {}
    for process in found:
        state = states.get(process.pid)
        if state and state.identity != process.identity:
            state = None
        inodes = sorted(state.socket_inodes & by_inode.keys()) if state else []
        owned = None if table is None else tuple(by_inode[inode] for inode in inodes)
        readings[process.pid] = Reading(key, time_s, state, owned)
    return Round(readings, tuple(table or ()))


def _mac_round(node: NodeFacts, key: str, time_s: float, found: list[Process]) -> Round | None:
    host, captures = node.host, node.captures
    letters = captures.read(host, "ps-states", processes.parse_ps_states, key)
    states = captures.read(host, "ps-threads", processes.parse_ps_threads, key) if letters else {}
    if letters is None or states is None:
        return None
    listed = captures.read(host, "lsof", sockets.parse_lsof_sockets, key)
    table = captures.read(host, "netstat", sockets.parse_netstat, key)
    counters = table or captures.read(host, "nettop", sockets.parse_nettop, key) or []
    by_ends = {(socket.local, socket.peer): socket for socket in counters}
    owned: dict[int | None, list[Socket]] = defaultdict(list)
    # netstat's pid is only the socket's last user, so lsof is trusted first.
    for socket in listed or table or ():
        counted = by_ends.get((socket.local, socket.peer), socket)
        owned[socket.pid].append(
            replace(socket, received_bytes=counted.received_bytes, sent_bytes=counted.sent_bytes)
        )
    readings = {}
    for process in found:
        letter, age_s = letters.get(process.pid, ("Z", 0.0))
        # A process that has become younger has given its pid to another.
        alive = letter != "Z" and age_s >= process.age_s
        # ps lists no threads of a process that it may not inspect.
        state = states.get(process.pid, ProcessState(())) if alive else None
        if state and letter == "T":
            state = ProcessState(tuple(replace(thread, state="T") for thread in state.threads))
        known = listed is not None or table is not None
        readings[process.pid] = Reading(
            key, time_s, state, tuple(owned[process.pid]) if known else None
        )
    return Round(readings, tuple(table or ()))
