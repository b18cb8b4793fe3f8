"""Proving which ranks a command started, and remembering them."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ringdoctor.cluster.hostfile import ring_of
from ringdoctor.cluster.model import Ring
from ringdoctor.environment import PLACEMENT, RANK_VARIABLES
from ringdoctor.evidence import Capture
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.ownership import ownership_capture
from ringdoctor.facts.ranks import AGE_ROUNDING_S, Rank
from ringdoctor.parse.processes import Process
from ringdoctor.remote.family import Client, Family, Relatives
from ringdoctor.remote.fleet import Fleet
from ringdoctor.remote.logins import Connection, read_logins
from ringdoctor.remote.node import Node, clock_s
from ringdoctor.transport.local import is_this_machine

# The answer of ps is stamped late.
_AGE_ERROR_S = 10.0
# What make_launch_script writes, in mlx/_distributed_utils/launch.py.
_RING_IN_SCRIPT = re.compile(r"echo '([^']*)' >\$\w+; export MLX_HOSTFILE=")
_SETTING = re.compile(rf"\b({'|'.join(PLACEMENT)})='?([^\s;'$\"]+)")
_RANK_NAMES = set(RANK_VARIABLES)
# mlx.launch makes new files for each rank that it starts, so these tell its launches apart.
_OF_ONE_LAUNCH = ("MLX_HOSTFILE", "MLX_IBV_DEVICES")


@dataclass(frozen=True)
class SshStart:
    """The rank that an ssh command line starts."""

    client: Client
    settings: dict[str, str]
    ring: Ring | None

    def may_be(self, process: Process, host: str) -> bool:
        named = any(host in (word, word.rpartition("@")[2]) for word in self.client.argv[1:])
        return named and self.settings.items() <= process.env.items()

    def fits(self, rank: Rank, host: str) -> bool:
        return self.may_be(rank.process, host) and self.ring in (None, rank.ring)


def starts_of(clients: Sequence[Client]) -> list[SshStart]:
    """Of those that name both a rank and its group."""
    starts = []
    for client in clients:
        line = " ".join(client.argv)
        settings, listed = dict(_SETTING.findall(line)), _RING_IN_SCRIPT.search(line)
        ring = ring_of(listed[1]) if listed else None
        if settings.keys() & _RANK_NAMES and (ring or settings.keys() - _RANK_NAMES):
            starts.append(SshStart(client, settings, ring))
    return starts


def came_through(login: Connection | None, clients: Sequence[Client]) -> bool:
    return any(login in client.connections and not client.is_shared for client in clients)


@dataclass(frozen=True)
class Newcomers:
    """What began on one node after the command did."""

    # All that the node is called.
    names: Sequence[str]
    ranks: Sequence[Rank]
    # Those with a rank's variables, whether or not they have loaded MLX yet.
    processes: Sequence[Process]
    logins: Mapping[int, Connection]

    def launch_of(self, process: Process) -> tuple[object, ...]:
        return self.logins.get(process.pid), *map(process.env.get, _OF_ONE_LAUNCH)


def is_only_fit(rank: Rank, new: Newcomers, relatives: Relatives) -> bool:
    """For a connection that is shared, or that changes on its way: ControlMaster, a proxy, NAT."""
    login = new.logins.get(rank.process.pid)
    rivals = starts_of(relatives.other_clients)
    if login is None or any(start.fits(rank, name) for start in rivals for name in new.names):
        return False
    launches = {new.launch_of(other.process) for other in new.ranks}
    unplaced = [process for process in new.processes if new.launch_of(process) not in launches]
    return any(
        [other for other in new.ranks if start.fits(other, name)] == [rank]
        and not any(start.may_be(process, name) for process in unplaced)
        and not _would_have_matched(start.client, login)
        for start in starts_of(relatives.clients)
        for name in new.names
    )


def _would_have_matched(client: Client, login: Connection) -> bool:
    """Whether the client took the same path as the login, but is another connection."""
    return any(
        ours != login and (ours[0], *ours[2:]) == (login[0], *login[2:])
        for ours in client.connections
    )


class Ties:
    """The ranks that are proven to be the command's."""

    def __init__(self, fleet: Fleet, pid: int, started_s: float) -> None:
        # How many ranks have ever been tied.
        self.count = 0
        # Whether the command could have started ranks in a way that leaves no proof.
        self.reaches_out = False
        self._fleet = fleet
        self._family = Family(pid)
        self._earliest_s = started_s - AGE_ROUNDING_S
        # By host, when each began, by its pid and identity.
        self._tied: dict[str, dict[tuple[int, str], float]] = {}

    def update(self, facts: Facts) -> list[Capture]:
        """What has to be added to the evidence."""
        ranks = [rank for job in facts.all_jobs if job.is_distributed for rank in job.ranks]
        proven = self._prove([rank for rank in ranks if self.is_new(rank)], facts)
        self.count += len(proven)
        changes = []
        for host in facts.processes:
            now = {
                (rank.process.pid, rank.process.identity): rank.started_s
                for rank in ranks
                if rank.host == host and (rank in proven or self._is_tied(rank))
            }
            if now.keys() != self._tied.get(host, {}).keys():
                changes.append(ownership_capture(host, [pid for pid, _ in now]))
            self._tied[host] = now
        return changes

    def is_new(self, rank: Rank) -> bool:
        """An older one cannot be the command's."""
        return rank.started_s > self._earliest_s

    def _is_tied(self, rank: Rank) -> bool:
        began_s = self._tied.get(rank.host, {}).get((rank.process.pid, rank.process.identity))
        # macOS gives no identity.
        return began_s is not None and (
            bool(rank.process.identity) or abs(began_s - rank.started_s) < _AGE_ERROR_S
        )

    def _prove(self, ranks: list[Rank], facts: Facts) -> list[Rank]:
        untied = [rank for rank in ranks if rank.alive and not self._is_tied(rank)]
        if not untied:
            return []
        relatives = self._family.look(time.time())
        self.reaches_out = self.reaches_out or relatives.reaches_out

        def on(node: Node) -> list[Rank]:
            here = [rank for rank in untied if rank.host == node.host]
            if not here:
                return []
            machine = facts.nodes[node.host].machine
            # They were all listed at one moment.
            oldest_s = here[0].started_s + here[0].process.age_s - self._earliest_s
            listed = [p for p in facts.processes[node.host] if p.age_s < oldest_s]
            new = Newcomers(
                [host for host, other in facts.nodes.items() if other.machine == machine],
                [rank for rank in ranks if rank.host == node.host],
                listed,
                read_logins(node, [p.pid for p in listed]) if relatives.clients else {},
            )
            return [rank for rank in here if _is_ours(rank, new, relatives)]

        return [rank for found in self._fleet.each(on) for rank in found]


def _is_ours(rank: Rank, new: Newcomers, relatives: Relatives) -> bool:
    pid = rank.process.pid
    if pid in relatives.ages_s and any(map(is_this_machine, new.names)):
        # It may have taken its pid from the process that was listed.
        return relatives.ages_s[pid] > clock_s() - rank.started_s - _AGE_ERROR_S
    return came_through(new.logins.get(pid), relatives.clients) or is_only_fit(rank, new, relatives)
