"""Evidence on disk: one JSON document, which is only ever decoded into memory."""

import codecs
import json
import re
from pathlib import Path

import msgspec

from ringdoctor import __version__
from ringdoctor.errors import InputError
from ringdoctor.evidence import Evidence
from ringdoctor.files import write_whole
from ringdoctor.limits import MAX_BUNDLE_BYTES
from ringdoctor.text import byte_size

FORMAT_VERSION = 1

_HEAD = re.compile(rb'\W{0,64}"ringdoctor_bundle"\s*:\s*(\d{1,9})')


class _Bundle(msgspec.Struct):
    ringdoctor_bundle: int
    written_by: str
    evidence: Evidence


def is_bundle(head: bytes) -> bool:
    return _HEAD.match(head) is not None


def save(evidence: Evidence, path: Path, *, overwrite: bool) -> None:
    document = msgspec.to_builtins(_Bundle(FORMAT_VERSION, __version__, evidence))
    # msgspec's encoder refuses the surrogates that stand for a file name's undecodable bytes.
    text = json.dumps(document, ensure_ascii=False, separators=(",", ":"))
    content = f"{text}\n".encode(errors="replace")
    if len(content) > MAX_BUNDLE_BYTES:
        raise InputError(f"cannot write {path}: it would exceed {byte_size(MAX_BUNDLE_BYTES)}")
    write_whole(path, content, overwrite=overwrite, private=True)


def check_size(size_bytes: int, name: str) -> None:
    if size_bytes > MAX_BUNDLE_BYTES:
        raise InputError(f"{name} is too large: a bundle's limit is {byte_size(MAX_BUNDLE_BYTES)}")


def decode(content: bytes | bytearray, name: str) -> Evidence:
    head = _HEAD.match(content)
    if head is None:
        raise InputError(f"{name} is not a ringdoctor bundle")
    if int(head[1]) > FORMAT_VERSION:
        raise InputError(
            f"{name} is a bundle of a newer format ({int(head[1])}) than this ringdoctor "
            f"reads ({FORMAT_VERSION}): upgrade ringdoctor"
        )
    check_size(len(content), name)
    try:
        return msgspec.json.decode(content.removeprefix(codecs.BOM_UTF8), type=_Bundle).evidence
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{name} is a truncated or damaged bundle: {error}") from error
