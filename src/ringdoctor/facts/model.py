"""The job's model: what each node has of it, and what each rank needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from ringdoctor.facts.facts import Facts
from ringdoctor.facts.launch import launch_of, site_of
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.knowledge.sharding import PIPELINE_PROGRAMS, PROGRAMS, Sharding, is_split, stages
from ringdoctor.majority import grouped
from ringdoctor.parse.model import CONFIG, SHARED, Library, ModelCopy, parse_model_copy
from ringdoctor.parse.site import Site
from ringdoctor.sources.job import JobSource
from ringdoctor.sources.source import Query, from_text

_NUMBERED = re.compile(r"(model.*-)(\d+)(-of-0*(\d{1,4})\.safetensors)")


def model_named(site: Site | None) -> str:
    """mlx_lm.share is there to bring a model to the nodes that lack it."""
    return site.settings.get("model", "") if site and site.module != "mlx_lm.share" else ""


def program_of(site: Site) -> str:
    """Its name in PROGRAMS, or empty."""
    package, _, name = site.module.rpartition(".")
    return name if package in ("mlx_lm", "mlx_lm.quant") and name in PROGRAMS else ""


def _arguments(site: Site) -> list[object] | None:
    """mlx-lm leaves a `~` as it is."""
    name = model_named(site)
    return [name, not site.module.startswith("mlx_lm.")] if name else None


MODEL_COPY = JobSource(
    "model",
    any_os=Query("model-files", from_text(parse_model_copy)),
    program="model_info",
    arguments=_arguments,
    timeout_s=60.0,
)


@dataclass(frozen=True, eq=False)
class Holder:
    """A node, with its copy of the model."""

    node: NodeFacts
    name: str
    copy: ModelCopy
    ranks: Sequence[int]

    @property
    def host(self) -> str:
        return self.node.host

    @property
    def library(self) -> Library:
        return self.copy.library or Library()

    @cached_property
    def index(self) -> Mapping[str, Sequence[int]]:
        """Empty if a conversion left it behind, which mlx-lm's loader does not mind."""
        index = {f: n for f, n in self.copy.index.items() if fnmatchcase(f, "model*.safetensors")}
        names = {shard.name for shard in self.copy.shards}
        return {} if names and names.isdisjoint(index) else index


@dataclass(frozen=True, eq=False)
class Model:
    holders: Sequence[Holder]
    size: int
    # mlx-lm's, if the ranks run one.
    program: str
    wants_pipeline: bool
    # Whether the user told us that it is a model. To a script, `--model` may mean anything.
    is_vouched_for: bool

    @cached_property
    def typical(self) -> Holder:
        """The fullest copy among those with the commonest config."""
        configs = {h: c.digest for h in self.holders if (c := h.copy.by_name.get(CONFIG))}
        alike = next(iter(grouped({h: d for h, d in configs.items() if d}).values()), self.holders)
        return max(alike, key=lambda holder: sum(t.size for t in holder.copy.tensors))

    @cached_property
    def sharding(self) -> Sharding:
        library = self.typical.copy.library
        if not self.program:
            return Sharding.UNKNOWN
        if self.size == 1 or (library and self.program not in library.programs):
            return Sharding.WHOLE
        pipelines = self.wants_pipeline and self.program in PIPELINE_PROGRAMS
        return Sharding.PIPELINE if pipelines else PROGRAMS[self.program]

    @property
    def module(self) -> str:
        """Empty if the model brings its own code."""
        copy = self.typical.copy
        return "" if copy.own_code else self.typical.library.module or copy.model_type

    @property
    def layers(self) -> int:
        """0 if the config does not say."""
        setting = self.typical.copy.setting
        return min(max(setting("num_hidden_layers") or setting("num_layers") or 0, 0), 100_000)

    def stages(self, size: int, holder: Holder) -> list[range]:
        """As that node's mlx-lm would cut a pipeline."""
        group = max(holder.copy.setting("layer_group_size") or 1, 1)
        return stages(self.module, self.layers, size, group=group, old=holder.library.skips_layers)

    @cached_property
    def contents(self) -> Mapping[str, Mapping[int, int]]:
        """The bytes of each layer in each file, from whichever node has the file."""
        typical = self.typical.copy
        alike = [h.copy for h in self.holders if h.copy.index == typical.index]
        return {s.name: s.layers for copy in (*alike, typical) for s in copy.shards if s.digest}

    def layout(self, holder: Holder) -> Mapping[str, Sequence[int]]:
        """The files that a whole copy there would have, with the layers in each."""
        if holder.index:
            return holder.index
        own = {shard.name: list(shard.layers) for shard in holder.copy.shards}
        held = {layer for layers in own.values() for layer in layers}
        others = {name: list(layers) for name, layers in self.contents.items()}
        numbered = {name: others.get(name, [SHARED]) for name in _series(list(own))}
        broken = any(shard.problem for shard in holder.copy.shards)
        rest = {} if broken else {n: found for n, found in others.items() if set(found) - held}
        return {**numbered, **rest, **{name: own[name] or [SHARED] for name in own}}

    def missing(self, holder: Holder, stage_of: Sequence[int] = ()) -> list[str]:
        """The weights that it lacks: of the whole model, or of those ranks in a pipeline."""
        wanted = {SHARED, *range(self.layers)}
        if stage_of and self.layers:
            parts = self.stages(self.size, holder)
            wanted = {SHARED, *(layer for rank in stage_of for layer in parts[rank])}
        present = holder.copy.by_name
        return sorted(
            name
            for name, layers in self.layout(holder).items()
            if name not in present and (wanted.intersection(layers) or not self.layers)
        )

    @cached_property
    def _layer_bytes(self) -> Mapping[int, int]:
        sizes: dict[int, int] = {}
        for name in self.layout(self.typical):
            for layer, size in self.contents.get(name, {}).items():
                # Later layers predict several tokens at once, and are not loaded.
                if layer < self.layers or not self.layers:
                    sizes[layer] = sizes.get(layer, 0) + size
        return sizes

    @property
    def total_bytes(self) -> int:
        return sum(self._layer_bytes.values())

    def share_bytes(self, holder: Holder, rank: int) -> int:
        """The weights that a rank holds. Where the sharding is unknown, an even part of them."""
        sizes = self._layer_bytes
        if self.sharding is Sharding.WHOLE:
            return self.total_bytes
        if self.sharding is Sharding.PIPELINE and self.layers:
            stage = self.stages(self.size, holder)[rank]
            return sum(sizes.get(layer, 0) for layer in (SHARED, *stage))
        tensors = self.typical.copy.tensors if self.sharding is Sharding.TENSOR else ()
        copied = sum(t.size for t in tensors if not is_split(self.module, t.name))
        copied = min(copied, sizes.get(SHARED, 0))
        return copied + (self.total_bytes - copied) // self.size


def _series(names: Sequence[str]) -> list[str]:
    """All of `model-00001-of-00003.safetensors` and its like. A few publishers count from 0."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    first = 0 if any(int(match[2]) == 0 for match in matches) else 1
    kinds = {(match[1], len(match[2]), match[3], int(match[4])) for match in matches}
    return [
        f"{start}{number:0{width}}{end}"
        for start, width, end, count in kinds
        for number in range(first, first + count)
    ]


def model_of(facts: Facts) -> Model | None:
    """None if the job names none, or no node could be asked."""
    launch, holders, sites = launch_of(facts), [], []
    for node in facts.reached:
        if (site := site_of(node)) and model_named(site) and (copy := node.read(MODEL_COPY)):
            holders.append(Holder(node, model_named(site), copy, facts.ranks_on([node.host])))
            sites.append(site)
    if not (launch and holders and facts.cluster):
        return None
    program = program_of(sites[0])
    pipeline = sites[0].settings.get("pipeline") == "true"
    vouched = bool(launch.model) or bool(program)
    return Model(holders, len(facts.cluster.members), program, pipeline, vouched)
