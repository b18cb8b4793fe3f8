"""A model that cannot be split among these ranks as the job would split it."""

from collections.abc import Callable, Iterator

from ringdoctor.checks import check
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import has_launch
from ringdoctor.facts.model import MODEL_COPY, Model, model_of
from ringdoctor.findings import finding, install_command, quote
from ringdoctor.knowledge.model import MODEL_UNAVAILABLE, SHARD_NOT_DIVISIBLE
from ringdoctor.knowledge.sharding import DIVIDED, Sharding, counts
from ringdoctor.report.model import Finding, Severity, Skip
from ringdoctor.text import counted, listing

_MOST_RANKS = 64


@check("model", uses=[MODEL_COPY], applies=has_launch)
def divisible_model(facts: Facts) -> Iterator[Finding | Skip]:
    model = model_of(facts)
    if model is None or not model.typical.copy.model_type:
        return
    if model.sharding is Sharding.UNKNOWN and model.size > 1:
        yield Skip(
            "model", "", "how the job splits the model is not known, so its shares are assumed"
        )
    if refusals := list(_refusals(model)):
        yield from refusals
    elif model.sharding is Sharding.PIPELINE:
        yield from _pipeline(model)
    elif model.sharding is not Sharding.WHOLE and model.size > 1:
        yield from _tensor(model)


def _refusals(model: Model) -> Iterator[Finding]:
    """What mlx-lm's source shows that it would refuse."""
    if model.sharding is Sharding.UNKNOWN or not model.module:
        return
    kind, name, library = model.typical.copy.model_type, model.typical.name, model.typical.library
    alike = [holder for holder in model.holders if holder.copy.model_type == kind]
    if unaware := [holder for holder in alike if not holder.library.knows_type]:
        hosts = [holder.host for holder in unaware]
        yield finding(
            MODEL_UNAVAILABLE,
            f"The mlx-lm on {listing(hosts)} cannot load {name}: it does not know the type {kind}",
            hosts=hosts,
            ranks=[rank for holder in unaware for rank in holder.ranks],
            evidence=[
                quote(
                    h.host, "model", f"mlx-lm {h.library.version} has no models/{model.module}.py"
                )
                for h in unaware
            ],
            fix="\n".join(install_command(h.host, h.node.mlx, "-U", "mlx-lm") for h in unaware),
        )
        return
    asked, other = library.tensor, library.pipeline
    how, instead = "by tensor", "Add --pipeline, which this type has."
    if model.sharding is Sharding.PIPELINE:
        asked, other = other, asked
        how, instead = "as a pipeline", "Leave out --pipeline: this type can be split by tensor."
    if model.sharding is not Sharding.WHOLE and asked is False:
        text = f"mlx-lm {library.version}, models/{model.module}.py"
        yield finding(
            SHARD_NOT_DIVISIBLE,
            f"mlx-lm cannot split {name} {how}: its type, {kind}, has no code for that",
            evidence=[quote(model.typical.host, "model", text)],
            fix=instead if other else "Run it on one node, or choose a model of another type.",
        )


def _tensor(model: Model) -> Iterator[Finding | Skip]:
    copy, name = model.typical.copy, model.typical.name
    if model.module not in DIVIDED:
        if model.sharding is Sharding.TENSOR:
            yield Skip("model", "", f"what must divide in a {copy.model_type} model is not known")
        return
    divided = counts(model.module, copy.setting, [(t.name, t.shape) for t in copy.tensors])
    if not (uneven := [f"{c.number:,} {c.what}" for c in divided if not c.suits(model.size)]):
        return
    summary = f"{model.size} ranks cannot share the {listing(uneven[:3])} of {name}"
    fix = _other_sizes(lambda size: all(count.suits(size) for count in divided))
    if model.typical.library.pipeline and model.size <= model.layers:
        fix += " This type also runs with --pipeline, which divides only its layers."
    severity: Severity = "error"
    if model.sharding is Sharding.UNKNOWN:
        severity = "warning" if model.is_vouched_for else "info"
        summary += ", if the job splits it by tensor as mlx_lm.server does"
        fix += " A job whose ranks each hold the whole model, as mlx_lm.lora's do, is not affected."
    yield finding(
        SHARD_NOT_DIVISIBLE,
        summary,
        severity,
        "confirmed" if severity == "error" else "possible",
        evidence=[quote(model.typical.host, "model", f"{copy.model_type}: {', '.join(uneven)}")],
        fix=fix,
    )


def _pipeline(model: Model) -> Iterator[Finding | Skip]:
    holder, layers = model.typical, model.layers
    if not layers:
        yield Skip("model", "", f"the config of {holder.name} does not give its number of layers")
        return

    if holder.copy.library and holder.library.pipeline is None:
        yield Skip("model", "", f"whether a {holder.copy.model_type} has a pipeline is not known")

    def left_out(size: int) -> list[int]:
        return sorted(set(range(layers)).difference(*model.stages(size, holder)))

    def works(size: int) -> bool:
        return all(model.stages(size, holder)) and not left_out(size)

    if works(model.size):
        return
    version, fix = holder.library.version, _other_sizes(works)
    summary = f"{holder.name} has too few layers for a pipeline of {model.size} ranks"
    if model.size <= layers and (lost := left_out(model.size)):
        summary = (
            f"mlx-lm {version} would leave {counted(len(lost), 'layer')} of {holder.name} out of "
            f"a pipeline of {model.size} ranks, and give wrong tokens"
        )
        fix += " mlx-lm 0.32.0 and newer split any number of layers rightly."
    text = f"{counted(layers, 'layer')}, mlx-lm {version}"
    yield finding(
        SHARD_NOT_DIVISIBLE, summary, evidence=[quote(holder.host, "model", text)], fix=fix
    )


def _other_sizes(works: Callable[[int], bool]) -> str:
    sizes = [str(size) for size in range(2, _MOST_RANKS + 1) if works(size)][:8]
    if not sizes:
        return "It cannot be split this way among any number of ranks."
    choices = " or ".join(filter(None, [", ".join(sizes[:-1]), sizes[-1]]))
    return f"It can be split among {choices} ranks."
