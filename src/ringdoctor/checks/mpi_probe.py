"""A probe under mpirun that did not start, that was ended, or whose ranks could not connect."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from ringdoctor.checks import check
from ringdoctor.checks.mpi_install import unusable_library_of, uses_mpirun
from ringdoctor.checks.probes import stderr_texts
from ringdoctor.cluster.model import Endpoint
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.open_mpi import is_mpis_failure, unanswered_dials
from ringdoctor.facts.probes import Probe
from ringdoctor.facts.texts import Text
from ringdoctor.findings import MAX_QUOTES, finding, quote
from ringdoctor.hang.logs import read_texts
from ringdoctor.knowledge.open_mpi import MPI_FAILED, MPI_PEER_LOST
from ringdoctor.majority import shared_or_all
from ringdoctor.parse.probes import Outcome
from ringdoctor.parse.sockets import SYN_SENT
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.sources.open_mpi import MPIRUN_OUTPUT, NODE_MPIRUN
from ringdoctor.text import last_line, listing, plain

_QUOTED_LINES = 4
_FRAME = re.compile(r"(?m)^ ?-{40,}$")


@check("ports", applies=uses_mpirun)
def untried_ports(facts: Facts) -> Iterator[Skip]:
    if facts.fabrics and not facts.probes:
        reason = "Open MPI picks its own interfaces and ports, so only the probe tries them"
        yield Skip("ports", "", reason, vital="ports" in facts.only)


@check("probes", uses=[MPIRUN_OUTPUT, NODE_MPIRUN], applies=uses_mpirun)
def failed_launches(facts: Facts) -> Iterator[Finding]:
    """The first failure ends the probing, so it is the last run."""
    if not facts.probes or unusable_library_of(facts):
        return
    probe, output = facts.probes[-1], facts.captures.run.latest(MPIRUN_OUTPUT) or ""
    if dials := unanswered_dials(facts, probe):
        yield _unanswered(facts, dials)
    elif is_mpis_failure(facts, probe):
        yield from list(_missing_daemons(facts, probe, output)) or _logged_failures(
            facts, probe, output
        )


def _mpirun_quotes(output: str) -> list[Quote]:
    """mpirun's first complaint, which it frames with dashes, after what ssh or a shell said."""
    before, *framed = _FRAME.split(plain(output))
    lines = [line for line in before.splitlines() if line.strip() and "Warning:" not in line]
    said = [*lines[-_QUOTED_LINES:], *(" ".join(block.split()) for block in framed[:1])]
    return [quote("", "mpirun", line) for line in said or ["(it printed nothing)"]]


def _missing_daemons(facts: Facts, probe: Probe, output: str) -> Iterator[Finding]:
    started = any(rank.started for rank in probe.outputs)
    # The capture of a node with no mpirun has no path for its key.
    bare = [node.host for node in facts.reached if node.captures.get(NODE_MPIRUN, "")]
    if bare and not started:
        yield finding(
            MPI_FAILED,
            f"mpirun started no rank, and Open MPI was not found on {listing(bare)}",
            hosts=bare,
            ranks=facts.ranks_on(bare),
            evidence=_mpirun_quotes(output),
            fix="Install it there, at the path that it has on this machine.",
        )


def _logged_failures(facts: Facts, probe: Probe, output: str) -> Iterator[Finding]:
    run = probe.run
    texts = stderr_texts(facts, probe)
    # An echo would hide the exit of a rank that raised.
    said = list(read_texts([*texts, Text("mpirun", output)], ignoring=[MPI_PEER_LOST]))
    for found in said:
        # mpirun gives a rank's place in the run, and neither its host nor its last words.
        blamed = [t for index, t in enumerate(texts) if index in found.ranks and not found.hosts]
        last = [quote(t.host, t.name, last_line(t.content)) for t in blamed if t.content.strip()]
        hosts = found.hosts or tuple(dict.fromkeys(text.host for text in blamed))
        words = _mpirun_quotes(output) if found is said[0] and not found.ranks else []
        evidence = (*found.evidence, *last, *words)[:MAX_QUOTES]
        ranks = tuple(run.ranks[texts.index(text)] for text in blamed) or found.ranks
        yield replace(found, hosts=hosts, ranks=ranks, evidence=evidence)
    if not said:
        how = (
            "gave up on the probe" if run.outcome is Outcome.CRASHED else "started no rank in time"
        )
        yield finding(MPI_FAILED, f"mpirun {how}", evidence=_mpirun_quotes(output))


def _unanswered(facts: Facts, dials: list[tuple[str, str, Endpoint]]) -> Finding:
    links = {frozenset((source, target)) for source, target, _ in dials}
    culprits = shared_or_all(links)
    hosts = [host for host in facts.nodes if host in culprits]
    source, target, peer = dials[0]
    more = ", and other ranks fare alike" if len(links) > 1 else ""
    return finding(
        MPI_FAILED,
        f"Open MPI on {source} gets no answer from {target} at {peer}{more}",
        hosts=hosts,
        ranks=facts.ranks_on(hosts),
        evidence=(quote(host, "sockets", f"{SYN_SENT} to {to}") for host, _, to in dials),
        fix=facts.nodes[source].platform.dial_advice,
    )
