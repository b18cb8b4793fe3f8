"""What a node shows of why its rank is slow."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ringdoctor.command_lines.allowed import LAUNCHER
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.facts.power import slowdowns
from ringdoctor.facts.profile import Profile
from ringdoctor.facts.ranks import Rank
from ringdoctor.facts.threads import Interval
from ringdoctor.findings import quote
from ringdoctor.recognition import is_exo
from ringdoctor.report.model import Quote
from ringdoctor.sources.gpu_look import last_look
from ringdoctor.sources.profile import BUSY_CORES, USAGE, Usage
from ringdoctor.text import byte_size

_CHIP = re.compile(r"Apple M(\d+)(?: (Pro|Max|Ultra))?")
_TIERS = (None, "Pro", "Max", "Ultra")
# Major page faults. Reading mapped files causes some as well.
_PAGING_PER_S = 50
# Of its threads' busy time, what a rank that has to share its cores spends queued for one.
_QUEUED_SHARE = 0.25
# A rank's layers or memory must exceed every other's by this to count as a larger share.
_LARGER_SHARE_RATIO = 1.15
_LEAST_MODEL_BYTES = 1 << 30
_MOVING_LAYERS = (
    "Moving layers to other ranks shortens a prefill, where the stages overlap. It speeds up "
    "decoding only if those nodes are faster."
)


class Reason(NamedTuple):
    words: str
    evidence: Quote
    fix: str


def reasons_for(rank: Rank, others: Sequence[Rank], profile: Profile) -> Iterator[Reason]:
    node = profile.facts.nodes[rank.host]
    peers = [profile.facts.nodes[other.host] for other in others]
    # What the node also does to a rank that keeps up cannot be the reason.
    if all(other.host != rank.host for other in others):
        yield from _competing_processes(rank, node, profile)
    yield from _swapping(rank, node)
    for state in slowdowns(node):
        if not all(state in slowdowns(peer) for peer in peers):
            said = quote(node.host, "power", state)
            yield Reason(f"{node.host} is slowed by {state}", said, "")
    yield from _weaker_chip(node, peers)
    yield from _more_layers(rank, others, profile)


def _usage_of(rank: Rank, node: NodeFacts) -> Usage | None:
    return next((u for u in node.read(USAGE) or () if u.pid == rank.process.pid), None)


def _needed_by_job(node: NodeFacts, profile: Profile) -> set[int]:
    """Nobody must be told to end these. mlx.launch spins on a core for as long as the job runs."""
    ranks = [rank.process for rank in profile.job.ranks if rank.host == node.host]
    listed = sorted(node.processes or (), key=lambda process: -process.age_s)
    family = {rank.pid for rank in ranks}
    for process in listed:
        if process.parent in family:
            family.add(process.pid)
    launchers = (p.pid for p in listed if LAUNCHER.search(p.command) or is_exo(p))
    return {*family, *launchers, *(rank.parent for rank in ranks)}


def _competing_processes(rank: Rank, node: NodeFacts, profile: Profile) -> Iterator[Reason]:
    ours = _needed_by_job(node, profile)
    look = last_look(node.captures)
    found = [
        (pid, look.name_of(pid), f"{share:.0%} of the GPU")
        for pid, share in (look.workers or {}).items()
    ]
    if _is_short_of_cores(Interval.between(*profile.span(profile.active)[rank])):
        busy = sorted(node.read(USAGE) or (), key=lambda usage: usage.cores, reverse=True)
        found += [
            (u.pid, u.name, f"{u.cores:.0%} of a core") for u in busy if u.cores >= BUSY_CORES
        ]
    for pid, name, use in [rival for rival in found if rival[0] not in ours][:2]:
        yield Reason(
            f"{name or 'Another process'} (pid {pid}) takes {use} on {node.host}",
            quote(node.host, "processes", f"{pid} {name}: {use}"),
            f"If {name or 'the process'} (pid {pid}) on {node.host} can wait, pause or end it.",
        )


def _is_short_of_cores(interval: Interval) -> bool:
    """macOS does not count the time in the queue, so there it may always be."""
    if all(change.now.runnable_s is None for change in interval.changes):
        return True
    busy_s = sum(change.busy_s for change in interval.changes)
    return busy_s - sum(change.cpu_s for change in interval.changes) > _QUEUED_SHARE * busy_s


def _swapping(rank: Rank, node: NodeFacts) -> Iterator[Reason]:
    memory, usage = node.memory, _usage_of(rank, node)
    faults = usage.major_faults_per_s if usage else 0
    if memory and (memory.under_pressure or (faults >= _PAGING_PER_S and memory.swap_used_bytes)):
        figures = f"{byte_size(memory.swap_used_bytes)} swapped"
        figures += f", {faults:.0f} major faults a second" if faults else ""
        yield Reason(
            f"{node.host} is {'swapping' if memory.swap_used_bytes else 'short of memory'}",
            quote(node.host, "memory", figures),
            f"Free memory on {node.host}, or use a smaller model, batch or context.",
        )


def _weaker_chip(node: NodeFacts, peers: Sequence[NodeFacts]) -> Iterator[Reason]:
    def power(chip: re.Match[str]) -> tuple[int, int]:
        """A tier about doubles the GPU's cores, which a generation does not."""
        return _TIERS.index(chip[2]), int(chip[1])

    chips = list(filter(None, (_CHIP.match(peer.hardware) for peer in peers)))
    own = _CHIP.match(node.hardware)
    if own and chips and power(own) < power(next_weakest := min(chips, key=power)):
        yield Reason(
            f"{node.host}'s {own[0]} is a weaker chip than the {next_weakest[0]}",
            quote(node.host, "sysctl", node.hardware),
            f"Give {node.host} less of the work, or leave it out if the model fits without it.",
        )


def _more_layers(rank: Rank, others: Sequence[Rank], profile: Profile) -> Iterator[Reason]:
    most = max(profile.layers.get(other, 0) for other in others)
    if 0 < _LARGER_SHARE_RATIO * most < (mine := profile.layers.get(rank, 0)):
        said = quote(rank.host, "exo", f"{mine} layers")
        yield Reason(f"It runs {mine} layers, and no other more than {most}", said, _MOVING_LAYERS)
    elif profile.is_pipeline is not False and not profile.layers:
        usages = (_usage_of(r, profile.facts.nodes[r.host]) for r in (rank, *others))
        held, *rest = (usage.resident_kib * 1024 if usage else 0 for usage in usages)
        if min(rest) and held > max(_LARGER_SHARE_RATIO * max(rest), _LEAST_MODEL_BYTES):
            figures = f"{byte_size(held)}, and no other more than {byte_size(max(rest))}"
            said = quote(rank.host, "processes", f"{byte_size(held)} resident")
            yield Reason(f"It may run more layers: it holds {figures}", said, _MOVING_LAYERS)
