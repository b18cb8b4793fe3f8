"""One set of stand-ins, applied to every field of some evidence."""

import os
from collections.abc import Callable
from functools import cache

from msgspec.structs import replace

from ringdoctor.cluster.model import Cluster
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.redact.addresses import Addresses
from ringdoctor.redact.edits import apply_edits
from ringdoctor.redact.identifiers import Identifiers
from ringdoctor.redact.names import Names
from ringdoctor.redact.places import Mention, Role, find_mentions, target_mentions
from ringdoctor.redact.stored_commands import with_harmless_commands
from ringdoctor.redact.urls import Urls
from ringdoctor.redact.vocabulary import TOOL_SOURCES
from ringdoctor.text import plain

# What a field holds, where that is not the output of its capture's source.
_HOST = "<host>"
_PROSE = "<prose>"
_FILE_NAME = "<file name>"
# A key of our own making, such as a check's name or `2>10.0.0.1:32323`.
_LABEL = "<label>"
_KEY_KINDS = {
    "resolve": _HOST,
    "file": _FILE_NAME,
    "hostfile": _PROSE,
    "ring-file": _PROSE,
    "mlx": _PROSE,
    "firewall-app": _PROSE,
}

# Takes a field's text and what it holds, and gives the field's new text.
Change = Callable[[str, str], str]


def redact(evidence: Evidence) -> Evidence:
    """A copy in which names, addresses, identifiers and URLs are replaced by stand-ins."""
    evidence = with_harmless_commands(evidence)
    names, addresses, identifiers, urls = Names(), Addresses(), Identifiers(), Urls()
    mentions = cache(_mentions)

    def learn(text: str, kind: str) -> str:
        text = _as_parsed(text, kind)
        names.learn(text, mentions(text, kind))
        return text

    def rewrite(text: str, kind: str) -> str:
        edits = [
            *urls.edits(text),
            *names.edits_at(text, mentions(text, kind)),
            *addresses.edits(text),
            *identifiers.edits(text, kind),
        ]
        if kind != _LABEL:
            edits += names.edits_anywhere(text, plain_words=kind not in TOOL_SOURCES)
        return apply_edits(text, edits)

    # Readings repeat, and so do hostfiles, so each distinct text is worked on once.
    return _rewritten(_rewritten(evidence, cache(learn)), cache(rewrite))


def _as_parsed(text: str, kind: str) -> str:
    """Parsers drop a log's colour codes, which would otherwise stick to a name or split one."""
    return text if kind in TOOL_SOURCES else plain(text.replace("\0", " "))


def _mentions(text: str, kind: str) -> list[Mention]:
    if kind == _HOST:
        return list(target_mentions(text))
    found = list(find_mentions(text, kind))
    if kind == _FILE_NAME:
        # A log that is named after a host is taken as that host's.
        base = os.path.basename(text)
        start = len(text) - len(base)
        stem = base.rpartition(".")[0] or base
        found.append(Mention(start, start + len(stem), Role.MAYBE_HOST))
    return found


def _rewritten(evidence: Evidence, change: Change) -> Evidence:
    """The cluster comes first, so that stand-ins are numbered in the order of the ranks."""
    return replace(
        evidence,
        cluster=evidence.cluster and _rewritten_cluster(evidence.cluster, change),
        invocation=change(evidence.invocation, _PROSE),
        # Together, since it is `--hosts` that marks the next argument as hosts.
        cluster_arguments=tuple(change("\n".join(evidence.cluster_arguments), _PROSE).splitlines()),
        captures=[_rewritten_capture(capture, change) for capture in evidence.captures],
    )


def _rewritten_cluster(cluster: Cluster, change: Change) -> Cluster:
    hosts = [change(member.host, _HOST) for member in cluster.members]
    members = tuple(
        replace(
            member,
            host=host,
            addresses=tuple(change(address, _HOST) for address in member.addresses),
            rdma=tuple(tuple(change(name, "ibv_devices") for name in row) for row in member.rdma),
        )
        for host, member in zip(hosts, cluster.members, strict=True)
    )
    envs = tuple(change(pair, _PROSE) for pair in cluster.envs)
    return replace(cluster, members=members, envs=envs, origin=change(cluster.origin, _PROSE))


def _rewritten_capture(capture: Capture, change: Change) -> Capture:
    source = capture.source
    return replace(
        capture,
        host=change(capture.host, _HOST),
        key=change(capture.key, _KEY_KINDS.get(source, _LABEL)),
        command=change(capture.command, _PROSE),
        text=change(capture.text, source),
        error=change(capture.error, _PROSE),
        files={change(path, source): change(text, source) for path, text in capture.files.items()},
    )
