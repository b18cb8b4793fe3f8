"""A node that lacks a part of the model that its ranks would load."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ringdoctor.checks import check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_launch, site_of, sites
from ringdoctor.facts.model import MODEL_COPY, Holder, Model, model_named, model_of, program_of
from ringdoctor.findings import NothingThere, finding, install_command, on_host, quote
from ringdoctor.knowledge.model import MODEL_UNAVAILABLE
from ringdoctor.knowledge.sharding import Sharding
from ringdoctor.majority import grouped
from ringdoctor.parse.model import CONFIG, DANGLING, INDEX
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding, Quote, Severity, Skip
from ringdoctor.text import byte_size, counted, listing

TOKENIZER = re.compile(r"tokenizer\.(?:json|model)|vocab\.json|tiktoken\.model|.*\.tiktoken")
_NO_WEIGHTS, _NO_TOKENIZER = "the weights", "the tokenizer"
_FIRST_HUB_WITH_HF = (0, 34)


class _Fault(NamedTuple):
    severity: Severity
    # Follows the nodes' names.
    words: str
    # Files that are there, and that a plain download would therefore keep.
    broken: tuple[str, ...] = ()


@check("model", uses=[MODEL_COPY], applies=has_launch)
def whole_model(facts: Facts) -> Iterator[Finding | Skip]:
    for host, site in sites(facts).items():
        if (name := model_named(site)) and facts.nodes[host].read(MODEL_COPY) is None:
            yield Skip("model", host, f"{name} could not be examined", vital=True)
        elif not name and program_of(site):
            yield NothingThere(
                "model", host, "no model was found in the command, so none was examined"
            )
    if (model := model_of(facts)) is None:
        return
    if reason := _why_not_examined(model):
        yield Skip("model", "", reason, vital=model.is_vouched_for)
        return
    faults = {h: fault for h in model.holders if (fault := _damage(model, h) or _lack(model, h))}
    for fault, holders in grouped(faults).items():
        hosts = [holder.host for holder in holders]
        yield finding(
            MODEL_UNAVAILABLE,
            f"On {listing(hosts)}, {fault.words}",
            fault.severity,
            "confirmed" if model.sharding is not Sharding.UNKNOWN else "likely",
            hosts=hosts,
            ranks=facts.ranks_on(hosts),
            evidence=[*map(_described, holders), *_good_example(model, list(faults))],
            fix="\n".join(filter(None, (_command(model, h, fault) for h in holders))),
        )


def _why_not_examined(model: Model) -> str:
    copies, name = [holder.copy for holder in model.holders], model.typical.name
    if any(copy.modelscope for copy in copies):
        return f"{name} would come from ModelScope, whose cache is not examined"
    if model.sharding is not Sharding.UNKNOWN or any(copy.shards or copy.index for copy in copies):
        return ""
    if model.is_vouched_for and not any(copy.exists and not copy.cache for copy in copies):
        return ""
    return f"no node has {name} as mlx-lm keeps a model, with weights in model*.safetensors"


def _damage(model: Model, holder: Holder) -> _Fault | None:
    """mlx-lm opens every shard that is there, needed or not, and downloads none of them again."""
    copy = holder.copy
    vital = [CONFIG, "tokenizer_config.json", *_index_if_needed(model)]
    settings = [f for f in copy.files if f.name in vital or TOKENIZER.fullmatch(f.name)]
    broken = [f for f in (*copy.shards, *settings) if f.problem not in ("", DANGLING)]
    # A download mends a dangling link, but `sharded_load` opens the shards before it downloads.
    if not copy.downloads or model.sharding in (Sharding.TENSOR, Sharding.PIPELINE):
        broken += [shard for shard in copy.shards if shard.problem == DANGLING]
    if broken:
        others = listing(file.name for file in broken[1:])
        more = f", and {others} cannot be read" if others else ""
        words = f"{broken[0].name} of {holder.name} is {_as_state(broken[0].problem)}{more}"
        return _Fault("error", words, tuple(file.name for file in broken))
    return None


def _index_if_needed(model: Model) -> list[str]:
    """A pipeline finds each rank's shards through the index."""
    return [INDEX] if model.sharding is Sharding.PIPELINE else []


def _as_state(problem: str) -> str:
    return f"unreadable ({problem})" if problem[:1].isupper() else problem


def _lack(model: Model, holder: Holder) -> _Fault | None:
    copy, name = holder.copy, holder.name
    weights = model.missing(holder, holder.ranks if model.sharding is Sharding.PIPELINE else ())
    lacking = [*_lacking_settings(model, holder), *weights]
    if not (weights or copy.shards):
        lacking.append(_NO_WEIGHTS)
    # A script may load the model on one rank only.
    certain: Severity = "error" if model.is_vouched_for else "warning"
    if not lacking:
        tensors = [tensor for shard in copy.shards for tensor in shard.lacks]
        words = f"no file of {name} has {listing(tensors)}, though its index lists them"
        return _Fault("warning", words) if tensors else None
    if not copy.exists and (not copy.cache or _is_folder_elsewhere(model)):
        return _Fault(certain, f"there is no folder {name}")
    words = f"{name} lacks {listing(lacking)}" if copy.exists else f"{name} is not in the cache"
    if copy.downloads:
        return _download(model, holder, words, weights)
    if copy.offline:
        words += ", and offline mode forbids a download"
    if model.sharding is Sharding.UNKNOWN and lacking == weights and _may_be_a_stage(model, holder):
        return _Fault("warning", f"{words}: that suits only a pipeline, whose ranks need less")
    if (
        model.sharding in (Sharding.TENSOR, Sharding.PIPELINE)
        and lacking == weights
        and not copy.cache
    ):
        words += ": mlx-lm would put random weights in their place, and give wrong tokens"
    return _Fault("error" if weights and copy.shards else certain, words)


def _lacking_settings(model: Model, holder: Holder) -> list[str]:
    def has(copy_of: Holder, what: str) -> bool:
        names = copy_of.copy.by_name
        return any(map(TOKENIZER.fullmatch, names)) if what == _NO_TOKENIZER else what in names

    wanted = [CONFIG, _NO_TOKENIZER, *_index_if_needed(model)]
    # Another program may keep them elsewhere, and a tokenizer's own code may name its file freely.
    sure = [
        what for what in wanted if model.sharding is not Sharding.UNKNOWN and what != _NO_TOKENIZER
    ]
    described = any(re.fullmatch(r"tokenizer_config\.json|.*\.py", n) for n in holder.copy.by_name)
    if model.sharding is not Sharding.UNKNOWN and not described:
        sure.append(_NO_TOKENIZER)
    return [
        what
        for what in wanted
        if not has(holder, what) and (what in sure or any(has(h, what) for h in model.holders))
    ]


def _is_folder_elsewhere(model: Model) -> bool:
    """Where `models/qwen` is missing, mlx-lm takes it for the name of a repo."""
    return any(holder.copy.exists and not holder.copy.cache for holder in model.holders)


def _may_be_a_stage(model: Model, holder: Holder) -> bool:
    """Of any rank, since the job may list its nodes in another order."""
    ranks = range(model.size if 1 < model.size <= model.layers else 0)
    return any(not model.missing(holder, [rank]) for rank in ranks)


def _download(model: Model, holder: Holder, words: str, weights: Sequence[str]) -> _Fault:
    size_bytes = sum(sum(model.contents.get(name, {}).values()) for name in weights)
    # An unfinished download may already have taken its room.
    if size_bytes > holder.copy.free_bytes and not holder.copy.unfinished:
        severity: Severity = "warning" if model.sharding is Sharding.UNKNOWN else "error"
        words += f", and the disk has no room for the {byte_size(size_bytes)} to download"
        return _Fault(severity, words)
    amount = byte_size(size_bytes) if size_bytes else "it"
    return _Fault("warning", f"{words}: the job would first have to download {amount}")


def _described(holder: Holder) -> Quote:
    copy = holder.copy
    whole = [shard for shard in copy.shards if shard.digest]
    state = f"{counted(len(whole), 'whole shard')}, {byte_size(sum(s.size for s in whole))}"
    state = state if copy.exists else "no such folder"
    if copy.unfinished:
        state += f", {counted(copy.unfinished, 'unfinished download')}"
    return quote(holder.host, "model", f"{copy.folder}: {state}")


def _good_example(model: Model, faulty: Sequence[Holder]) -> list[Quote]:
    return [_described(model.typical)] if model.typical not in faulty else []


def _command(model: Model, holder: Holder, fault: _Fault) -> str:
    """For a repo. Which way a folder can be copied between two nodes is not known."""
    site = site_of(holder.node)
    if not (holder.copy.cache and site and site.python) or _is_folder_elsewhere(model):
        return ""
    mlx = holder.node.mlx
    # Bundles of earlier releases list no packages.
    versions = {found.name: found.version for found in mlx.packages} if mlx else {}
    hub = version_tuple(versions.get("huggingface-hub", ""))
    name = "huggingface-cli" if hub and hub < _FIRST_HUB_WITH_HF else "hf"
    program = posixpath.join(posixpath.dirname(site.python), name)
    again = [*fault.broken, "--force-download"] if fault.broken else []
    arguments = ["download", holder.name, *again, "--cache-dir", holder.copy.cache]
    steps = [install_command(holder.host, mlx, "huggingface_hub")] if versions and not hub else []
    return "\n".join([*steps, on_host(holder.host, "env", "HF_HUB_OFFLINE=0", program, *arguments)])
