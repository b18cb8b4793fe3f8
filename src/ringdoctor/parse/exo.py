"""What `node/exo_status.py` prints: exo's view of its cluster, and the lines of its log."""

import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated

import msgspec

from ringdoctor.limits import MAX_RANKS
from ringdoctor.parse.strict import strict
from ringdoctor.text import plain

STARTING, READY, RUNNING, FAILED = "starting", "ready", "running", "failed"
# shared/types/worker/runners.py, and what worker/runner logs as it enters each state.
_STATES = {
    **dict.fromkeys(
        ("idle", "created", "connecting", "connected", "loading", "loaded", "warmingup"), STARTING
    ),
    "ready": READY,
    "running": RUNNING,
    "failed": FAILED,
}
_LINE = re.compile(r"(?m)^\[ (\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)[^]\n]*\] (.*)")
_CRASH = re.compile(r"Runner \S+ crashed with critical exception ?(.*)")
# Not by the signals with which it is asked to end.
_DEATH = re.compile(r"Runner terminated (?:with |\()(?!signal=(?:1|2|15)\b)(.*)")
# A runner logs this as it starts.
_NEW_RUNNER = "Fast synch flag"
# The supervisor kills a runner that has not ended by itself well within this time.
_SHUTDOWN = timedelta(seconds=60)

_Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_RANKS)]


class Member(msgspec.Struct, frozen=True):
    """A node, as some node of its cluster knows it."""

    id: str
    # The name that its owner gave it.
    device: str = ""
    # The build of its OS.
    system: str = ""
    # The kind of interface of each address that it says it has.
    links: dict[str, str] = {}
    # The addresses at which other nodes have reached it.
    answered: tuple[str, ...] = ()


class Runner(msgspec.Struct, frozen=True):
    instance: str
    kind: str
    model: str
    node: str
    rank: _Count
    size: _Count
    ring: tuple[str, ...] = ()
    coordinator: str = ""
    # Its RDMA device towards each rank.
    devices: tuple[str | None, ...] = ()
    # exo's own name for it.
    state: str = ""
    error: str = ""
    causes: tuple[str, ...] = ()
    # How many it runs, if it is a stage of a pipeline.
    layers: _Count = 0

    @property
    def plain_state(self) -> str:
        return _STATES.get(self.state.removeprefix("Runner").lower(), "")


class Refusal(msgspec.Struct, frozen=True):
    """Of the last placement that was asked of this node as the master."""

    time: datetime
    reason: str


class View(msgspec.Struct, frozen=True):
    # On the node's clock, as the times in its log are.
    time: datetime
    # 0 if no process turned out to be exo.
    pid: int = 0
    python: str = ""
    # The app has a release, and a checkout has a commit.
    release: str = ""
    commit: str = ""
    # A digest.
    namespace: str = ""
    refusal: Refusal | None = None
    # Why the API gave none of what follows.
    problem: str = ""
    id: str = ""
    members: tuple[Member, ...] = ()
    runners: tuple[Runner, ...] = ()

    def age_s(self, moment: datetime) -> float:
        return (self.time.replace(tzinfo=None) - moment.replace(tzinfo=None)).total_seconds()


@dataclass(frozen=True)
class RunnerFailure:
    time: datetime
    reason: str
    # What MLX printed before it, and the lines that tell of it.
    lines: tuple[str, ...]
    # Whether a later runner got as far as serving.
    recovered: bool = False


@strict
def parse_view(text: str) -> View:
    return msgspec.json.decode(plain(text).strip(), type=View)


def _lines(text: str) -> list[tuple[datetime, str]]:
    found = []
    for stamp, message in _LINE.findall(plain(text)):
        try:
            found.append((datetime.fromisoformat(stamp), message.strip()))
        except ValueError:
            continue
    return found


def since_last_placement(text: str) -> str:
    """exo's log goes back many jobs, and only the last one's lines count."""
    marks = (" hostfile: ", " MLX_IBV_DEVICES: ", _NEW_RUNNER)
    return text[max(0, *map(text.rfind, marks)) :]


def without_shutdowns(text: str) -> str:
    """What a runner prints as exo ends it, and the signal that it gets, are no failure."""
    kept = []
    stopped_at: datetime | None = None
    for line in text.split("\n"):
        for time, message in _lines(line):
            if message.startswith(_NEW_RUNNER):
                stopped_at = None
            elif message.startswith("Runner supervisor shutting down"):
                stopped_at = time
            elif stopped_at and message.startswith("Runner ") and time - stopped_at <= _SHUTDOWN:
                break
        else:
            kept.append(line)
    return "\n".join(kept)


def logged_state(text: str) -> str:
    """Of the runner that wrote last. By time, since a prompt may quote an older log."""
    in_order = sorted(_lines(text), key=lambda line: line[0])
    for _, message in reversed(in_order):
        if _CRASH.match(message):
            return FAILED
        if message.startswith(_NEW_RUNNER):
            return STARTING
        if message.startswith(("runner ", "Runner terminated", "Runner supervisor")):
            return _STATES.get(message.removeprefix("runner ").replace(" ", ""), "")
    return ""


def logged_failures(text: str) -> list[RunnerFailure]:
    """One for each runner that failed, the oldest first."""
    lines = _lines(text)
    served = [n for n, (_, said) in enumerate(lines) if said in ("runner ready", "runner running")]
    failures = []
    printed: list[str] = []
    # A crash is followed by the exit that it leads to.
    has_failed = False
    for number, (time, message) in enumerate(lines):
        if message.startswith(_NEW_RUNNER):
            printed, has_failed = [], False
        elif message.startswith("Runner stderr"):
            printed.append(message)
        elif not has_failed and (found := _CRASH.match(message) or _DEATH.match(message)):
            said = (*dict.fromkeys(printed[-20:]), message)
            recovered = bool(served) and served[-1] > number
            failures.append(RunnerFailure(time, found[1] or "an exception", said, recovered))
            has_failed = True
    return failures
