"""What logs say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from msgspec.structs import astuple, replace

from ringdoctor.facts.texts import Text
from ringdoctor.findings import MAX_QUOTES, LoggedFinding, finding, quote
from ringdoctor.hang import exceptions, exits
from ringdoctor.hang.crashes import Hits, read_crash
from ringdoctor.hang.exceptions import Outcome, Said
from ringdoctor.knowledge.exo import EXO_RUNNER_FAILED
from ringdoctor.knowledge.frames import CRASH_FRAMES
from ringdoctor.knowledge.jaccl import JACCL_CONNECT_FAILED
from ringdoctor.knowledge.kind import Kind
from ringdoctor.knowledge.messages import MESSAGES
from ringdoctor.knowledge.model import MODEL_UNAVAILABLE, SHARD_NOT_DIVISIBLE
from ringdoctor.knowledge.open_mpi import MPI_LIBRARY_UNUSABLE
from ringdoctor.knowledge.ring import (
    RANK_STARTUP_FAILED,
    RING_ABANDONED_PROMISES,
    RING_BIND_FAILED,
    RING_CONNECT_REFUSED,
    RING_CONNECT_TIMEOUT,
    RING_INIT_STUCK,
    RING_NO_ROUTE,
    RING_SOCKET_ERROR,
    SWALLOWED_EXCEPTION,
)
from ringdoctor.knowledge.setup import (
    CABLING_INCOMPLETE,
    HOSTFILE_DISAGREEMENT,
    HOSTFILE_INVALID,
    LAUNCHER_FAILED,
    SSH_FAILED,
    WORLD_SIZE_ONE,
)
from ringdoctor.majority import grouped
from ringdoctor.parse.log import Hit
from ringdoctor.parse.tracebacks import Fate
from ringdoctor.platforms import platform_named
from ringdoctor.report.model import Confidence, Finding
from ringdoctor.text import rank_listing

# In the log of a job that did start, these are from an earlier run or were survived.
OF_START_UP = (
    RANK_STARTUP_FAILED,
    RING_BIND_FAILED,
    RING_CONNECT_REFUSED,
    RING_CONNECT_TIMEOUT,
    RING_NO_ROUTE,
    RING_INIT_STUCK,
    HOSTFILE_INVALID,
    HOSTFILE_DISAGREEMENT,
    WORLD_SIZE_ONE,
    MPI_LIBRARY_UNUSABLE,
    MODEL_UNAVAILABLE,
    SHARD_NOT_DIVISIBLE,
    SSH_FAILED,
    CABLING_INCOMPLETE,
    LAUNCHER_FAILED,
)
_CONNECT_ERRORS = (RING_NO_ROUTE, RING_CONNECT_TIMEOUT, JACCL_CONNECT_FAILED)
_SAYS_NOTHING = (RING_SOCKET_ERROR, RING_ABANDONED_PROMISES)
_ONLY_LOGS = Outcome()


def read_texts(
    texts: Sequence[Text], *, ignoring: Sequence[Kind] = (), outcome: Outcome = _ONLY_LOGS
) -> Iterator[Finding]:
    for found in _read(texts, _hits_by_kind(texts, ignoring), outcome):
        yield LoggedFinding(*astuple(found))


def is_echo(found: Finding) -> bool:
    """For a finding that was read from a log."""
    kinds = [*(message.kind for message in MESSAGES), *(kind for kind, _ in CRASH_FRAMES)]
    return any(kind.id == found.id and kind.is_echo for kind in kinds)


def _hits_by_kind(texts: Sequence[Text], ignoring: Sequence[Kind]) -> Hits:
    hits: dict[Kind, list[tuple[Text, Hit]]] = defaultdict(list)
    for text in texts:
        for hit in text.log.hits:
            # A rank that goes on after any other error may have left its peers waiting.
            survived = hit.message.kind in OF_START_UP and text.log.was_survived(hit)
            follows = hit.message.kind is SWALLOWED_EXCEPTION and text.log.threads_died_of_echoes
            if hit.message.kind not in ignoring and not (survived or follows):
                hits[hit.message.kind].append((text, hit))
    # A rank that is going down closes sockets under its own workers, which log EBADF.
    if any(kind.id.startswith("ring-") and kind not in _SAYS_NOTHING for kind in hits):
        hits.pop(RING_SOCKET_ERROR, None)
    return hits


def _read(texts: Sequence[Text], hits: Hits, outcome: Outcome) -> Iterator[Finding]:
    told = list(exceptions.told_by_exceptions(texts))
    raised, later = _before_and_after(exceptions.fatal_exceptions(texts, outcome), hits)
    if raised:
        told.append(exceptions.of_exceptions(raised, texts, outcome))
    if told:
        hits = {kind: found for kind, found in hits.items() if kind is not EXO_RUNNER_FAILED}
    # These raise or abort, so a rank's exit needs no other reason.
    fatal = [k for k in hits if k.aborts or not (k.is_echo or k is SWALLOWED_EXCEPTION)]
    writer = exits.lone_failure(texts) if len(fatal) == 1 and not told else None
    yield from told
    for kind, found in hits.items():
        for one_fault in _by_fault(kind, found):
            said = _of_hits(kind, one_fault, writer if kind in fatal else None)
            yield said if kind.is_echo else _with_exceptions(said, one_fault, texts, later)
    crashes = [found for text in texts for found in read_crash(text, hits)]
    yield from crashes
    yield from exits.read_exits(texts, hits, outcome, is_explained=bool(fatal or crashes or told))
    yield from _each_alone(texts)


def _before_and_after(raised: list[Said], hits: Hits) -> tuple[list[Said], list[Said]]:
    """The exceptions that came first in their logs, and those that a known cause precedes."""
    causes = [
        (text, hit)
        for kind, found in hits.items()
        for text, hit in found
        if not kind.is_echo and kind is not EXO_RUNNER_FAILED
    ]
    before: list[Said] = []
    after: list[Said] = []
    for text, one in raised:
        # exo's log is read on a node by exo's own check, which knows if the runner came back.
        if one.fate is not Fate.RUNNER or not text.system:
            follows = any(log is text and hit.position < one.end for log, hit in causes)
            (after if follows else before).append((text, one))
    return before, after


def _with_exceptions(
    said: Finding, found: list[tuple[Text, Hit]], texts: Sequence[Text], later: list[Said]
) -> Finding:
    """Where a known message was raised, by how many ranks, and what was raised after it."""
    messages = {hit.message for _, hit in found}
    logs = list(dict.fromkeys(text for text, _ in found))
    own = [
        (text, raised)
        for text in logs
        for raised in text.log.exceptions
        if text.log.known_exceptions.get(raised.end) in messages
    ]
    more = exceptions.quotes(own[0], times=len(own)) if own else []
    if own and any(own[0][1].line_start <= hit.position < own[0][1].end for _, hit in found):
        del more[0]  # The message's own quote has that line.
    more += [q for text, one in later[:1] if text in logs for q in exceptions.quotes((text, one))]
    # The launcher often tells of only one exit, however many ranks raised.
    if len(own) > 1 and all(text.rank is None for text in logs):
        count, _ = exceptions.raisers(own)
        if count > 1:
            said = replace(said, summary=f"{said.summary}, on {count} ranks", ranks=(), victims=())
    return replace(said, evidence=(*said.evidence, *more)[:MAX_QUOTES])


def _by_fault(kind: Kind, found: list[tuple[Text, Hit]]) -> list[list[tuple[Text, Hit]]]:
    """A taken port and a missing address are two faults of one kind. Echoes are told once."""
    meanings = {n: kind.is_echo or hit.message.meaning for n, (_, hit) in enumerate(found)}
    return [[found[n] for n in group] for group in sorted(grouped(meanings).values())]


def _each_alone(texts: Sequence[Text]) -> Iterator[Finding]:
    alone = [text for text in texts if text.log.times_alone]
    if sum(text.log.times_alone for text in alone) > 1:
        evidence = (quote(text.host, text.name, "rank 0 of 1") for text in alone)
        summary = "Several processes each say that they are rank 0 of 1"
        yield finding(WORLD_SIZE_ONE, summary, confidence="likely", evidence=evidence)


def _of_hits(kind: Kind, found: list[tuple[Text, Hit]], writer: int | None) -> Finding:
    first = found[0][1]
    blamed = [text for text, hit in found if hit.message.blames_writer]
    suffering = [text for text, hit in found if not hit.message.blames_writer]
    errno = f" ({first.errno_name})" if first.errno_name else ""
    writers = [text.rank for text, _ in found if text.rank is not None]
    where = f", says the log of {rank_listing(writers)}" if writers else ""
    systems = {hit.system for _, hit in found if hit.errno_name in ("EHOSTUNREACH", "ETIMEDOUT")}
    advice = [platform_named(system).dial_advice for system in systems if kind in _CONNECT_ERRORS]
    return finding(
        kind,
        f"{first.message.meaning}{errno}{where}",
        confidence=cast(Confidence, first.message.confidence),
        hosts=(text.host for text in blamed),
        ranks=(writer if text.rank is None else text.rank for text in blamed),
        victims=(writer if text.rank is None else text.rank for text in suffering),
        evidence=(exits.hit_quote(text, hit) for text, hit in found),
        fix="\n".join([*dict.fromkeys(hit.message.fix for _, hit in found), *advice]),
    )
