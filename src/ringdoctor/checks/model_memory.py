"""A share of the model that its node cannot hold."""

from collections.abc import Iterator
from typing import NamedTuple

from ringdoctor.checks import check
from ringdoctor.checks.memory import safe_wired_bytes, wired_limit_command
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_launch
from ringdoctor.facts.model import MODEL_COPY, Holder, Model, model_of
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.knowledge.sharding import Sharding
from ringdoctor.majority import grouped
from ringdoctor.parse.system import Memory
from ringdoctor.report.model import Finding, Severity, Skip
from ringdoctor.sources.system import MEMORY
from ringdoctor.text import byte_size, listing

MODEL_TOO_LARGE = Kind(
    "model-too-large",
    "A node's share of the model does not fit",
    "The weights alone exceed its memory, or what macOS lets the GPU wire. The rank is killed, or "
    "swaps and holds up the others. The KV cache and a training run need more on top.",
    "Use more nodes, or a smaller or more strongly quantised model.",
    Proof.STAND_IN,
    Stage.START_UP,
)

# With no limit set, macOS allows about this much, and less on small Macs.
_DEFAULT_WIRED_SHARE = 0.75

_HOW = {
    Sharding.TENSOR: "split by tensor",
    Sharding.PIPELINE: "split as a pipeline",
    Sharding.WHOLE: "all of it on every rank",
    Sharding.UNKNOWN: "assuming that the job splits it evenly",
}


class _Excess(NamedTuple):
    share_bytes: int
    severity: Severity
    # The limit that the share passes, in words.
    limit: str
    # A wired limit that holds the share and is still safe. 0 if there is none.
    enough_wired_mib: int = 0


@check("model", uses=[MODEL_COPY, MEMORY], applies=has_launch)
def fitting_model(facts: Facts) -> Iterator[Finding | Skip]:
    model = model_of(facts)
    if model is None or not model.total_bytes:
        return
    excesses = {}
    for holder in model.holders:
        if holder.node.gpu_kind == "cuda":
            yield Skip("model", holder.host, "the model was not compared with the GPU's memory")
        elif (memory := holder.node.memory) and (found := _excess(model, holder, memory)):
            excesses[holder] = found
    for excess, holders in grouped(excesses).items():
        hosts, size = [holder.host for holder in holders], byte_size(model.total_bytes)
        each = " each" if len(hosts) > 1 else ""
        commands = (wired_limit_command(host, excess.enough_wired_mib) for host in hosts)
        yield finding(
            MODEL_TOO_LARGE,
            f"{listing(hosts)} would hold {byte_size(excess.share_bytes)} of {holders[0].name}"
            f"{each} ({_HOW[model.sharding]}), which is more than {excess.limit}",
            excess.severity,
            "possible"
            if model.sharding is Sharding.UNKNOWN and excess.severity != "error"
            else "likely",
            hosts=hosts,
            ranks=facts.ranks_on(hosts),
            evidence=[quote(model.typical.host, "model", f"{size} of weights, {model.size} ranks")],
            fix="\n".join(commands) if excess.enough_wired_mib else "",
        )


def _excess(model: Model, holder: Holder, memory: Memory) -> _Excess | None:
    share_bytes = sum(model.share_bytes(holder, rank) for rank in holder.ranks)
    if share_bytes > memory.total_bytes:
        hopeless = model.sharding is not Sharding.UNKNOWN or _fits_no_way(model)
        limit = f"its {byte_size(memory.total_bytes)} of memory"
        return _Excess(share_bytes, "error" if hopeless else "warning", limit)
    limit_bytes = memory.wired_limit_bytes or _DEFAULT_WIRED_SHARE * memory.total_bytes
    if holder.node.gpu_kind != "metal" or share_bytes <= limit_bytes:
        return None
    words = (
        "its wired limit of" if memory.wired_limit_bytes else "macOS's default wired limit, about"
    )
    safe_bytes = safe_wired_bytes(memory)
    enough_mib = safe_bytes >> 20 if share_bytes < safe_bytes else 0
    return _Excess(share_bytes, "warning", f"{words} {byte_size(limit_bytes)}", enough_mib)


def _fits_no_way(model: Model) -> bool:
    """A program may give its larger nodes more."""
    memories = [holder.node.memory for holder in model.holders if holder.node.gpu_kind != "cuda"]
    all_known = sum(len(holder.ranks) for holder in model.holders) == model.size
    if not (model.is_vouched_for and all_known and len(memories) == len(model.holders)):
        return False
    return all(memories) and model.total_bytes > sum(m.total_bytes for m in memories if m)
