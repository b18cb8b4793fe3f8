"""Building a finding, its quotes and the commands in its fix."""

import re
import shlex
from collections.abc import Iterable
from itertools import islice

from ringdoctor.cluster.model import is_loopback
from ringdoctor.knowledge.kind import Kind
from ringdoctor.parse.mlx_info import MlxInfo
from ringdoctor.report.model import Confidence, Finding, Quote, Severity, Skip
from ringdoctor.text import clip, plain

MAX_QUOTES = 8
# A summary may begin with a host's name, which must keep its case.
_WORD_TO_CAPITALISE = re.compile(r"^(?:ranks?|pid|the|a|every|nothing|what)(?= )")


def finding(
    kind: Kind,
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
        by_rank = sorted(zip(ranks, hosts, strict=True), key=lambda pair: pair[0] or 0)
        hosts = [host for _, host in by_rank]
    culprits = {rank for rank in ranks if rank is not None}
    one_line = " ".join(plain(summary).split())
    return Finding(
        kind.id,
        severity,
        confidence,
        _WORD_TO_CAPITALISE.sub(lambda word: word[0].capitalize(), one_line),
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


class NothingThere(Skip, frozen=True):
    """A group of checks had nothing to examine: on this host or, with no host, on any."""


class LoggedFinding(Finding, frozen=True):
    """One that only a log or a crash report tells of. It may be a fault that was also seen live."""


class RecordedFinding(Finding, frozen=True):
    """One that the traces of `watch --record` show."""


class RecordedExit(RecordedFinding, frozen=True):
    """There, a rank ended instead of making the call that its peers made."""


def install_command(host: str, mlx: MlxInfo | None, *arguments: str) -> str:
    """A line of a fix that installs packages. An environment that uv made has no pip."""
    python = mlx.python if mlx else "python3"
    # exo needs its own fork of MLX, and to the app's binary `-m` means --force-master.
    if python.endswith("/exo"):
        return f"On {host}, MLX is part of exo's app: choose Check for Updates in its menu."
    if mlx and mlx.has_exo:
        return (
            f"On {host}, exo pins its own MLX: run `git pull` in its checkout, and start it again "
            "as its README says, which installs that MLX."
        )
    if mlx is None or mlx.has_pip:
        return on_host(host, python, "-m", "pip", "install", *arguments)
    if mlx.uv:
        return on_host(host, mlx.uv, "pip", "install", "--python", python, *arguments)
    steps = ["ensurepip"], ["pip", "install", *arguments]
    return "\n".join(on_host(host, python, "-m", *step) for step in steps)
