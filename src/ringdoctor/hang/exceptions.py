"""Which of the exceptions in a job's logs ended it, and which ranks raised that one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ringdoctor.facts.texts import Text
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.deaths import MLX_TOOL_FAILED, RANK_RAISED
from ringdoctor.knowledge.kind import Kind
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH
from ringdoctor.parse.tracebacks import Fate, Frame, Raised
from ringdoctor.report.model import Finding, Quote
from ringdoctor.text import rank_listing

Said = tuple[Text, Raised]

_TOOL = re.compile(r"mlx/(?:_distributed_utils/\w+|distributed_run)\.py$")
_STANDARD_LIBRARY = re.compile(r"/lib/python[\d.t]+/(?!site-packages|dist-packages)|^<frozen")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
# MLX starts its messages with the name of the operation in brackets.
_OF_MLX = re.compile(r"(?:^|/)(?:mlx\w*|exo)/|\bmlx\b|: \[(?!Errno|WinError|SSL)[A-Za-z][\w:]+\] ")
_ON_REQUEST = re.compile(r"KeyboardInterrupt|SystemExit|[\w.]*CancelledError")
# How much a program prints between catching an exception and leaving because of it.
_PARTING_CHARS = 300
# The kind, the exception, the function that it was raised under, and what it means.
_TELLING = (
    (
        COLLECTIVE_MISMATCH,
        re.compile(r"UnpicklingError|EOFError|UnicodeDecodeError"),
        # mlx-lm's server.py
        "_share_object",
        "A rank took another collective's bytes for a request, so the ranks are out of step",
    ),
)


@dataclass(frozen=True)
class Outcome:
    """What is known of the job apart from its logs."""

    # How many ranks it had.
    size: int | None = None
    # None if nothing but the logs can tell.
    failed: bool | None = None
    # The ranks that the nodes show to have gone first.
    first_gone: tuple[int, ...] = ()


def _all_in(texts: Sequence[Text]) -> list[Said]:
    return [(text, raised) for text in texts for raised in text.log.exceptions]


def _in_tool(raised: Raised) -> bool:
    own = [frame for frame in raised.frames if not _STANDARD_LIBRARY.search(frame.path)]
    return bool(own and _TOOL.search(own[-1].path))


def _is_clean_up(raised: Raised) -> bool:
    """Once a rank has failed, mlx.launch ends the others, and raises for any that has gone."""
    return any(_TOOL.search(f.path) and f.function == "terminate" for f in raised.frames)


def failed_clean_ups(text: Text) -> list[Raised]:
    """Its threads print at once, so one traceback may have lost its frames to another."""
    sure = {raised.line for raised in text.log.exceptions if _is_clean_up(raised)}
    return [raised for raised in text.log.exceptions if raised.line in sure]


def _telling(raised: Raised) -> tuple[Kind, str] | None:
    functions = {"", *(frame.function for frame in raised.frames)}
    for kind, pattern, function, meaning in _TELLING:
        if function in functions and pattern.search(raised.line):
            return kind, meaning
    if _in_tool(raised):
        return MLX_TOOL_FAILED, f"MLX's own tool raised {raised.line}"
    return None


def _unknown(texts: Sequence[Text]) -> list[Said]:
    clean_ups = {raised.line for _, raised in _all_in(texts) if _is_clean_up(raised)}
    return [
        (text, raised)
        for text, raised in _all_in(texts)
        if raised.end not in text.log.known_exceptions
        and raised.fate is not Fate.NOTHING
        and not (_ON_REQUEST.match(raised.line) or raised.line in clean_ups)
    ]


def is_of_mlx(raised: Raised) -> bool:
    return any(map(_OF_MLX.search, [raised.line, *(frame.path for frame in raised.frames)]))


def told_by_exceptions(texts: Sequence[Text]) -> Iterator[Finding]:
    """Those that name their fault by where they were raised. None shows who is to blame."""
    told: dict[Kind, tuple[str, Said]] = {}
    for text, raised in _unknown(texts):
        if telling := _telling(raised):
            told.setdefault(telling[0], (telling[1], (text, raised)))
    for kind, (summary, said) in told.items():
        sure = kind is MLX_TOOL_FAILED
        yield finding(
            kind, summary, "error", "confirmed" if sure else "likely", evidence=quotes(said)
        )


def unexplained(texts: Sequence[Text]) -> list[Said]:
    """Every exception that no rule knows, whether or not it ended anything."""
    return [said for said in _unknown(texts) if not _telling(said[1])]


def fatal_exceptions(texts: Sequence[Text], outcome: Outcome) -> list[Said]:
    """Of those, the ones that the job did not survive."""
    suffered = any(text.log.failures or text.log.losses for text in texts)
    failed = suffered or bool(outcome.failed)
    found = [said for said in unexplained(texts) if not _follows_a_loss(*said)]

    def ended_a_rank(raised: Raised) -> bool:
        if raised.fate in (Fate.GENERATION, Fate.RUNNER):
            return True
        on_its_own = outcome.failed is None and is_of_mlx(raised)
        return raised.fate in (Fate.PROCESS, Fate.ABORT) and (failed or on_its_own)

    if certain := [said for said in found if ended_a_rank(said[1])]:
        return certain
    # Nothing that Python raises ends a process by a signal.
    if not failed or any(exit.is_signal for text in texts for exit in text.log.failures):
        return []
    last = [said for said in found if _were_last_words(*said)]
    return [said for said in found if any(_same(said[1], other) for _, other in last[-1:])]


def _follows_a_loss(text: Text, raised: Raised) -> bool:
    """In a log that ranks share, an echo may be printed before its cause."""
    after_echo = any(h.message.kind.is_echo and h.position < raised.start for h in text.log.hits)
    killed = any(exit in text.log.kills for exit in text.log.failures[:1])
    is_own = text.rank is not None and raised.fate is not Fate.RUNNER
    return after_echo and (is_own or (killed and raised.fate is not Fate.ABORT))


def _were_last_words(text: Text, raised: Raised) -> bool:
    log = text.log
    ends = [*log.losses, log.length]
    ends += [exit.position for exit in log.failures]
    ends += [other.start for other in log.exceptions if _is_clean_up(other)]
    # mlx.launch queues a rank's output, so the news of its exit may come first.
    gaps = [raised.start - exit.position for exit in log.failures]
    return any(0 <= gap <= _PARTING_CHARS for gap in [*gaps, *(end - raised.end for end in ends)])


def _same(one: Raised, other: Raised) -> bool:
    """Ranks differ in their numbers, ports and shapes."""
    return re.sub(r"\d+", "", one.line) == re.sub(r"\d+", "", other.line)


def _place(raised: Raised) -> str:
    """The innermost line, and the user's own line above it."""
    frames: Sequence[Frame] = raised.frames
    own = [f for f in frames if not (_INSTALLED.search(f.path) or _STANDARD_LIBRARY.search(f.path))]
    caller = f", called from {own[-1]}" if own and own[-1] != frames[-1] else ""
    return f"at {frames[-1]}{caller}"


def quotes(said: Said, *, times: int = 1) -> list[Quote]:
    text, raised = said
    lines = [raised.line + (f" (x{times})" if times > 1 else "")]
    # Where all raise the same, it does not matter whose frame it is.
    lines += [_place(raised)] if raised.frames and (times > 1 or not raised.is_mixed) else []
    if root := raised.root:
        lines += [f"after {root.line}" + (f" {_place(root)}" if root.frames else "")]
    return [quote(text.host, text.name, line) for line in lines]


def raisers(same: Sequence[Said]) -> tuple[int, list[int]]:
    """How many ranks raised one exception, and which, if that is known of all of them."""
    named = [text.rank if raised.rank is None else raised.rank for text, raised in same]
    if None not in named:
        known = sorted({rank for rank in named if rank is not None})
        return len(known), known
    logs = list(dict.fromkeys(text for text, _ in same))
    if all(raised.fate is Fate.RUNNER for _, raised in same):
        # exo starts a node's runner again and again.
        return len(logs), []
    exits = Counter(e.rank for text in logs for e in text.log.failures if e.rank is not None)
    # A log may hold several runs.
    count = -(-len(same) // max(exits.values(), default=1))
    # A peer that raised in its turn has the same exit code, and may be the only one that is told.
    first, rivals = same[0][1], {Fate.PROCESS, Fate.ABORT}
    # A rank that loses only its generation thread exits with 0, or aborts.
    if any(exit.is_signal for text in logs for exit in text.log.failures):
        rivals.add(Fate.GENERATION)
    others = [one for _, one in _all_in(logs) if one.fate in rivals and not _same(one, first)]
    exited = not others and (first.fate is not Fate.GENERATION or _left_with_its_thread(logs))
    return count, sorted(exits) if exited and len(exits) == count else []


def _left_with_its_thread(logs: Sequence[Text]) -> bool:
    """Only a server's rank 0 outlives its generation thread. The others may abort as they end."""
    return all(exit.rank and exit.is_abort for text in logs for exit in text.log.failures)


def of_exceptions(fatal: Sequence[Said], texts: Sequence[Text], outcome: Outcome) -> Finding:
    """The first is the verdict."""
    first = fatal[0][1]
    same = [said for said in fatal if _same(said[1], first)]
    count, ranks = raisers(same)
    # A shared log shows that one rank raised, and the nodes show which.
    is_inferred = count == 1 == len(outcome.first_gone) and not ranks
    ranks = list(outcome.first_gone) if is_inferred else ranks
    size = outcome.size or size_by_logs(texts)
    if count > 1 and count >= size:
        who, ranks = "Every rank" if outcome.size else f"All {count} ranks in view", []
        fix = "No node is the culprit: look at the program, its arguments and the model."
    else:
        who = rank_listing(ranks) if ranks else "One rank" if count == 1 else f"{count} ranks"
        fix = _SOME_RANKS if ranks else _WHICH_RANK
    others = {said[1].line: said for said in fatal if not _same(said[1], first)}
    hosts = {text.rank: text.host for text, _ in same}
    exits = [(t, e) for t in texts for e in t.log.failures if e.rank in ranks]
    return finding(
        RANK_RAISED,
        f"{who} raised {first.line}" + (f", after {first.root.line}" if first.root else ""),
        confidence="confirmed" if _is_sure(first, texts, outcome) and not is_inferred else "likely",
        hosts=(hosts.get(rank, "") for rank in ranks),
        ranks=ranks,
        evidence=[
            *quotes(same[0], times=len(same)),
            *(quote(t.host, t.name, e.line) for t, e in exits[:2]),
            *(quote(t.host, t.name, f"later: {raised.line}") for t, raised in others.values()),
        ],
        fix=fix,
    )


_SOME_RANKS = (
    "Compare that node's files and packages with the others'. If they are alike, the other ranks "
    "may have been ended before they raised the same."
)
_WHICH_RANK = (
    "Nothing shows which rank that was: their output is mixed, and the first exit in it may be "
    "that of a peer which raised in its turn. To give each a log of its own, have mlx.launch run "
    "`sh -c 'exec PROGRAM 2>rank$MLX_RANK.log'`."
)


def size_by_logs(texts: Sequence[Text]) -> int:
    """The least that the job can have had."""
    ranks = [text.rank for text in texts]
    ranks += [exit.rank for text in texts for exit in text.log.exits]
    ranks += [raised.rank for _, raised in _all_in(texts)]
    sizes = [placement.size for text in texts for placement in text.log.placements]
    return max([0, *sizes, *(rank + 1 for rank in ranks if rank is not None)])


def _is_sure(raised: Raised, texts: Sequence[Text], outcome: Outcome) -> bool:
    ended = bool(outcome.failed) or any(text.log.failures for text in texts)
    uncaught = raised.fate in (Fate.PROCESS, Fate.ABORT)
    return raised.fate in (Fate.GENERATION, Fate.RUNNER) or (uncaught and ended)


def unproven_exceptions(texts: Sequence[Text]) -> Iterator[Finding]:
    """For when nothing else is known: a thread that ran MLX died, and no rank is seen to end."""
    for said in unexplained(texts):
        if said[1].fate is Fate.THREAD and is_of_mlx(said[1]):
            summary = f"A thread raised {said[1].line}. Nothing shows whether the job went on"
            yield finding(RANK_RAISED, summary, "warning", "possible", evidence=quotes(said))
            return


def passed_over(texts: Sequence[Text]) -> str:
    """Words for an exception that is no verdict, so that it is not dropped in silence."""
    found = unexplained(texts)
    if not found:
        return ""
    return f"; nothing ties this exception to the end of a rank: {found[-1][1].line}"
