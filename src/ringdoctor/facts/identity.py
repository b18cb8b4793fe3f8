"""Working out each process's rank: from its environment, exo's log, or its sockets."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from ringdoctor.cluster.hostfile import decode_document, parse_ring
from ringdoctor.cluster.model import Endpoint, Ring, is_loopback
from ringdoctor.environment import FAST_SYNCH, PROBE_RING, fast_synch_on
from ringdoctor.errors import InputError
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.processes import Round, may_be_rank
from ringdoctor.facts.ranks import LEFT, RIGHT, Rank
from ringdoctor.limits import MAX_RANKS
from ringdoctor.parse.log import Placement, parse_log
from ringdoctor.parse.processes import Process
from ringdoctor.parse.sockets import ESTABLISHED, LISTEN, Socket

_EXO = re.compile(r"(?:^|[/ ])exo(?:\.main)?(?: |$)")
# A launcher numbers its ports upwards, so a rank's own port is near its neighbour's.
_NEAR_PORTS = 256

SocketKey = tuple[str, Endpoint, Endpoint]


def is_exo(process: Process) -> bool:
    return names_exo(process.command)


def names_exo(command: str) -> bool:
    return _EXO.search(command) is not None


def is_exo_runner(process: Process, listed: Sequence[Process]) -> bool:
    spawned = "--multiprocessing-fork" in process.command and bool(process.library)
    family = (other for other in listed if other.pid in (process.parent, process.pid))
    return spawned and any(map(is_exo, family))


def socket_key(host: str, local: Endpoint, peer: Endpoint) -> SocketKey:
    return host if is_loopback(local.address) else "", local, peer


def find_ranks(node: NodeFacts, listed: list[Process], rounds: list[Round]) -> list[Rank]:
    """Every MLX process of a node. Some will turn out to be in no group."""
    listed_s = node.captures.all("ps" if node.is_mac else "proc", node.host)[-1].time_s
    ranks = [
        Rank(
            node.host,
            process,
            [taken.readings[process.pid] for taken in rounds],
            listed_s - process.age_s,
        )
        for process in listed
        if may_be_rank(process)
    ]
    runners = [rank for rank in ranks if is_exo_runner(rank.process, listed)]
    for rank in ranks:
        _read_environment(rank, node)
    _place_runners(runners, node)
    return _without_relatives(ranks)


def _read_environment(rank: Rank, node: NodeFacts) -> None:
    env = rank.process.env
    number = env.get("JACCL_RANK") or env.get("MLX_RANK") or ""
    rank.number, rank.fast_synch = _count(number), fast_synch_on(env.get(FAST_SYNCH))
    if rank.number is None:
        rank.backend = ""
        return
    found = node.captures.get(node.host, "group-file", str(rank.process.pid))
    text = env.get(PROBE_RING) or next(iter(found.files.values() if found else ()), None)
    if "MLX_IBV_DEVICES" in env or "JACCL_IBV_DEVICES" in env:
        rank.backend = "jaccl"
        rank.size = _matrix_size(text)
    elif "NCCL_HOST_IP" in env:
        rank.backend = "nccl"
        rank.size = _count(env.get("MLX_WORLD_SIZE", ""))
    elif text is not None and not text.strip():
        # mlx.launch writes a blank hostfile for a ring of one.
        rank.size = 1
    elif text is not None:
        rank.ring = ring_of(text)
        rank.size = len(rank.ring) if rank.ring else None
    elif "MLX_HOSTFILE" not in env:
        rank.backend = ""


def _count(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,4}", text) and int(text) <= MAX_RANKS else None


@lru_cache(maxsize=16)  # A job's ranks share one hostfile, so it is parsed once.
def ring_of(text: str) -> Ring | None:
    try:
        return parse_ring(decode_document(text, ""), "") or None
    except InputError:
        return None


def _matrix_size(text: str | None) -> int | None:
    try:
        matrix = json.loads(text or "")
    except (ValueError, RecursionError):
        return None
    return len(matrix) if isinstance(matrix, list) and len(matrix) <= MAX_RANKS else None


def _place_runners(runners: list[Rank], node: NodeFacts) -> None:
    """exo sets MLX's variables after the runner starts, where they cannot be read."""
    log = node.captures.get(node.host, "exo-log") if runners else None
    placements = list(parse_log("\n".join(log.files.values())).placements) if log else []
    for runner in sorted(runners, key=lambda rank: rank.process.age_s):
        runner.is_exo = True
        flag = runner.process.env.get("EXO_FAST_SYNCH", "").lower()
        runner.fast_synch = flag not in ("false", "off", "0")
        ports = {
            port
            for reading in runner.readings
            for socket in reading.sockets or ()
            for port in (socket.local.port, socket.peer.port)
            if port
        }
        # A runner with no socket is between two attempts to connect, or else placed alone, for
        # which exo logs no hostfile.
        fitting = [
            p for p in placements if ports & _ports(p) or (not ports and p is placements[-1])
        ]
        if fitting and (ports or fitting[-1].size == 1 or fitting[-1].is_joining):
            placement = fitting[-1]
            placements.remove(placement)
            runner.number, runner.size, runner.ring = placement.rank, placement.size, placement.ring
            runner.backend = "ring" if placement.ring else "jaccl"
            if placement.fast_synch is not None:
                runner.fast_synch = placement.fast_synch


def _ports(placement: Placement) -> set[int | None]:
    return {e.port for entry in placement.ring or () for e in entry} | {placement.coordinator_port}


def _without_relatives(ranks: list[Rank]) -> list[Rank]:
    """A rank's wrapper and its forked helpers inherit its variables, but they are not ranks."""
    by_pid = {rank.process.pid: rank for rank in ranks}
    dropped = set()
    for child in ranks:
        parent = by_pid.get(child.process.parent)
        if parent and parent.number == child.number and not child.is_exo:
            weight = [(_connected(r), bool(r.process.library)) for r in (parent, child)]
            dropped.add(child if weight[0] >= weight[1] and child.number is not None else parent)
    return [rank for rank in ranks if rank not in dropped]


def _connected(rank: Rank) -> bool:
    return any(reading.sockets for reading in rank.readings)


def infer_sides(ranks: Sequence[Rank]) -> None:
    """For ranks whose hostfile is unknown, tell ring sockets by where they lead."""
    seen = {
        rank: {(s.local, s.peer): s for reading in rank.readings for s in reading.sockets or ()}
        for rank in ranks
    }
    owners = {socket_key(rank.host, *ends): rank for rank in ranks for ends in seen[rank]}
    unknown = [rank for rank in ranks if rank.ring is None and rank.backend in ("ring", "")]
    uses = Counter(local.port for rank in unknown for local, _ in seen[rank])
    for rank in unknown:
        serving = {socket.local.port for socket in seen[rank].values() if socket.state == LISTEN}
        sockets = [s for s in seen[rank].values() if s.peer.port and s.local.port not in serving]
        rank.inferred_sides = _sides_by_ports(sockets)
        for socket in sockets:
            other = owners.get(socket_key(rank.host, socket.peer, socket.local))
            if other and other is not rank and not _serves(other, socket.peer.port):
                # exo gives all ranks one port; elsewhere the listening port is the lower one.
                mine, theirs = socket.local.port, socket.peer.port
                accepted = (uses[mine], -mine) > (uses[theirs], -theirs)
                rank.inferred_sides[socket.local, socket.peer] = LEFT if accepted else RIGHT
        if rank.inferred_sides:
            rank.backend = "ring"


def _serves(rank: Rank, port: int) -> bool:
    return any(socket.state == LISTEN and socket.local.port == port for socket in rank.sockets)


def _sides_by_ports(sockets: list[Socket]) -> dict[tuple[Endpoint, Endpoint], str]:
    live = [s for s in sockets if min(s.local.port, s.peer.port) > 1024 or s.state != ESTABLISHED]
    pairs = [
        (left, right)
        for left in live[:64]
        for right in live[:64]
        if left is not right and abs(left.local.port - right.peer.port) <= _NEAR_PORTS
    ]
    if not pairs:
        return {}
    left, right = min(pairs, key=lambda p: (p[0].local.port != p[1].peer.port, p[0].local.port))
    return {(left.local, left.peer): LEFT, (right.local, right.peer): RIGHT}
