"""What logs say."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from msgspec.structs import astuple, replace

from ringdoctor.facts.texts import Text
from ringdoctor.findings import MAX_QUOTES, LoggedFinding, finding, quote
from ringdoctor.hang import exceptions
from ringdoctor.hang.crashes import Hits, read_crash
from ringdoctor.hang.exceptions import Outcome, Said
from ringdoctor.knowledge.deaths import RANK_LEFT_EARLY
from ringdoctor.knowledge.exo import EXO_RUNNER_FAILED
from ringdoctor.knowledge.frames import CRASH_FRAMES
from ringdoctor.knowledge.jaccl import JACCL_CONNECT_FAILED
from ringdoctor.knowledge.kind import Kind
from ringdoctor.knowledge.messages import MESSAGES
from ringdoctor.knowledge.model import MODEL_UNAVAILABLE, SHARD_NOT_DIVISIBLE
from ringdoctor.knowledge.open_mpi import MPI_LIBRARY_UNUSABLE
from ringdoctor.knowledge.ring import (
    RANK_DIED,
    RANK_STARTUP_FAILED,
    RING_ABANDONED_PROMISES,
    RING_BIND_FAILED,
    RING_CONNECT_REFUSED,
    RING_CONNECT_TIMEOUT,
    RING_INIT_STUCK,
    RING_NO_ROUTE,
    RING_PEER_CLOSED,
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
from ringdoctor.parse.log import Exit, Hit
from ringdoctor.parse.tracebacks import Fate
from ringdoctor.platforms import platform_named
from ringdoctor.report.model import Confidence, Finding, Quote
from ringdoctor.text import listing, rank_listing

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
# A shell's words for a program that it cannot run, and for one that it cannot find.
NOT_STARTED = {126: "could not be run", 127: "was not found"}
_EBADF = re.compile(r"\[ring\].* errno 9\b")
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
    failures = [(text, exit) for text in texts for exit in text.log.failures]
    told = list(exceptions.told_by_exceptions(texts))
    raised, later = _before_and_after(exceptions.fatal_exceptions(texts, outcome), hits)
    if raised:
        told.append(exceptions.of_exceptions(raised, texts, outcome))
    if told:
        hits = {kind: found for kind, found in hits.items() if kind is not EXO_RUNNER_FAILED}
    # These raise or abort, so a rank's exit needs no other reason.
    fatal = [k for k in hits if k.aborts or not (k.is_echo or k is SWALLOWED_EXCEPTION)]
    # A lone fatal message and a lone failed rank belong together.
    failed = {exit.rank for _, exit in failures}
    writer = failed.pop() if len(failed) == 1 == len(fatal) and not told else None
    yield from told
    for kind, found in hits.items():
        for one_fault in _by_fault(kind, found):
            said = _of_hits(kind, one_fault, writer if kind in fatal else None)
            yield said if kind.is_echo else _with_exceptions(said, one_fault, texts, later)
    crashes = [found for text in texts for found in read_crash(text, hits)]
    yield from crashes
    if unstarted := [(text, exit) for text, exit in failures if exit.code in NOT_STARTED]:
        yield from () if RANK_STARTUP_FAILED in hits else [_not_started(unstarted)]
    elif refused := [(text, exit) for text, exit in failures if _is_usage_error(text, exit)]:
        summary = "The program refused its arguments"
        yield finding(RANK_STARTUP_FAILED, summary, evidence=_exit_quotes(refused))
    elif not (fatal or crashes or told):
        killed = _killed_among_victims(texts, outcome) if hits else []
        died = list(_of_exits(killed or failures, echoed=bool(hits)))
        yield from died or list(_left_mpi(texts)) or _left_early(texts, failures, outcome)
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


def _exit_quotes(exits: Sequence[tuple[Text, Exit]]) -> list[Quote]:
    logs = dict.fromkeys(text for text, _ in exits)
    words = [quote(text.host, text.name, line) for text in logs for line in text.log.last_words]
    words = [said for said in words if not any(said.text in exit.line for _, exit in exits)]
    return [*words, *(quote(text.host, text.name, exit.line) for text, exit in exits)]


def _is_usage_error(text: Text, exit: Exit) -> bool:
    """argparse's. Every rank is given the same arguments, so none is the culprit."""
    return exit.code == 2 and any(": error: " in line for line in text.log.last_words)


def _not_started(exits: list[tuple[Text, Exit]]) -> Finding:
    ranks = [text.rank if exit.rank is None else exit.rank for text, exit in exits]
    known = [rank for rank in ranks if rank is not None]
    who = rank_listing(known) if known else "a rank"
    return finding(
        RANK_STARTUP_FAILED,
        f"The program of {who} {NOT_STARTED[exits[0][1].code]}",
        ranks=ranks,
        evidence=_exit_quotes(exits),
        fix="A login over SSH has another PATH than your shell: give the program's full path.",
    )


def _left_mpi(texts: Sequence[Text]) -> Iterator[Finding]:
    for text in texts:
        if left := text.log.improper_exit:
            yield finding(
                RANK_LEFT_EARLY,
                f"Rank {left.rank} exited without leaving MPI, and mpirun ended the others",
                "error",
                "likely",
                ranks=[left.rank],
                evidence=[quote(text.host, text.name, left.line)],
                fix="Look for `os._exit` on that rank, or an exit before mx.distributed.init.",
            )


def _left_early(
    texts: Sequence[Text], failures: list[tuple[Text, Exit]], outcome: Outcome
) -> Iterator[Finding]:
    """Victims log EBADF too as they leave, so it tells only where no rank can have been killed."""
    hits = [(text, hit) for text in texts for hit in text.log.hits]
    closing = [(text, hit) for text, hit in hits if _EBADF.search(hit.line)]
    first = [(text, hit) for text, hit in closing if hit is text.log.hits[0]]
    # A launcher that was watched to its end, and did not fail itself, has told of every death.
    all_told = (
        outcome.failed is False
        and {hit.message.kind for _, hit in hits} == {RING_PEER_CLOSED}
        and all(len(t.log.exceptions) == len(t.log.known_exceptions) for t in texts)
    )
    raised = any(text.log.known_exceptions for text in texts)
    by_errno = len(hits) > 1 and (first or (closing and failures))
    is_killed = any(exit.is_signal and not exit.is_abort for _, exit in failures)
    if is_killed or not (by_errno or (all_told and (failures or raised))):
        return
    errno = ". Errno 9 (EBADF) comes from ranks that close their own sockets as they exit"
    yield finding(
        RANK_LEFT_EARLY,
        f"A rank ended without an error while transfers were pending{errno if closing else ''}",
        "error" if failures or raised else "warning",
        "likely",
        hosts=(text.host for text, _ in first),
        ranks=(text.rank for text, _ in first),
        victims=(exit.rank for _, exit in failures),
        evidence=[*(_hit_quote(*one) for one in closing or hits), *_exit_quotes(failures)],
    )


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


def _hit_quote(text: Text, hit: Hit) -> Quote:
    return quote(text.host, text.name, hit.line + (f" (x{hit.count})" if hit.count > 1 else ""))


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
        evidence=(_hit_quote(text, hit) for text, hit in found),
        fix="\n".join([*dict.fromkeys(hit.message.fix for _, hit in found), *advice]),
    )


def _killed_among_victims(texts: Sequence[Text], outcome: Outcome) -> list[tuple[Text, Exit]]:
    """A lone exit by a signal. Its ssh may take longer to end than the peers take to raise."""
    kills = [(text, exit) for text in texts for exit in text.log.kills]
    victims = sum(len(text.log.known_exceptions) for text in texts)
    # If every rank has raised, this one too was a victim, and crashed as it left.
    size = outcome.size or exceptions.size_by_logs(texts)
    return kills if len(kills) == 1 and 0 < victims < size else []


def _of_exits(failures: list[tuple[Text, Exit]], *, echoed: bool) -> Iterator[Finding]:
    """Over SSH a signal becomes 255, while a rank that lost its peer raises and exits with 1."""
    # mlx.launch reports exits as they come, so in one log only the first can be the cause.
    firsts = list({id(text): (text, exit) for text, exit in reversed(failures)}.values())
    dead = [(t, e) for t, e in firsts if not echoed or not (0 < e.code < 128 or e.is_abort)]
    if dead:
        ranks = [text.rank if exit.rank is None else exit.rank for text, exit in dead]
        known = [rank for rank in ranks if rank is not None]
        who = rank_listing(known).capitalize() if known else "A runner"
        yield finding(
            RANK_DIED,
            f"{who} ended with code {listing(exit.code for _, exit in dead)}",
            confidence="likely",
            hosts=(text.host for text, exit in dead if exit.rank is None),
            ranks=ranks,
            evidence=_exit_quotes(dead),
        )
