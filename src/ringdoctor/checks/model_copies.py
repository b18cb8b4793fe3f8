"""Nodes whose copies of the model are not the same model."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from ringdoctor.checks import check
from ringdoctor.checks.model_files import TOKENIZER
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_launch
from ringdoctor.facts.model import MODEL_COPY, Holder, Model, model_of
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.job import FILE_MISMATCH
from ringdoctor.majority import grouped, odd_ones
from ringdoctor.parse.model import CONFIG, INDEX
from ringdoctor.report.model import Finding, Quote, Severity, Skip
from ringdoctor.text import byte_size, counted, listing


@check("model", uses=[MODEL_COPY], applies=has_launch)
def same_model(facts: Facts) -> Iterator[Finding | Skip]:
    if (model := model_of(facts)) is None:
        return
    holders = [h for h in model.holders if CONFIG in h.copy.by_name or h.copy.shards]
    if len(holders) < 2:
        return
    found = [*_other_layouts(model, holders), *_other_contents(model, holders)]
    revisions = {holder: holder.copy.revision for holder in holders if holder.copy.revision}
    if odd_ones(revisions):
        found = [_other_revisions(model, revisions, found)]
    yield from found
    if sampled := {shard.name for h in holders for shard in h.copy.shards if shard.sampled}:
        files = f"{counted(len(sampled), 'large file')} of {model.typical.name}"
        yield Skip(
            "model", "", f"only the size, header and sampled blocks of {files} were compared"
        )


def _mismatch(
    model: Model,
    odd: Sequence[Holder],
    among: int,
    what: str,
    severity: Severity,
    evidence: list[Quote],
) -> Finding:
    hosts, name = [holder.host for holder in odd], model.typical.name
    summary = f"On {listing(hosts)}, {name} differs from the other nodes' copy in {what}"
    if len(odd) == among:
        summary = f"The copies of {name} on {listing(hosts)} differ in {what}"
    # A script may mean its ranks to have different weights.
    severity = "warning" if severity == "error" and not model.is_vouched_for else severity
    ranks = [rank for holder in odd for rank in holder.ranks]
    return finding(FILE_MISMATCH, summary, severity, hosts=hosts, ranks=ranks, evidence=evidence)


def _one_of_each(values: Mapping[Holder, Hashable]) -> list[Holder]:
    """The odd ones come first."""
    return [alike[0] for alike in reversed(grouped(values).values())]


def _other_layouts(model: Model, holders: Sequence[Holder]) -> Iterator[Finding]:
    """mlx-lm loads every model*.safetensors, so a leftover can replace weights."""
    names = {
        holder: frozenset([*model.layout(holder), *(shard.name for shard in holder.copy.shards)])
        for holder in holders
        if holder.copy.shards
    }
    if not (odd := odd_ones(names)):
        return
    common = frozenset.intersection(*names.values())
    evidence = [
        quote(
            h.host, "model", f"{h.copy.folder}: {listing(sorted(names[h] - common)) or 'no others'}"
        )
        for h in _one_of_each(names)
    ]
    what = "which files hold its weights, so not all of them could be compared"
    yield _mismatch(model, odd, len(names), what, "warning", evidence)


def _other_contents(model: Model, holders: Sequence[Holder]) -> Iterator[Finding]:
    files = {holder: holder.copy.by_name for holder in holders}
    digests = {
        name: _digests(name, holders)
        for name in sorted({name for names in files.values() for name in names} - {INDEX})
    }
    odd_in = {name: tuple(few) for name, found in digests.items() if (few := odd_ones(found))}
    for odd, names in grouped(odd_in).items():
        names.sort(key=lambda name: not _decides_tokens(name))
        evidence = [
            quote(holder.host, "model", f"{holder.copy.folder}/{name}: {_state(holder, name)}")
            for name in names[:2]
            for holder in _one_of_each(digests[name])
        ]
        # A tokenizer can be had from either of two sets of files.
        grave = any(_decides_tokens(name) and all(digests[name].values()) for name in names)
        among = len(digests[names[0]])
        yield _mismatch(
            model, odd, among, listing(names), "error" if grave else "warning", evidence
        )


def _digests(name: str, holders: Sequence[Holder]) -> dict[Holder, str]:
    """Empty for a lesser file that a node lacks. One that it cannot do without is unavailable."""
    found = {}
    for holder in holders:
        copy = holder.copy
        file = copy.by_name.get(name)
        needed = name == CONFIG or name.endswith(".safetensors")
        if file and file.digest:
            found[holder] = file.digest
        elif not (file or needed or copy.downloads) and any(map(TOKENIZER.fullmatch, copy.by_name)):
            found[holder] = ""
    return found


def _decides_tokens(name: str) -> bool:
    return name == CONFIG or name.endswith(".safetensors") or bool(TOKENIZER.fullmatch(name))


def _state(holder: Holder, name: str) -> str:
    if (file := holder.copy.by_name.get(name)) is None:
        return "missing"
    digest = "sampled digest" if file.sampled else "digest"
    return f"{byte_size(file.size)}, {digest} {file.digest[:12]}"


def _other_revisions(
    model: Model, revisions: Mapping[Holder, str], differences: Sequence[Finding]
) -> Finding:
    severity: Severity = "info"
    what = "its revision, though the files that were compared are alike"
    if differences and all(holder.copy.downloads for holder in revisions):
        what, severity = "its revision, until each node has downloaded the newest", "warning"
    elif differences:
        what = "its revision, and offline mode keeps it so"
        severity = "error" if any(found.severity == "error" for found in differences) else "warning"
    evidence = [
        quote(h.host, "model", f"refs/main: {revisions[h]}") for h in _one_of_each(revisions)
    ]
    evidence += [line for found in differences for line in found.evidence]
    return _mismatch(model, odd_ones(revisions), len(revisions), what, severity, evidence)
