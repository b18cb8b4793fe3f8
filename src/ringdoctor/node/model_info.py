"""Prints what this node has of a model, as one JSON object. It imports neither MLX nor mlx-lm.

It finds the model as mlx-lm's `utils._download` and huggingface_hub's `snapshot_download` do.
"""

from __future__ import annotations

import bisect
import fnmatch
import functools
import gc
import hashlib
import importlib.util
import itertools
import json
import os
import re
import signal
import threading
from collections import Counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, BinaryIO

INDEX = "model.safetensors.index.json"
# What decides the tokens, beside the weights.
SETTINGS = re.compile(
    r"(?:(?:generation_|tokenizer_|hf_quant_)?config|tokenizer|vocab|special_tokens_map"
    r"|added_tokens)\.json|merges\.txt|(?:tokenizer|tiktoken)\.model|.*\.(?:jinja|tiktoken|py)"
)
NUMBER = re.compile(r"\.\d+(?=\.)")
# The models' `sanitize` drops these towers and heads, or most do.
UNUSED = re.compile(r"vision|visual|audio|projector|mtp\.")
SHARED = -1
WHOLE_BYTES = 16 << 20
# MLX's own limit on a header.
MAX_JSON_BYTES = 100_000_000
BLOCK_BYTES = 4096
SAMPLED_TENSORS, SPREAD_BLOCKS = 48, 32
READERS = 8


def opened(path: str) -> BinaryIO:
    # Opening a pipe would never return.
    if not os.path.isfile(path):
        raise OSError(0, "not a file" if os.path.exists(path) else "a link to nothing")
    return open(path, "rb")


def read(path: str) -> bytes:
    with opened(path) as file:
        return file.read(MAX_JSON_BYTES)


def text_of(path: str) -> str:
    try:
        return read(path).decode(errors="replace")
    except OSError:
        return ""


def hub_cache() -> str:
    env = os.environ
    home = env.get("HF_HOME", os.path.join(env.get("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    cache = env.get("HF_HUB_CACHE", env.get("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    return os.path.abspath(os.path.expandvars(os.path.expanduser(cache)))


def locate(name: str) -> dict[str, Any]:
    if os.path.exists(name) or not re.fullmatch(r"(?:\w[\w.-]*/)?\w[\w.-]*", name):
        return {"folder": os.path.abspath(name), "exists": os.path.isdir(name)}
    env, cache = os.environ, hub_cache()
    repo = os.path.join(cache, "models--" + name.replace("/", "--"))
    revision = text_of(os.path.join(repo, "refs", "main"))[:64]
    folder = os.path.join(repo, "snapshots", revision) if revision else repo
    offline = env.get("HF_HUB_OFFLINE") or env.get("TRANSFORMERS_OFFLINE") or ""
    blobs = os.path.join(repo, "blobs")
    return {
        "folder": folder,
        "exists": bool(revision) and os.path.isdir(folder),
        "cache": cache,
        "revision": revision.strip(),
        "offline": offline.upper() in ("1", "ON", "YES", "TRUE"),
        "modelscope": env.get("MLXLM_USE_MODELSCOPE", "").lower() == "true",
        "unfinished": len(fnmatch.filter(names_in(blobs), "*.incomplete")),
        "free_bytes": free_bytes(repo),
    }


def names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def free_bytes(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    disk = os.statvfs(path)
    return disk.f_bavail * disk.f_frsize


@functools.cache
def pattern_of(before: str, after: str) -> str:
    name = f"{before}layers.N.{after}" if after else before
    return "" if UNUSED.search(name) else NUMBER.sub(".N", name)


def place_of(tensor: str) -> tuple[int, str]:
    """Its layer, and its name with N for each number. That is empty if it is not loaded."""
    before, _, rest = tensor.partition("layers.")
    number, _, after = rest.partition(".")
    if after and number.isdecimal() and before[-1:] in ("", "."):
        return int(number[:6]), pattern_of(before, after)
    return SHARED, pattern_of(tensor, "")


def blocks(spans: list[tuple[int, int]], sizes: list[int]) -> Iterator[tuple[int, int]]:
    """Both ends of some tensors, since tuning changes few of them, and places all through."""
    for start, end in spans[:: len(spans) // SAMPLED_TENSORS + 1]:
        yield start, min(end, start + BLOCK_BYTES)
        yield max(start, end - BLOCK_BYTES), end
    totals = list(itertools.accumulate(sizes))
    for number in range(SPREAD_BLOCKS):
        place = totals[-1] * (2 * number + 1) // (2 * SPREAD_BLOCKS)
        which = bisect.bisect(totals, place)
        start = spans[which][1] - (totals[which] - place)
        yield start, min(spans[which][1], start + BLOCK_BYTES)


def header_of(file: BinaryIO, size: int) -> tuple[int, dict[str, Any]]:
    """Where the tensors begin, and their list. A safetensors file starts with its length."""
    start = file.read(8)
    length = int.from_bytes(start, "little")
    if start == b"version ":
        raise OSError(0, "a Git LFS pointer")
    if size < 8 or size < 8 + length <= MAX_JSON_BYTES:
        raise OSError(0, f"cut short at {size:,} bytes, in its header")
    if length > MAX_JSON_BYTES:
        raise ValueError(length)
    header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return 8 + length, header


def describe_weights(path: str, found: dict[str, Any]) -> None:
    """Tensors are hashed by name order, since two conversions may lay them out differently."""
    with opened(path) as file:
        size = found["size"] = os.fstat(file.fileno()).st_size
        base, header = header_of(file, size)
        names = sorted(header)
        tensors = [header[name] for name in names]
        spans = [tensor["data_offsets"] for tensor in tensors]
        sizes = [end - start for start, end in spans]
        if min(sizes, default=0) < 0 or not isinstance(sum(sizes), int):
            raise ValueError(path)
        wanted = base + max(spans, default=(0, 0))[1]
        if wanted > size:
            raise OSError(0, f"cut short at {size:,} of {wanted:,} bytes")
        forms = [(tensor["dtype"], *tensor["shape"]) for tensor in tensors]
        digest = hashlib.sha256(json.dumps([names, forms], check_circular=False).encode())
        sampled = sum(sizes) > WHOLE_BYTES
        for start, end in blocks(spans, sizes) if sampled else spans:
            digest.update(os.pread(file.fileno(), end - start, base + start))
    layers: dict[int, int] = {}
    shapes: dict[tuple[str, Any], int] = {}
    for number, (layer, pattern) in enumerate(map(place_of, names)):
        if pattern:
            key = pattern, forms[number]
            layers[layer] = layers.get(layer, 0) + sizes[number]
            shapes[key] = shapes.get(key, 0) + sizes[number]
    found["shapes"] = {(p, str(f[0]), tuple(map(int, f[1:]))): n for (p, f), n in shapes.items()}
    found.update(digest=digest.hexdigest()[:16], sampled=sampled, layers=layers, names=names)


def describe_settings(path: str, found: dict[str, Any]) -> None:
    content = read(path)
    found["size"] = len(content)
    if path.endswith("config.json"):
        value = json.loads(content)
        # Who saved it, and its layout, change nothing.
        kept = {k: v for k, v in value.items() if k[:1] != "_" and k != "transformers_version"}
        content = json.dumps(kept, sort_keys=True).encode()
        found["value"] = value
    elif content.startswith(b"version https://git-lfs"):
        raise OSError(0, "a Git LFS pointer")
    elif path.endswith(INDEX):
        files: dict[str, list[str]] = {}
        for name, file in json.loads(content)["weight_map"].items():
            files.setdefault(file, []).append(name)
        found["value"] = {str(file): sorted(names) for file, names in files.items()}
    found["digest"] = hashlib.sha256(content).hexdigest()[:16]


def examine(folder: str, files: list[dict[str, Any]]) -> None:
    """Fills in each entry. An OSError's text, ours or the system's, becomes its `problem`."""
    for found in files:
        path, is_shard = os.path.join(folder, found["name"]), found["name"].endswith(".safetensors")
        try:
            (describe_weights if is_shard else describe_settings)(path, found)
        except OSError as error:
            found["problem"] = error.strerror
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            found["problem"] = "not a safetensors file" if is_shard else "not the JSON it should be"


def contents(folder: str) -> dict[str, Any]:
    names = names_in(folder)
    shards: list[dict[str, Any]] = [
        {"name": name} for name in fnmatch.filter(names, "model*.safetensors")
    ]
    others: list[dict[str, Any]] = [
        {"name": name} for name in names if name == INDEX or SETTINGS.fullmatch(name)
    ]
    # A cold disk or a file server answers many small reads faster together.
    shares = [(folder, [*others, *shards][n::READERS]) for n in range(READERS)]
    readers = [threading.Thread(target=examine, args=share) for share in shares]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    values = {found["name"]: found.pop("value") for found in others if "value" in found}
    config = values.get("config.json", {})
    return {
        **summary(shards, values.get(INDEX, {})),
        "shards": shards,
        "files": others,
        "model_type": str(config.get("model_type", ""))[:80],
        "config": numbers(config),
        "own_code": "model_file" in config,
    }


def summary(shards: list[dict[str, Any]], index: dict[str, list[str]]) -> dict[str, Any]:
    """A large model has 100,000 tensors, but few shapes."""
    shapes: Counter[tuple[str, str, tuple[int, ...]]] = Counter()
    held = {shard["name"]: shard.pop("names", []) for shard in shards}
    listed = {}
    present: set[str] = set()
    for shard in shards:
        shapes.update(shard.pop("shapes", {}))
        if "digest" in shard and index.get(shard["name"]) == held[shard["name"]]:
            listed[shard["name"]] = sorted(shard["layers"])
    for file in index.keys() - listed.keys():
        used = {name: place[0] for name in index[file] if (place := place_of(name))[1]}
        listed[file] = sorted(set(used.values()))
        # An index that matches nothing in the file was written for another conversion.
        if not used.keys().isdisjoint(held.get(file, ())):
            present = present or {name for names in held.values() for name in names}
            shard = next(shard for shard in shards if shard["name"] == file)
            shard["lacks"] = sorted(used.keys() - present)[:3]
    return {"tensors": [[*key, size] for key, size in shapes.items()], "index": listed}


def numbers(config: dict[str, Any], prefix: str = "") -> dict[str, int]:
    """Its whole numbers, with dots in the names of nested ones."""
    found = {}
    for key, value in config.items():
        if isinstance(value, int):
            found[prefix + key] = int(value)
        elif isinstance(value, dict) and "quantization" not in key and prefix.count(".") < 2:
            found.update(numbers(value, f"{prefix}{key}."))
    return found


def library(model_type: str) -> dict[str, Any] | None:
    """What this interpreter's mlx-lm can do with the type, by its source."""
    spec = importlib.util.find_spec("mlx_lm")
    if spec is None or spec.origin is None:
        return None
    package = os.path.dirname(spec.origin)

    def source(name: str) -> str:
        return text_of(os.path.join(package, name + ".py"))

    loader = source("utils")
    renames = re.search(r"(?ms)^MODEL_REMAPPING = \{.*?^\}", loader)
    if not renames:
        return None
    module = dict(re.findall(r'"(.+?)": "(.+?)"', renames[0])).get(model_type, model_type)
    known = {name.partition(".")[0] for name in names_in(os.path.join(package, "models"))}
    # Some types are chosen by their architecture as well.
    is_open = f'("{model_type}", ' in loader
    version = re.search(r"__version__ = .([\w.+]+)", source("_version"))
    programs = ("server", "chat", "benchmark", "quant/dwq")
    splitting = [name for name in programs if re.search(r"(sharded|pipeline)_load", source(name))]
    return {
        "version": version[1] if version else "",
        "module": module,
        "knows_type": module in known or is_open,
        "programs": [os.path.basename(name) for name in splitting],
        "skips_layers": "- 1) * layers_per_rank" in source("models/pipeline"),
        **(abilities(module, source) if module in known and not is_open else {}),
    }


def abilities(module: str, source: Callable[[str], str]) -> dict[str, bool | None]:
    """`sharded_load` looks for `Model.shard` and `Model.model.pipeline`."""
    own = source(f"models/{module}")
    reached = [module]
    for name in reached:
        imports = re.findall(r"(?m)^\s*from \.(\w*) import (\([^)]*|.*)", source(f"models/{name}"))
        words = [word for first, rest in imports for word in re.findall(r"\w+", first or rest)]
        reached += [word for word in dict.fromkeys(words) if word not in reached]
    pipeline = None if any("pipeline" in source(f"models/{name}") for name in reached) else False
    # A class that inherits from another model, or is imported, may have anything.
    model = re.search(r"(?ms)^class Model\(nn\.Module\):.*?(?=^[^\s#]|\Z)", own)
    if model is None or "__getattr__" in model[0]:
        return {"pipeline": pipeline}
    if not re.search(r"self\.model\b|def model\(", model[0]):
        pipeline = False
    elif re.search(r"PipelineMixin|def pipeline\(", own):
        pipeline = True
    return {"tensor": bool(re.search(r"\bshard\b", model[0])), "pipeline": pipeline}


def main(_fingerprint: object, name: str, expands_home: bool) -> None:
    """A file's fingerprint would not do: it changes with the order of tensors and of keys."""
    signal.alarm(90)
    # The collector would walk every header again and again, and free nothing.
    gc.disable()
    found = locate(os.path.expanduser(name) if expands_home else name)
    if found["exists"]:
        found.update(contents(found["folder"]))
        found["library"] = library(found["model_type"])
    print("\n" + json.dumps(found), flush=True)
    os._exit(0)
