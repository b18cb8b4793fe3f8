"""A job of which no rank is left: only logs, crash reports and closed sockets can tell why."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ringdoctor.cluster.model import Endpoint
from ringdoctor.facts.facts import LAST_WORDS, Facts
from ringdoctor.facts.remains import Remains, find_remains, was_torn_down
from ringdoctor.facts.texts import Text
from ringdoctor.report.model import Finding, Quote, Skip
from ringdoctor.rules import launcher
from ringdoctor.rules.common import MAX_QUOTES, finding, quote
from ringdoctor.rules.dumps import read_dumps
from ringdoctor.rules.messages import ECHOES, OF_START_UP, read_texts


def ended_jobs(facts: Facts) -> Iterator[Finding | Skip]:
    terms = facts.examination
    if terms is None:
        return
    killed = list(launcher.killed_launcher(facts, terms))
    yield from killed
    if terms.exit_status is not None and (orphans := launcher.orphans_of(facts)):
        yield launcher.left_behind(orphans)
    if any(job.live for job in facts.jobs):
        # The command may have been one rank, whose peers someone else started.
        yield from () if killed else launcher.failed_command(facts, terms)
        return
    texts = [*facts.files, *(text for job in facts.jobs for text in facts.texts_of(job))]
    for node in () if facts.jobs else facts.reached:
        texts += facts.node_texts(node.host, None, LAST_WORDS)
    found = [*_failures(facts, texts), *read_dumps(facts.files)]
    if terms.is_launcher and not terms.saw_a_rank:
        # An exit code alone does not say why a rank never started.
        words = launcher.last_words(facts)
        found = [_quoting(one, words) if one.id == "rank-died" else one for one in found]
    yield from found
    status = terms.exit_status
    if killed or any(one.severity == "error" for one in found):
        return
    if status is not None and (failed := list(launcher.failed_command(facts, terms))):
        yield from failed
    elif status == 0 and not facts.jobs:
        yield Skip("ranks", "", "no rank was seen; if they ran on other nodes, pass --hostfile")
    elif status is None:
        why = "the ranks ended while they were read" if facts.jobs else "no MLX rank is running"
        hint = "" if facts.files else "; if the job has already failed, pass its log with --log"
        yield Skip("ranks", "", why + hint, vital=True)


def _quoting(found: Finding, more: Sequence[Quote]) -> Finding:
    return replace(found, evidence=tuple(dict.fromkeys((*more, *found.evidence)))[:MAX_QUOTES])


def _ring(facts: Facts) -> tuple[Mapping[int, Sequence[Endpoint]], dict[int, str]]:
    """Each rank's endpoints and host: of the job that was seen, else of the user's hostfile."""
    for job in facts.jobs:
        return job.entries, {r.number: r.host for r in job.ranks if r.number is not None}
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


def _failures(facts: Facts, texts: Sequence[Text]) -> Iterator[Finding]:
    entries, hosts = _ring(facts)
    remains = find_remains(entries, facts.surroundings)
    formed = any(r.ends_at(x) for job in facts.jobs for r in job.ranks for x in r.readings)
    succeeded = facts.examination and facts.examination.exit_status == 0
    started = formed or (succeeded and not any(text.log.exits for text in texts))
    said = [_placed(f, hosts) for f in read_texts(texts, ignoring=OF_START_UP if started else ())]
    causes = [found for found in said if found.id not in ECHOES]
    # A rank that loses its peer says so. Sockets are asked only where no log could be read.
    torn = not texts and any(map(was_torn_down, facts.jobs))
    first = _first_to_go(hosts, texts, remains)
    if len(causes) == 1 and causes[0].id == "ring-efault" and not causes[0].ranks and first:
        # A log that all ranks share does not say who wrote a line.
        said[said.index(causes[0])] = _placed(
            replace(causes[0], ranks=first, confidence="likely"), hosts
        )
    yield from said
    if causes or not (said or torn):
        return
    if remains.cut_off:
        cut = remains.cut_off[0]
        evidence = [quote(cut.host, "sockets", f"{cut.socket}; the far end is gone")]
        summary = f"The link between ranks {cut.rank} and {cut.peer} was broken, and the job ended"
        found = finding(
            "ring-connection-reset",
            summary,
            confidence="likely",
            ranks=(cut.rank, cut.peer),
            evidence=evidence,
        )
        yield _placed(found, hosts)
    elif torn:
        yield _placed(
            finding(
                "rank-died",
                "Every rank has ended, and a connection was reset rather than closed. That is how "
                "a death looks, and only rarely a clean end",
                confidence="possible",
                ranks=first,
                fix="The job's log would settle it: pass it to `ringdoctor explain`.",
            ),
            hosts,
        )
    elif first and _is_silent(first[0], texts):
        summary = f"Rank {first[0]} ended without a word, and the others followed it"
        yield _placed(finding("rank-died", summary, confidence="likely", ranks=first), hosts)


def _placed(found: Finding, hosts: Mapping[int, str]) -> Finding:
    known = dict.fromkeys(hosts[rank] for rank in found.ranks if rank in hosts)
    return replace(found, hosts=found.hosts or tuple(known))


def _is_silent(rank: int, texts: Sequence[Text]) -> bool:
    own = [text for text in texts if text.rank == rank]
    return bool(own) and not any(text.log.hits for text in own)


def _first_to_go(
    hosts: Mapping[int, str], texts: Sequence[Text], remains: Remains
) -> tuple[int, ...]:
    """A rank that tells of a lost peer, or that outlived a neighbour, was not the first."""
    spoke = {text.rank for text in texts if text.log.has(*ECHOES)}
    suspects = hosts.keys() - spoke
    if len(suspects) > 1:
        suspects -= remains.followers
    return tuple(suspects) if len(suspects) == 1 < len(hosts) else ()
