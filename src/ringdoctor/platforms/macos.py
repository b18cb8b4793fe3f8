"""macOS."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ringdoctor.evidence import Capture
from ringdoctor.parse.processes import Process, ProcessState
from ringdoctor.parse.sockets import Socket
from ringdoctor.platforms.platform import NodeReading, Platform, Reading
from ringdoctor.sources.captures import NodeCaptures
from ringdoctor.sources.threads import (
    OWNED_SOCKETS,
    PROCESS_STATES,
    SOCKET_COUNTERS,
    SOCKETS,
    THREADS,
)


class MacOS(Platform):
    name = "macos"
    has_metal = True
    has_thunderbolt_rdma = True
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
        sockets = _sockets_by_pid(node, key)
        readings = {
            process.pid: Reading(
                key,
                threads.time_s,
                _state(process, letters.get(process.pid), states.get(process.pid)),
                None if sockets is None else tuple(sockets[process.pid]),
            )
            for process in processes
        }
        return NodeReading(readings, tuple(node.read(SOCKETS, key) or ()))

    def set_mtu_command(self, interface: str, mtu: int) -> tuple[str, ...]:
        return "sudo", "networksetup", "-setMTU", interface, str(mtu)

    def wifi_off_command(self, interface: str) -> tuple[str, ...]:
        return "networksetup", "-setairportpower", interface, "off"


def _sockets_by_pid(node: NodeCaptures, key: str) -> dict[int | None, list[Socket]] | None:
    listed, table = node.read(OWNED_SOCKETS, key), node.read(SOCKETS, key)
    if listed is None and table is None:
        return None
    counters = table or node.read(SOCKET_COUNTERS, key) or []
    by_ends = {(socket.local, socket.peer): socket for socket in counters}
    owned: dict[int | None, list[Socket]] = defaultdict(list)
    # netstat's pid is only the socket's last user, so lsof is trusted first.
    for socket in listed or table or ():
        counted = by_ends.get((socket.local, socket.peer), socket)
        owned[socket.pid].append(
            replace(socket, received_bytes=counted.received_bytes, sent_bytes=counted.sent_bytes)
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
