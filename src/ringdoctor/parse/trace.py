"""What the recorder knows of one rank. The arrays are those that node/recorder_*.py write."""

from enum import IntEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ringdoctor.limits import MAX_RANKS
from ringdoctor.parse.strict import strict
from ringdoctor.text import collective_call

# The channel of collectives that the whole group makes. That of a send is `SOURCE>TARGET`.
WHOLE_GROUP = ""

Channel = Annotated[str, Meta(pattern=r"\A(?:[0-9]{1,9}>[0-9]{1,9})?\Z")]
Natural = Annotated[int, Meta(ge=0, le=2**62)]
State = Literal["evaluating", "in Python", "ended", "failed", "gone", "off"]
# What has to be the same on every rank: the operation, the dtype and the size.
Wire = tuple[str, str, int]


class Known(IntEnum):
    """How a batch is known."""

    # From the graph that was evaluated.
    SEEN = 0
    # From earlier evaluations at that line, after the same calls.
    ASSUMED = 1
    # Its calls were built, and are dropped or may yet run where the recorder cannot see.
    LOOSE = 2
    # Its calls were loose, and are seen to run in the next batch.
    TIED = 3


class Call(Struct, frozen=True, array_like=True):
    operation: str
    dtype: str
    size: Natural
    # -1 unless it is a send or a recv.
    peer: int
    line: str
    times: Annotated[int, Meta(ge=1, le=2**31)] = 1

    @property
    def wire(self) -> Wire:
        # A recv counts as the send that it has to match.
        operation = self.operation if self.peer < 0 else "send"
        return operation, self.dtype, self.size

    def __str__(self) -> str:
        peer = self.peer if self.peer >= 0 else None
        return f"{collective_call(self.operation, self.dtype, self.size, peer)} at {self.line}"


class Batch(Struct, frozen=True, array_like=True):
    """The calls of one evaluation on one channel. MLX chooses their order."""

    channel: Channel
    known: Known
    # The line that evaluated. Empty if that was not seen.
    at: str
    calls: Annotated[tuple[Call, ...], Meta(min_length=1)]
    # How many calls had run on this channel before.
    position: Natural = 0

    @property
    def runs(self) -> bool:
        return self.known < Known.LOOSE

    @property
    def end(self) -> int:
        return self.position + sum(call.times for call in self.calls if self.runs)


class Trace(Struct, frozen=True, array_like=True):
    rank: Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
    # Counts the jobs of a command that runs several in turn.
    run: Natural
    pid: int
    size: Annotated[int, Meta(ge=1, le=MAX_RANKS)]
    state: State
    # How long it has been in that state.
    still_s: float = 0.0
    # The line of the evaluation that it is in, or died in, and the line that it is at.
    at: str = ""
    python_line: str = ""
    # Why its batches end early.
    blind: str = ""
    # The last calls that it built, oldest first.
    built: tuple[Call, ...] = ()
    # The last batches, or those around a divergence.
    batches: tuple[Batch, ...] = ()
    # Whether some batches were never compared, because they came too fast.
    has_holes: bool = False


class News(Struct):
    """A keeper's word of one rank. `order` picks from `kinds`, each at one of `positions`."""

    trace: Trace
    kinds: list[Batch]
    order: list[Natural]
    positions: list[Natural]
    lost: bool

    @property
    def batches(self) -> list[Batch]:
        kinds = (self.kinds[n] for n in self.order)
        return [
            Batch(kind.channel, kind.known, kind.at, kind.calls, position)
            for kind, position in zip(kinds, self.positions, strict=True)
        ]


@strict
def parse_trace(text: str) -> Trace:
    return msgspec.json.decode(text, type=Trace)


@strict
def parse_news(text: str) -> list[News]:
    return msgspec.json.decode(text, type=list[News])
