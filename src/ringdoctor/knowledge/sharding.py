"""How mlx-lm splits a model, from the `shard` and `pipeline` methods of its 0.30.7 to 0.32.2."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import accumulate
from typing import NamedTuple


class Sharding(Enum):
    """How a program shares a model among its ranks."""

    TENSOR = auto()
    PIPELINE = auto()
    # Data parallel: every rank holds all of it.
    WHOLE = auto()
    UNKNOWN = auto()


# With no `--pipeline`. A release whose program cannot split gives each rank the whole model.
PROGRAMS = {
    **dict.fromkeys(("server", "chat", "benchmark"), Sharding.TENSOR),
    **dict.fromkeys(("lora", "dwq", "awq", "gptq", "dynamic_quant"), Sharding.WHOLE),
    **dict.fromkeys(("evaluate", "generate", "perplexity", "cache_prompt"), Sharding.WHOLE),
}
PIPELINE_PROGRAMS = ("server", "chat", "benchmark", "dwq")

_HEADS = {"num_attention_heads": "attention heads"}
_GROUPED = {**_HEADS, "num_key_value_heads": "key-value heads"}
_QWEN3_5 = {
    **_GROUPED,
    "linear_num_key_heads": "linear key heads",
    "linear_num_value_heads": "linear value heads",
    "vocab_size": "tokens in the vocabulary",
}
_QWEN3_5_TYPES = ("qwen3_5", "qwen3_5_moe")
# The settings that each module's `shard` divides, beside the widths of its projections.
DIVIDED: Mapping[str, Mapping[str, str]] = {
    **dict.fromkeys(("llama", "ministral3", "qwen2", "qwen3", "qwen3_moe", "gpt_oss"), _GROUPED),
    **dict.fromkeys(("exaone_moe", "glm4_moe", "iquestloopcoder", "minimax"), _GROUPED),
    "solar_open": _GROUPED,
    # Latent attention has no key-value heads to divide.
    **dict.fromkeys(("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k25", "mistral4"), _HEADS),
    **dict.fromkeys(
        ("glm4_moe_lite", "glm_moe_dsa", "longcat_flash", "longcat_flash_ngram"), _HEADS
    ),
    **dict.fromkeys(_QWEN3_5_TYPES, _QWEN3_5),
    "deepseek_v41": {**_HEADS, "o_groups": "output groups"},
    "kimi_k3": {**_HEADS, "linear_attn_config.num_heads": "linear heads"},
    "minimax_m3_vl": {**_GROUPED, "sparse_attention_config.sparse_num_index_heads": "index heads"},
    "muse_spark": {**_GROUPED, "vocab_size": "tokens in the vocabulary"},
    "step3p5": {
        **_HEADS,
        "num_attention_groups": "key-value heads",
        "attention_other_setting.num_attention_heads": "heads in sliding layers",
        "attention_other_setting.num_attention_groups": "key-value heads in sliding layers",
    },
}
_IN_LAYER = r"(?:.*\.)?layers\.N\."
_FEED_FORWARD = _IN_LAYER + r"(?:mlp|mlps\.N|block_sparse_moe)\.(?:\w+\.(?:N\.)?){0,2}"
# Split by their outputs, which are never packed.
_WIDENS = re.compile(_FEED_FORWARD + r"(?:gate_proj|up_proj|w1|w3)\.weight")
# Split by their inputs, and so are their scales, of which there is one for each group.
_NARROWS = re.compile(
    rf"(?:{_FEED_FORWARD}(?:down_proj|w2)"
    rf"|{_IN_LAYER}(?:self_attn(?:\.N)?\.o(?:_b)?_proj|linear_attn\.out_proj))(?=[._]scales$)"
)


class Count(NamedTuple):
    """Something that the ranks must share equally."""

    number: int
    what: str
    # Whether it is copied when there are more ranks than that.
    repeats: bool = False

    def suits(self, ranks: int) -> bool:
        return self.number % ranks == 0 or (self.repeats and ranks % self.number == 0)


def counts(
    module: str, setting: Callable[[str], int | None], shapes: Sequence[tuple[str, Sequence[int]]]
) -> list[Count]:
    """What tensor parallelism divides, in a model whose module is in DIVIDED."""
    qwen, found = module in _QWEN3_5_TYPES, []
    has_head = any("lm_head" in name for name, _ in shapes) and not setting("tie_word_embeddings")
    for key, what in DIVIDED[module].items():
        if (number := setting(key)) and number > 0 and (key != "vocab_size" or has_head):
            found.append(Count(number, what, qwen and key == "num_key_value_heads"))
    return list(dict.fromkeys([*found, *_widths(module, shapes)]))


def _widths(module: str, shapes: Sequence[tuple[str, Sequence[int]]]) -> Iterator[Count]:
    names = {name for name, _ in shapes}
    for name, shape in shapes:
        # muse_spark has a way of its own to split experts.
        if len(shape) < 2 or (module == "muse_spark" and ".mlp." in name):
            continue
        if _WIDENS.fullmatch(name):
            yield Count(shape[-2], f"outputs of {name.split('.')[-2]}")
        # AWQ and GPTQ files, which have `qweight`, keep their scales the other way round.
        elif (match := _NARROWS.match(name)) and f"{match[0]}.qweight" not in names:
            yield Count(shape[-1], f"quantisation groups in {match[0].split('.')[-1]}")


def is_split(module: str, tensor: str) -> bool:
    """Whether a rank may hold only a part of it. Norms and routers are too small to matter."""
    return "layers.N." in tensor or (
        "lm_head" in tensor and "vocab_size" in DIVIDED.get(module, ())
    )


def stages(module: str, layers: int, ranks: int, *, group: int = 1, old: bool) -> list[range]:
    """Each rank's layers in a pipeline. Rank 0 has the last ones."""
    if old:
        # Each rank reckons as if all had as many as it has, so an uneven split leaves gaps.
        sizes = [layers // ranks + (rank < layers % ranks) for rank in range(ranks)]
        starts = [(ranks - rank - 1) * size for rank, size in enumerate(sizes)]
        return [range(a, min(a + size, layers)) for a, size in zip(starts, sizes, strict=True)]
    step = group if module == "bailing_hybrid" else 1
    base, extra = divmod(layers // step, ranks)
    sizes = [(base + (rank < extra)) * step for rank in range(ranks)]
    sizes[0] += layers % step
    if module == "kimi_k3":
        sizes.reverse()
    ends = [layers - before for before in accumulate(sizes, initial=0)]
    return [range(ends[rank + 1], ends[rank]) for rank in range(ranks)]
