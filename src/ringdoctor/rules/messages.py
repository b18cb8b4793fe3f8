"""What logs and crash reports say."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import cast

from ringdoctor.facts.texts import Text
from ringdoctor.knowledge.catalog import CATALOG, LOCAL_NETWORK
from ringdoctor.knowledge.frames import CRASH_FRAMES
from ringdoctor.parse.log import Exit, Hit
from ringdoctor.report.model import Confidence, Finding, Quote
from ringdoctor.rules.common import finding, quote
from ringdoctor.text import listing, rank_listing

# What a rank says when the fault is another's.
ECHOES = (
    "ring-peer-closed",
    "ring-socket-error",
    "ring-connection-reset",
    "ring-abandoned-promises",
    "ring-peer-unreachable",
    "ring-connect-refused",
    "ring-connect-timeout",
    "ring-no-route",
    "jaccl-peer-lost",
    "jaccl-connect-failed",
)
# In the log of a job that did start, these are from an earlier run or were survived.
OF_START_UP = (
    "rank-startup-failed",
    "ring-bind-failed",
    "ring-connect-refused",
    "ring-connect-timeout",
    "ring-no-route",
    "ring-init-stuck",
    "hostfile-invalid",
    "hostfile-disagreement",
    "world-size-one",
)
_CONNECT_ERRORS = ("ring-no-route", "ring-connect-timeout", "jaccl-connect-failed")
# These raise or abort, so a rank's exit needs no other reason.
_NOT_FATAL = ("swallowed-exception",)
_SAYS_NOTHING = ("ring-socket-error", "ring-abandoned-promises")
_ABORTED = (-6, 134)
# mlx.launch's own clean-up, and the hang-up that follows it over ssh -tt.
_ASKED_TO_END = (0, -15, 143, -1, 129, -2, 130)


def read_texts(texts: Sequence[Text], *, ignoring: Sequence[str] = ()) -> Iterator[Finding]:
    hits: dict[str, list[tuple[Text, Hit]]] = defaultdict(list)
    for text in texts:
        for hit in text.log.hits:
            if hit.message.id not in ignoring:
                hits[hit.message.id].append((text, hit))
    # A rank that is going down closes sockets under its own workers, which log EBADF.
    if any(id.startswith("ring-") and id not in _SAYS_NOTHING for id in hits):
        hits.pop(_SAYS_NOTHING[0], None)
    failures = [
        (text, exit) for text in texts for exit in text.log.exits if exit.code not in _ASKED_TO_END
    ]
    crashes = [found for text in texts for found in _crash(text)]
    causes = [id for id in hits if id not in (*ECHOES, *_NOT_FATAL)]
    # A lone fatal message and a lone failed rank belong together.
    only = {exit.rank for _, exit in failures}
    writer = only.pop() if len(only) == 1 == len(causes) else None
    for id, found in hits.items():
        yield _of_hits(id, found, writer if id in causes else None)
    yield from crashes
    if failures and not causes and not crashes:
        yield from _of_exits(failures, echoed=bool(hits))
    alone = [text for text in texts if text.log.times_alone]
    if sum(text.log.times_alone for text in alone) > 1:
        evidence = (quote(text.host, text.name, "rank 0 of 1") for text in alone)
        summary = "Several processes each say that they are rank 0 of 1"
        yield finding("world-size-one", summary, confidence="likely", evidence=evidence)


def _hit_quote(text: Text, hit: Hit) -> Quote:
    return quote(text.host, text.name, hit.line + (f" (x{hit.count})" if hit.count > 1 else ""))


def _of_hits(id: str, found: list[tuple[Text, Hit]], writer: int | None) -> Finding:
    first = found[0][1]
    blamed = [text for text, hit in found if hit.message.blames_writer]
    suffering = [text for text, hit in found if not hit.message.blames_writer]
    errno = f" ({first.errno_name})" if first.errno_name else ""
    writers = [text.rank for text, _ in found if text.rank is not None]
    where = f", says the log of {rank_listing(writers)}" if writers else ""
    private = id in _CONNECT_ERRORS and any(
        hit.system == "macos" and hit.errno_name in ("EHOSTUNREACH", "ETIMEDOUT")
        for _, hit in found
    )
    return finding(
        id,
        f"{first.message.meaning}{errno}{where}",
        confidence=cast(Confidence, first.message.confidence),
        hosts=(text.host for text in blamed),
        ranks=(writer if text.rank is None else text.rank for text in blamed),
        victims=(writer if text.rank is None else text.rank for text in suffering),
        evidence=(_hit_quote(text, hit) for text, hit in found),
        fix=LOCAL_NETWORK if private else "",
    )


def _of_exits(failures: list[tuple[Text, Exit]], *, echoed: bool) -> Iterator[Finding]:
    """Over SSH a signal becomes 255, while a rank that lost its peer raises and exits with 1."""
    # mlx.launch reports exits as they come, so in one log only the first can be the cause.
    firsts = list({id(text): (text, exit) for text, exit in reversed(failures)}.values())
    dead = [(t, e) for t, e in firsts if not echoed or not (0 < e.code < 128 or e.code in _ABORTED)]
    if dead:
        ranks = [text.rank if exit.rank is None else exit.rank for text, exit in dead]
        known = [rank for rank in ranks if rank is not None]
        who = rank_listing(known).capitalize() if known else "A runner"
        yield finding(
            "rank-died",
            f"{who} ended with code {listing(exit.code for _, exit in dead)}",
            confidence="likely",
            hosts=(text.host for text, exit in dead if exit.rank is None),
            ranks=ranks,
            evidence=(quote(text.host, text.name, exit.line) for text, exit in dead),
        )


def _crash(text: Text) -> Iterator[Finding]:
    crash = text.crash
    if crash is None:
        return
    for id, pattern in CRASH_FRAMES:
        if frame := next(filter(pattern.search, crash.frames), None):
            victim = id == "gpu-watchdog"
            yield finding(
                id,
                f"{CATALOG[id].title}: {crash.signal} in a frame that is known for it",
                confidence="likely",
                hosts=() if victim else [text.host],
                ranks=() if victim else [text.rank],
                victims=[text.rank] if victim else (),
                evidence=[quote(text.host, text.name, f"{crash.signal} in {frame}")],
                fix="The report omits Metal's reason, which may also be a lack of memory: read "
                "the rank's stderr."
                if victim
                else "",
            )
            return
    if crash.uses_mlx and not text.log.hits:
        frame = next((frame for frame in crash.frames if "mlx" in frame), "an unknown frame")
        yield finding(
            "rank-died",
            f"An MLX process crashed with {crash.signal}",
            confidence="likely",
            hosts=[text.host],
            ranks=[text.rank],
            evidence=[quote(text.host, text.name, f"{crash.signal} in {frame}")],
        )
