"""Evidence of a Linux job of any size, written in the formats of /proc and ss. It is synthetic."""

import json
from dataclasses import dataclass, field

import msgspec

from ringdoctor.cluster.hostfile import LaunchFlags, parse_cluster
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.facts.examination import DiagnoseSettings

PID = 700
_STARTED_TICKS = 5000
_AWAITS_FUTURE = "202 0x7f00 0x0 0x80000000 0x0 0x0 0x0 0x7ffe 0x7f10"


@dataclass
class Scene:
    """Every rank polls a socket, except where a field says otherwise."""

    size: int = 4
    quiet_s: float = 60
    asleep: set = field(default_factory=set)
    computing: set = field(default_factory=set)
    # Ranks with a thread that copies a file, and so is as busy in the kernel as a socket worker.
    copying: set = field(default_factory=set)
    # Whether /proc shows each thread's system call. Yama's default forbids it.
    syscalls: bool = True
    # Ranks whose pid belongs to another process by the time that it is read.
    reused: set = field(default_factory=set)
    # What waits in the Recv-Q of a rank that is outside the collective.
    unread_bytes: int = 4096
    interval_s: float = 1
    moving: bool = False
    # In a job that moves, the ranks whose counters do not.
    still: set = field(default_factory=set)
    # In a job that moves, the ranks whose Recv-Q only fills.
    not_reading: set = field(default_factory=set)
    # Ranks whose main thread and stream thread are runnable in turn, and get little CPU.
    starved: set = field(default_factory=set)
    stopped: set = field(default_factory=set)
    # Under JACCL only a log that grows shows that the job moves.
    jaccl: bool = False
    readings: int = 2
    without_ss: bool = False
    stall_seconds: float = 30


def address(rank):
    return f"10.7.{rank // 250}.{rank % 250 + 1}"


def _stat(number, state, user_ticks, system_ticks, started=_STARTED_TICKS):
    fields = [state, 1, *[0] * 9, user_ticks, system_ticks, *[0] * 6, started]
    return f"{number} (python) {' '.join(map(str, fields))}"


def _threads(scene, rank, moment):
    busy = 100 * (moment + 1)
    started = _STARTED_TICKS + 900 * (rank in scene.reused)
    stats = [_stat(PID + n, "S", 5, 5, started) for n in range(6)]
    if rank in scene.starved:
        stats[moment % 2] = _stat(PID + moment % 2, "R", 5, 5)
    elif rank in scene.computing:
        stats[1] = _stat(PID + 1, "R", busy, 0)
    elif rank not in scene.asleep:
        stats[4] = _stat(PID + 4, "R", busy // 4, busy)
    if rank in scene.stopped:
        stats = [_stat(PID + n, "T", 5, 5) for n in range(6)]
    files = {f"/proc/{PID}/task/{PID + n}/stat": stat for n, stat in enumerate(stats)}
    waits = rank not in scene.asleep | scene.computing | scene.copying
    for n in range(6 * scene.syscalls):
        call = _AWAITS_FUTURE if waits and n == 2 else "running"
        files[f"/proc/{PID}/task/{PID + n}/syscall"] = call
    return files | {f"/proc/{PID}/fd/{3 + n}": f"socket:[{11 + n}]" for n in range(2)}


def _sockets(scene, rank, moment):
    left, right = (rank - 1) % scene.size, (rank + 1) % scene.size
    moves = scene.moving and rank not in scene.still | scene.stopped
    count = 90000 + 4096 * moment * moves
    idle_ms = 0 if moves else int((scene.quiet_s + moment) * 1000)
    unread = scene.unread_bytes * (
        rank in scene.asleep | scene.computing and len(scene.asleep) < scene.size
    )
    sent = count
    if rank in scene.not_reading:
        sent, unread = 90000, 4096 * (moment + 1)
    info = f"rto:200 bytes_acked:{sent} bytes_received:{count} lastsnd:{idle_ms} lastrcv:{idle_ms}"
    own = address(rank)
    unread_left = unread * (rank in scene.not_reading)
    return (
        "State Recv-Q Send-Q Local Address:Port Peer Address:Port\n"
        f"ESTAB {unread_left} 0 {own}:{32323 + rank} {address(left)}:50000 ino:11\n\t {info}\n"
        f"ESTAB {unread} 0 {own}:50000 {address(right)}:{32323 + right} ino:12\n\t {info}\n"
    )


def evidence_of(scene):
    hosts = [{"ssh": f"n{rank}", "ips": [address(rank)]} for rank in range(scene.size)]
    ring = json.dumps([[f"{address(rank)}:{32323 + rank}"] for rank in range(scene.size)])
    terms = msgspec.json.encode(DiagnoseSettings(scene.stall_seconds)).decode()
    captures = [Capture("", "examination", text=terms)]
    variable = "MLX_IBV_DEVICES" if scene.jaccl else "MLX_HOSTFILE"
    if scene.jaccl:
        ring = json.dumps([[None] * scene.size] * scene.size)
        sizes = (100, 100 + 80 * scene.moving)
        captures += [Capture("", "log-size", files={"": str(size)}) for size in sizes]
    for rank in range(scene.size):
        host = f"n{rank}"
        greeting = json.dumps({"hostname": host, "python": "/usr/bin/python3", "env": {}})
        process = {
            "/proc/uptime": "900.0 100.0",
            f"/proc/{PID}/stat": _stat(PID, "S", 5, 5),
            f"/proc/{PID}/cmdline": "python train.py",
            f"/proc/{PID}/maps": "/venv/mlx/lib/libmlx.so",
            f"/proc/{PID}/environ": f"MLX_RANK={rank}\n{variable}=/tmp/ring.json",
        }
        captures += [
            Capture(host, "connection", "reached", text=greeting),
            Capture(host, "uname", text="Linux 6.8.0 x86_64"),
            Capture(host, "proc", files=process),
            Capture(host, "group-file", str(PID), files={"/tmp/ring.json": ring}),
        ]
        for moment in range(scene.readings):
            when = {"key": str(moment), "time_s": 1.0 + moment * scene.interval_s}
            captures.append(Capture(host, "threads", files=_threads(scene, rank, moment), **when))
            if scene.without_ss:
                missing = {"command": "ss", "status": None, "error": "it is not installed"}
                captures.append(Capture(host, "ss", **missing, **when))
            else:
                captures.append(Capture(host, "ss", text=_sockets(scene, rank, moment), **when))
    cluster = parse_cluster(hosts, "hosts.json", LaunchFlags())
    return Evidence("diagnose", cluster=cluster, captures=captures)
