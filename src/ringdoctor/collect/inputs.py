"""The user's files as evidence, each recognised by its content."""

import os
import re

import msgspec

from ringdoctor import bundle
from ringdoctor.cluster.hostfile import (
    LaunchFlags,
    decode_document,
    is_runtime_shape,
    parse_cluster,
    parse_ring,
)
from ringdoctor.cluster.model import Cluster
from ringdoctor.collect.sieve import WHOLE_BYTES, excerpt, too_long
from ringdoctor.environment import ALLOWED
from ringdoctor.errors import InputError
from ringdoctor.evidence import NO_HOST, Capture, Evidence
from ringdoctor.files import STDIN, opened
from ringdoctor.limits import MAX_BUNDLE_BYTES, MAX_HOSTFILE_BYTES, MAX_LOG_BYTES
from ringdoctor.text import byte_size, plain

# A list of hosts, of address lists or of addresses, or an object that has "hosts".
_HOSTFILE = re.compile(
    r"""(?ix) \[ \s* (?: \{ \s* \W(?:ssh|ips|rdma)\W | \[? \s* " [\w.-]+ : \d+ " )
            | \{ \s* \W(?:backend|envs|hosts)\W"""
)
# What a paste from a terminal or a page puts around a file.
_WRAPPING = re.compile(
    r"(?m)^(?:```.*|\S{0,60} ?\S{0,60} ?[$%#] (?:cat|less|more) .*|.{0,80}[$%] ?)$"
)


def read_input(name: str) -> Evidence | Capture:
    """A bundle's evidence, or the one capture of any other file."""
    with opened(name) as stream:
        head = stream.read(WHOLE_BYTES + 1)
        label = "stdin" if name == STDIN else name
        if bundle.is_bundle(head):
            return bundle.decode(head + stream.read(MAX_BUNDLE_BYTES + 1 - len(head)), label)
        if b"\0" in head[:4096]:
            raise InputError(f"{label} is not UTF-8 text (is it binary, or saved as UTF-16?)")
        if os.fstat(stream.fileno()).st_size > MAX_LOG_BYTES:
            raise too_long(label)
        text = plain(head.decode("utf-8-sig", "replace"))
        if _HOSTFILE.match(document := _WRAPPING.sub("", text[:MAX_HOSTFILE_BYTES]).lstrip()):
            if len(head) > MAX_HOSTFILE_BYTES:
                limit = byte_size(MAX_HOSTFILE_BYTES)
                raise InputError(f"{label} is over a hostfile's limit of {limit}")
            blank_lines = "\n" * text[: text.find(document[:1])].count("\n")
            return _hostfile_capture(blank_lines + document, label)
        return Capture(NO_HOST, "file", label, text=_text(excerpt(head, stream, label)))


def read_log(name: str) -> Capture:
    found = read_input(name)
    if not isinstance(found, Capture) or found.source != "file":
        raise InputError(f"{name} is not a log: `ringdoctor explain` reads hostfiles and bundles")
    return found


def without_secret_envs(cluster: Cluster) -> Cluster:
    envs = tuple(pair for pair in cluster.envs if pair.partition("=")[0] in ALLOWED)
    return msgspec.structs.replace(cluster, envs=envs)


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", "replace")


def _hostfile_capture(text: str, name: str) -> Capture:
    document = decode_document(text, name)
    cluster = parse_cluster(document, name, LaunchFlags())
    if is_runtime_shape(document):
        ring = [list(map(str, entry)) for entry in parse_ring(document, name)]
        return Capture(NO_HOST, "ring-file", name, text=msgspec.json.encode(ring).decode())
    content = msgspec.json.encode(without_secret_envs(cluster)).decode()
    return Capture(NO_HOST, "hostfile", name, text=content)
