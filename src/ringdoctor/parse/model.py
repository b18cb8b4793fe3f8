"""What `node/model_info.py` prints."""

from typing import Annotated

import msgspec

from ringdoctor.parse.strict import decode_last_line, strict

CONFIG = "config.json"
INDEX = "model.safetensors.index.json"
# In place of a layer's number: the embeddings, the last norm and the head.
SHARED = -1
DANGLING = "a link to nothing"
Size = Annotated[int, msgspec.Meta(ge=0)]


class ModelFile(msgspec.Struct, frozen=True):
    name: str
    size: Size = 0
    digest: str = ""
    # Completes "it is ...". Empty for a file that is whole.
    problem: str = ""
    # Whether the digest covers only the header and some blocks.
    sampled: bool = False
    # The bytes that it holds of each layer.
    layers: dict[int, Size] = {}
    # Some of the tensors that the index places in it, and that no file has.
    lacks: tuple[str, ...] = ()


class Tensor(msgspec.Struct, frozen=True, array_like=True):
    """All those of one shape whose names differ only in their numbers, which N stands for."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    size: Size


class Library(msgspec.Struct, frozen=True):
    """What the node's mlx-lm can do with the model. None is what its source leaves open."""

    version: str = ""
    # The one in `mlx_lm.models` that would be loaded.
    module: str = ""
    knows_type: bool = True
    tensor: bool | None = None
    pipeline: bool | None = None
    # Those of its programs that can split a model.
    programs: tuple[str, ...] = ()
    # Whether its pipeline has the arithmetic of 0.31.3 and older.
    skips_layers: bool = False


class ModelCopy(msgspec.Struct, frozen=True):
    # Where it is, or would be.
    folder: str
    exists: bool
    # The Hugging Face cache, if the name is no path here and could be a repo's.
    cache: str = ""
    revision: str = ""
    offline: bool = False
    modelscope: bool = False
    # The cache's `.incomplete` files of this repo.
    unfinished: Size = 0
    free_bytes: Size = 0
    shards: tuple[ModelFile, ...] = ()
    files: tuple[ModelFile, ...] = ()
    # The layers that the index places in each file.
    index: dict[str, tuple[int, ...]] = {}
    tensors: tuple[Tensor, ...] = ()
    model_type: str = ""
    config: dict[str, int] = {}
    # Whether the config names a Python file to use in place of mlx-lm's.
    own_code: bool = False
    library: Library | None = None

    @property
    def downloads(self) -> bool:
        """Whether mlx-lm would fetch what is missing."""
        return bool(self.cache) and not self.offline

    @property
    def by_name(self) -> dict[str, ModelFile]:
        """A link whose target is gone counts as no file."""
        return {f.name: f for f in (*self.files, *self.shards) if f.problem != DANGLING}

    def setting(self, key: str) -> int | None:
        """Of the language model, which a vision-language model keeps in `text_config`."""
        return self.config.get(f"text_config.{key}", self.config.get(key))


@strict
def parse_model_copy(text: str) -> ModelCopy:
    return decode_last_line(text, ModelCopy)
