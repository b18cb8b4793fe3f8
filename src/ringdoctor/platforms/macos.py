"""macOS."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from ipaddress import IPv4Interface
from itertools import chain, count

from ringdoctor.evidence import Capture
from ringdoctor.parse.processes import Process, ProcessState, Thread
from ringdoctor.parse.sockets import Socket
from ringdoctor.platforms.platform import NodeReading, Platform, Reading
from ringdoctor.sources.captures import NodeCaptures
from ringdoctor.sources.threads import (
    OWNED_SOCKETS,
    PAUSES,
    PROCESS_STATES,
    SOCKET_COUNTERS,
    SOCKET_WINDOWS,
    SOCKETS,
    THREADS,
)

# XNU sends nothing into a window of less than a segment, which may be a jumbo frame.
_OPEN_WINDOW_BYTES = 16 * 1024


class MacOS(Platform):
    name = "macos"
    has_metal = True
    has_thunderbolt_rdma = True
    binds_beside_wildcard = True
    dial_advice = (
        "On macOS 15 and newer, Local Network privacy gives errno 65 or 60 to a job under tmux, a "
        "LaunchAgent, a third-party terminal or an app, or one whose SSH session has ended. ping, "
        "nc and a probe over SSH can pass all the same. On the Mac that connects, allow the app "
        "or its Python in System Settings > Privacy & Security > Local Network, or start the job "
        "from Terminal."
    )

    def reading(
        self, node: NodeCaptures, threads: Capture, processes: Sequence[Process]
    ) -> NodeReading | None:
        key = threads.key
        letters = node.read(PROCESS_STATES, key)
        states = node.value(THREADS, threads) if letters else {}
        if letters is None or states is None:
            return None
        sockets, pauses = _sockets_by_pid(node, key), node.read(PAUSES, key) or {}
        readings = {
            process.pid: Reading(
                key,
                threads.time_s,
                _state(process, letters.get(process.pid), states.get(process.pid)),
                None if sockets is None else tuple(sockets[process.pid]),
                pauses.get(process.pid, 0),
            )
            for process in processes
        }
        if table := _netstat(node, key):
            return NodeReading(readings, tuple(table))
        in_use = [*(node.read(SOCKET_COUNTERS, key) or ()), *chain(*(sockets or {}).values())]
        by_ends = {(socket.local, socket.peer): socket for socket in in_use}
        return NodeReading(readings, tuple(by_ends.values()), lists_closed_sockets=False)

    def with_lasting_thread_numbers(self, readings: Sequence[Reading]) -> Sequence[Reading]:
        """ps gives threads no id, and dispatch workers come and go between the others."""
        fresh, before = count(), tuple[Thread, ...]()
        numbered = []
        for reading in readings:
            if reading.state:
                before = _renumbered(reading.state.threads, before, fresh)
                reading = replace(reading, state=replace(reading.state, threads=before))
            numbered.append(reading)
        return numbered

    def set_mtu_command(self, interface: str, mtu: int) -> tuple[str, ...]:
        return "sudo", "networksetup", "-setMTU", interface, str(mtu)

    def set_address_command(self, port: str, address: IPv4Interface) -> tuple[str, ...]:
        """A network service is named after its port, unless someone has renamed it."""
        return "sudo", "networksetup", "-setmanual", port, str(address.ip), str(address.netmask)

    def wifi_off_command(self, interface: str) -> tuple[str, ...]:
        return "networksetup", "-setairportpower", interface, "off"


def _renumbered(
    threads: Sequence[Thread], before: Sequence[Thread], fresh: Iterator[int]
) -> tuple[Thread, ...]:
    """Most threads have not run at all. Of the rest, the busiest was the busiest before."""
    earlier = sorted(before, key=_cpu_s, reverse=True)
    rows = sorted(range(len(threads)), key=lambda row: _cpu_s(threads[row]), reverse=True)
    numbers = {}
    for fits in (_is_unchanged, _may_become):
        for row in (row for row in rows if row not in numbers):
            if old := next((thread for thread in earlier if fits(thread, threads[row])), None):
                earlier.remove(old)
                numbers[row] = old.number
    return tuple(
        replace(thread, number=numbers[row] if row in numbers else next(fresh))
        for row, thread in enumerate(threads)
    )


def _is_unchanged(old: Thread, now: Thread) -> bool:
    return old.state == now.state and _may_become(old, now) and _may_become(now, old)


def _cpu_s(thread: Thread) -> float:
    return thread.user_s + thread.system_s


def _may_become(old: Thread, now: Thread) -> bool:
    return old.is_main == now.is_main and old.user_s <= now.user_s and old.system_s <= now.system_s


def _netstat(node: NodeCaptures, key: str) -> list[Socket] | None:
    """txbytes counts what enters the send buffer (uipc_socket2.c), and Linux what has left it."""
    table = node.read(SOCKETS, key)
    return table and [
        replace(s, sent_bytes=s.sent_bytes and max(s.sent_bytes - s.send_queue, 0)) for s in table
    ]


def _sockets_by_pid(node: NodeCaptures, key: str) -> dict[int | None, list[Socket]] | None:
    listed, table = node.read(OWNED_SOCKETS, key), _netstat(node, key)
    if listed is None and table is None:
        return None
    counters = table or node.read(SOCKET_COUNTERS, key) or []
    by_ends = {(socket.local, socket.peer): socket for socket in counters}
    windows = node.read(SOCKET_WINDOWS) or {}
    owned: dict[int | None, list[Socket]] = defaultdict(list)
    # netstat's pid is only the socket's last user, so lsof is trusted first.
    for socket in listed or table or ():
        counted = by_ends.get((socket.local, socket.peer), socket)
        has_room = windows.get(f"{socket.local}->{socket.peer}", 0) >= _OPEN_WINDOW_BYTES
        owned[socket.pid].append(
            replace(
                socket,
                received_bytes=counted.received_bytes,
                sent_bytes=counted.sent_bytes,
                peer_window_open=has_room or None,
            )
        )
    return owned


def _state(
    process: Process, row: tuple[str, float] | None, state: ProcessState | None
) -> ProcessState | None:
    letter, age_s = row or ("Z", 0.0)
    # A process that has become younger has given its pid to another.
    if letter == "Z" or age_s < process.age_s:
        return None
    # ps lists no threads of a process that it may not inspect.
    threads = state.threads if state else ()
    return ProcessState(tuple(replace(t, state="T") if letter == "T" else t for t in threads))
