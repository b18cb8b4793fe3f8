"""Why a job ended and which rank went first, by its logs and its closed sockets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from ringdoctor.cluster.model import Endpoint
from ringdoctor.facts.closed_sockets import ClosedSockets, find_closed_sockets, was_torn_down
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.members import Absent
from ringdoctor.facts.texts import Text
from ringdoctor.findings import finding, quote
from ringdoctor.hang.case import subject_and_verb
from ringdoctor.hang.exceptions import Outcome
from ringdoctor.hang.exits import hit_quote
from ringdoctor.hang.forming import never_listened
from ringdoctor.hang.hang_ups import first_to_hang_up
from ringdoctor.hang.logs import OF_START_UP, is_echo, read_texts
from ringdoctor.hang.memory import with_memory
from ringdoctor.knowledge.deaths import RANK_LEFT_EARLY
from ringdoctor.knowledge.ring import (
    RANK_DIED,
    RING_CONNECTION_RESET,
    RING_EFAULT,
    RING_PEER_CLOSED,
)
from ringdoctor.report.model import Finding
from ringdoctor.sources.threads import THREADS
from ringdoctor.text import last_line


def ring_of(facts: Facts) -> tuple[Mapping[int, Sequence[Endpoint]], dict[int, str]]:
    """Each rank's endpoints and host: of the job that was seen, else of the user's hostfile."""
    for job in facts.jobs:
        # A rank may have ended before it was ever seen.
        gone = {absent.number: absent.host for absent in job.gone}
        return job.entries, gone | {r.number: r.host for r in job.ranks if r.number is not None}
    members = facts.cluster.members if facts.cluster and facts.cluster.origin else ()
    entries = {
        rank: [
            Endpoint(address, port)
            for address, ports in zip(member.addresses, member.ports, strict=False)
            for port in ports
        ]
        for rank, member in enumerate(members)
    }
    return entries, {rank: member.host for rank, member in enumerate(members)}


def failures_of(facts: Facts, texts: Sequence[Text]) -> Iterator[Finding]:
    entries, hosts = ring_of(facts)
    closed = find_closed_sockets(entries, facts.context, _age_s(facts))
    ignoring = OF_START_UP if _had_started(facts, texts) else ()
    hung_up = first_to_hang_up(facts)
    first = (hung_up.rank,) if hung_up else _first_to_go(hosts, texts, closed)
    said = list(read_texts(texts, ignoring=ignoring, outcome=_outcome(facts, len(hosts), first)))
    if closed.cut_off:
        # The victims of a broken link log what a rank that leaves does.
        said = [found for found in said if found.id != RANK_LEFT_EARLY.id]
    causes = [found for found in said if not is_echo(found)]
    if [(cause.id, cause.ranks) for cause in causes] == [(RING_EFAULT.id, ())] and first:
        # A log that all ranks share does not say who wrote a line.
        said[said.index(causes[0])] = replace(causes[0], ranks=first, confidence="likely")
    said = [_with_leaver(found, hosts, closed) for found in said]
    # A rank that loses its peer says so. Sockets are asked only where no log could be read.
    torn = not texts and any(map(was_torn_down, facts.jobs))
    if not causes and (said or torn):
        cause = (
            never_listened(facts, texts)
            or _cut_link(closed)
            or _unlogged_death(facts, texts, first, torn=torn)
            or _unlogged_exit(texts, hosts, closed)
        )
        said = [*said, cause] if cause else [_as_symptom(found) for found in said]
    return (with_memory(placed(found, hosts), facts) for found in said)


def _age_s(facts: Facts) -> float | None:
    """Of the command that was watched, when the nodes were last read."""
    started_s = facts.settings.started_s if facts.settings else None
    read_s = [capture.time_s for node in facts.reached for capture in node.captures.all(THREADS)]
    return max(read_s) - started_s if read_s and started_s is not None else None


def _outcome(facts: Facts, size: int, first: tuple[int, ...]) -> Outcome:
    status = facts.settings.exit_status if facts.settings else None
    # Without a command of its own, `watch` gives 0 for any job that has ended.
    is_wrapped = facts.settings is not None and facts.settings.started_s is not None
    failed = bool(status) if is_wrapped and status is not None else None
    return Outcome(facts.jobs[0].size if facts.jobs else size or None, failed, first)


def _with_leaver(found: Finding, hosts: Mapping[int, str], closed: ClosedSockets) -> Finding:
    """The rank that left first did not fail, and outlived no neighbour."""
    if found.id != RANK_LEFT_EARLY.id or found.ranks:
        return found
    return replace(found, ranks=_lone_suspect(hosts, found.victims, closed))


def _lone_suspect(
    hosts: Mapping[int, str], victims: Iterable[int | None], closed: ClosedSockets
) -> tuple[int, ...]:
    suspects = hosts.keys() - set(victims)
    if len(suspects) > 1:
        suspects -= closed.followers
    return tuple(suspects) if len(suspects) == 1 else ()


def _had_started(facts: Facts, texts: Sequence[Text]) -> bool:
    formed = any(r.ends_at(x) for job in facts.jobs for r in job.ranks for x in r.readings)
    succeeded = facts.settings is not None and facts.settings.exit_status == 0
    return formed or (succeeded and not any(text.log.exits for text in texts))


def _cut_link(closed: ClosedSockets) -> Finding | None:
    if not closed.cut_off:
        return None
    cut = closed.cut_off[0]
    return finding(
        RING_CONNECTION_RESET,
        f"The link between ranks {cut.rank} and {cut.peer} was broken, and the job ended",
        confidence="likely",
        ranks=(cut.rank, cut.peer),
        evidence=[quote(cut.host, "sockets", f"{cut.socket}; the far end is gone")],
    )


def _unlogged_death(
    facts: Facts, texts: Sequence[Text], first: tuple[int, ...], *, torn: bool
) -> Finding | None:
    if torn:
        ranks = [rank for job in facts.jobs for rank in job.ranks]
        return finding(
            RANK_DIED,
            "Every rank has ended, and a connection was reset rather than closed. That is how "
            "a death looks, and only rarely a clean end",
            confidence="possible",
            ranks=first,
            evidence=(quote(rank.host, "processes", f"{rank.label} has ended") for rank in ranks),
            fix="The job's log would settle it: pass it to `ringdoctor explain`.",
        )
    own = [text for text in texts if text.rank in first]
    if not own and (unseen := _gone_before_the_look(facts)):
        return _died_unseen([a for a in unseen if a.number in first] or unseen)
    if not own or any(text.log.hits for text in own):
        return None
    return finding(
        RANK_DIED,
        f"Rank {first[0]} ended with no message, and the others followed it",
        confidence="likely",
        ranks=first,
        evidence=(
            quote(t.host, t.name, f"it ends: {last_line(t.content) or '(empty)'}") for t in own
        ),
    )


def _unlogged_exit(
    texts: Sequence[Text], hosts: Mapping[int, str], closed: ClosedSockets
) -> Finding | None:
    """A rank that is slow to exit is ended by the launcher, which then never tells its code."""
    if len(texts) != 1 or not (hits := texts[0].log.hits):
        return None
    victims = {exit.rank for exit in texts[0].log.failures}
    ranks = _lone_suspect(hosts, victims, closed)
    if not victims or not ranks or hits[0].message.kind is not RING_PEER_CLOSED:
        return None
    return finding(
        RANK_LEFT_EARLY,
        f"Rank {ranks[0]} closed its connections with no message, and the others followed it",
        confidence="likely",
        ranks=ranks,
        victims=victims,
        evidence=[hit_quote(texts[0], hits[0])],
    )


def _as_symptom(found: Finding) -> Finding:
    """A rank that ends with data unread resets its connections too, and every rank has ended."""
    is_sure_reset = (found.id, found.confidence) == (RING_CONNECTION_RESET.id, "confirmed")
    return replace(found, confidence="likely") if is_sure_reset else found


def _gone_before_the_look(facts: Facts) -> list[Absent]:
    """Under load a death takes seconds to spread, and its last victims end while they are read."""
    return [] if facts.files else [absent for job in facts.jobs for absent in job.never_seen]


def _died_unseen(suspects: list[Absent]) -> Finding:
    culprits = suspects if len(suspects) == 1 else []
    return finding(
        RANK_DIED,
        f"{subject_and_verb(suspects, 'was', 'were')} already gone, and the others followed",
        confidence="likely",
        ranks=(absent.number for absent in culprits),
        evidence=(quote(a.host, "processes", f"no process is rank {a.number}") for a in suspects),
        fix="Pass the job's output with --log: it may say why.",
    )


def placed(found: Finding, hosts: Mapping[int, str]) -> Finding:
    known = dict.fromkeys(hosts[rank] for rank in found.ranks if rank in hosts)
    return replace(found, hosts=found.hosts or tuple(known))


def _first_to_go(
    hosts: Mapping[int, str], texts: Sequence[Text], closed: ClosedSockets
) -> tuple[int, ...]:
    """A rank that tells of a lost peer, or that outlived a neighbour, was not the first."""
    spoke = {text.rank for text in texts if text.log.has_echo}
    return _lone_suspect(hosts, spoke, closed) if len(hosts) > 1 else ()
