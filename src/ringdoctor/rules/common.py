"""What rules share: building a finding, and finding the odd one out."""

import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from typing import TypeVar

from ringdoctor.cluster.model import is_loopback
from ringdoctor.facts.facts import Facts
from ringdoctor.report.model import Confidence, Finding, Quote, Severity
from ringdoctor.text import clip, plain

Key = TypeVar("Key")
Value = TypeVar("Value", bound=Hashable)

MAX_QUOTES = 8
# A summary may begin with a host's name, which must keep its case.
_STARTS_LOW = re.compile(r"^(?:ranks?|pid|the|a|every|nothing|what)(?= )")


def finding(
    id: str,
    summary: str,
    severity: Severity = "error",
    confidence: Confidence = "confirmed",
    *,
    hosts: Iterable[str] = (),
    ranks: Iterable[int | None] = (),
    victims: Iterable[int | None] = (),
    evidence: Iterable[Quote] = (),
    fix: str = "",
) -> Finding:
    """`fix` is what is particular to this case; the catalog's advice is added to it later.

    Its lines that start with `$ ` are commands to paste.
    """
    hosts, ranks = list(hosts), list(ranks)
    if len(hosts) == len(ranks):
        # "Ranks 1 and 2 on a and b" must pair up.
        hosts = [
            host for _, host in sorted(zip(ranks, hosts, strict=True), key=lambda p: p[0] or 0)
        ]
    culprits = {rank for rank in ranks if rank is not None}
    return Finding(
        id,
        severity,
        confidence,
        _STARTS_LOW.sub(lambda word: word[0].capitalize(), " ".join(plain(summary).split())),
        hosts=tuple(dict.fromkeys(filter(None, hosts))),
        ranks=tuple(sorted(culprits)),
        victims=tuple(sorted({rank for rank in victims if rank is not None} - culprits)),
        evidence=tuple(islice(evidence, MAX_QUOTES)),
        fix=plain(fix).strip(),
    )


def quote(host: str, source: str, text: str) -> Quote:
    return Quote(host, plain(source), clip(plain(text), 400))


def on_host(host: str, *argv: str) -> str:
    """A line of a fix that runs a command on a node."""
    command = shlex.join(" ".join(word.split()) for word in argv)
    if is_loopback(host):
        return f"$ {command}"
    return f"$ ssh {'-t ' if argv[0] == 'sudo' else ''}{shlex.quote(host)} {shlex.quote(command)}"


def ranks_on(facts: Facts, hosts: Iterable[str]) -> list[int]:
    wanted = set(hosts)
    members = facts.cluster.members if facts.cluster else ()
    return [rank for rank, member in enumerate(members) if member.host in wanted]


def grouped(values: Mapping[Key, Value]) -> dict[Value, list[Key]]:
    """The keys that share each value, the largest group first."""
    groups: dict[Value, list[Key]] = defaultdict(list)
    for key, value in values.items():
        groups[value].append(key)
    return dict(sorted(groups.items(), key=lambda pair: -len(pair[1])))


def odd_ones(values: Mapping[Key, Value]) -> list[Key]:
    """Those that differ from the largest group. All of them, if no group is the largest."""
    groups = list(grouped(values).values())
    if len(groups) > 1 and len(groups[0]) == len(groups[1]):
        return list(values)
    return [key for group in groups[1:] for key in group]
