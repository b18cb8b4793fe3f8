"""What the exit codes in a log say, where no message gives the reason."""

import re
from collections.abc import Iterator, Sequence

from ringdoctor.facts.texts import Text
from ringdoctor.findings import finding, quote
from ringdoctor.hang import exceptions
from ringdoctor.hang.crashes import Hits
from ringdoctor.hang.exceptions import Outcome
from ringdoctor.knowledge.deaths import RANK_LEFT_EARLY
from ringdoctor.knowledge.ring import (
    RANK_DIED,
    RANK_STARTUP_FAILED,
    RING_CONNECTION_RESET,
    RING_PEER_CLOSED,
)
from ringdoctor.parse.log import Exit, Hit
from ringdoctor.parse.tracebacks import Fate
from ringdoctor.report.model import Finding, Quote
from ringdoctor.text import listing, rank_listing

# A shell's words for a program that it cannot run, and for one that it cannot find.
NOT_STARTED = {126: "could not be run", 127: "was not found"}
_EBADF = re.compile(r"\[ring\].* errno 9\b")


def read_exits(
    texts: Sequence[Text], hits: Hits, outcome: Outcome, *, is_explained: bool
) -> Iterator[Finding]:
    """With `is_explained`, a message or an exception already says why a rank ended."""
    failures = _failures(texts)
    if unstarted := [(text, exit) for text, exit in failures if exit.code in NOT_STARTED]:
        yield from () if RANK_STARTUP_FAILED in hits else [_not_started(unstarted)]
    elif refused := [(text, exit) for text, exit in failures if _is_usage_error(text, exit)]:
        summary = "The program refused its arguments"
        yield finding(RANK_STARTUP_FAILED, summary, evidence=_exit_quotes(refused))
    elif not is_explained:
        killed = _killed_among_victims(texts, len(failures), outcome) if hits else []
        died = list(_of_exits(killed or failures, echoed=bool(hits)))
        yield from died or list(_left_mpi(texts)) or _left_early(texts, failures, outcome)


def _failures(texts: Sequence[Text]) -> list[tuple[Text, Exit]]:
    return [(text, exit) for text in texts for exit in text.log.failures]


def lone_failure(texts: Sequence[Text]) -> int | None:
    """The rank that a lone fatal message belongs to, unless that may be a peer which raised too."""
    failures = _failures(texts)
    if len({exit.rank for _, exit in failures}) != 1:
        return None
    text, exit = failures[0]
    raised = [one for one in text.log.exceptions if one.fate is Fate.PROCESS]
    reasons = [text.log.known_exceptions.get(one.end) for one in raised]
    peer_raised = len(raised) > 1 and any(reason and reason.kind.is_echo for reason in reasons)
    return None if peer_raised and not (exit.is_signal or exit.is_abort) else exit.rank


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
    all_told = _one_exited_with_0(texts, outcome)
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
        evidence=[*(hit_quote(*one) for one in closing or hits), *_exit_quotes(failures)],
    )


def _one_exited_with_0(texts: Sequence[Text], outcome: Outcome) -> bool:
    """A launcher that was watched to its end, and did not fail, tells of every other exit."""
    kinds = {hit.message.kind for text in texts for hit in text.log.hits}
    if outcome.failed is not False or exceptions.unexplained(texts):
        return False
    if kinds == {RING_PEER_CLOSED} and not any(map(exceptions.failed_clean_ups, texts)):
        return True
    told = _cleaned_up(texts) + sum(len(text.log.exits) for text in texts)
    # A server's rank that has raised exits with 0 too.
    raised = sum(len(text.log.known_exceptions) for text in texts)
    is_one_silent = max(told, raised) < (outcome.size or 0)
    # A rank that leaves data unread resets its connection.
    echoes = {RING_PEER_CLOSED} if told else {RING_PEER_CLOSED, RING_CONNECTION_RESET}
    return is_one_silent and RING_PEER_CLOSED in kinds and kinds <= echoes


def _cleaned_up(texts: Sequence[Text]) -> int:
    """The ranks that mlx.launch ended, or failed to end. It tells no exit code for them."""
    return sum(t.log.ended_by_launcher + len(exceptions.failed_clean_ups(t)) for t in texts)


def _killed_among_victims(
    texts: Sequence[Text], failures: int, outcome: Outcome
) -> list[tuple[Text, Exit]]:
    """A lone exit by a signal. Its ssh may take longer to end than the peers take to raise."""
    kills = [(text, exit) for text in texts for exit in text.log.kills]
    victims = sum(len(text.log.known_exceptions) for text in texts)
    if victims == failures - 1:
        # Each traceback has its exit, so no rank is counted twice.
        victims += _cleaned_up(texts)
    # With fewer, the launcher may have ended this rank. With more, it crashed after raising.
    size = outcome.size or exceptions.size_by_logs(texts)
    return kills if len(kills) == 1 and 0 < victims == size - 1 else []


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


def hit_quote(text: Text, hit: Hit) -> Quote:
    return quote(text.host, text.name, hit.line + (f" (x{hit.count})" if hit.count > 1 else ""))
