"""Joining the rows into which a terminal cut long lines.

A line that happens to be the longest looks like a row that was cut. So rows are joined only where
several cuts agree on a width, or where joining completes something that a parser knows.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from operator import itemgetter

from rich.cells import cell_len

from ringdoctor.inputs.breaks import goes_on, joins_numbers, signs_of_cutting
from ringdoctor.knowledge.frames import Doing, crash_frames
from ringdoctor.knowledge.messages import MESSAGES
from ringdoctor.parse.crashes import parse_crash
from ringdoctor.parse.log import parse_log
from ringdoctor.parse.notes import parse_notes
from ringdoctor.parse.stacks import parse_dumps
from ringdoctor.text import plain

_NARROWEST = 10
_USUAL_WIDTHS = (80, 120)
# A paste may hold a few lines that are wider, such as the sender's own words.
_WIDTHS_TRIED = 4
_CUTS_PER_WIDER_ROW = 3
_CUTS_THAT_AGREE = 2
_CUTS_BEYOND_DOUBT = 30
_ROWS_OF_CONTEXT = 40
# Each cut costs a parse, so only a short paste has them tried one by one.
_ROWS_CHECKED = 60

Measure = Callable[[str], int]
# The rows that continue the one above, each with the spaces that were lost between the two.
Cuts = dict[int, str]


@dataclass(frozen=True)
class Terminal:
    width: int
    measure: Measure
    # Whether the copy dropped the spaces at the ends of rows, as tmux does.
    trims: bool

    def joined(self, text: str) -> str:
        rows = _rows(text)
        return _joined(rows, self.cuts(rows))

    def cuts(self, rows: list[str]) -> Cuts:
        cuts: Cuts = {}
        line_start = ""
        for number, (above, row) in enumerate(pairwise(rows), 1):
            if number - 1 not in cuts:
                line_start = above
            short_by = self.width - self.measure(above)
            # `sample` puts two spaces before a frame's library.
            trimmed = self.trims and (2 if short_by == 2 and row.startswith("(in ") else 1)
            if 0 <= short_by <= trimmed and row and goes_on(line_start, above, row):
                cuts[number] = " " * short_by
        return cuts


@dataclass(frozen=True)
class _Reading:
    """One way in which the rows may have been cut."""

    terminal: Terminal
    cuts: Cuts
    # How many different cuts fall within a phrase, and whether those are enough by themselves.
    signs: int
    is_evident: bool


def unwrapped_rows(text: str) -> str:
    """The very same text, if it shows no wrapping."""
    rows = _rows(text)
    readings = _readings(rows)
    if not readings:
        return text
    near = _near(rows, {number for reading in readings for number in reading.cuts})
    known = cache(_known)
    options = [option for one in readings if (option := _weighed(one, rows, near, known))]
    if not options:
        return text
    _, cuts = max(options, key=itemgetter(0))
    return _joined(rows, _checked(rows, cuts))


def _weighed(
    reading: _Reading, rows: list[str], near: Sequence[int], known: Callable[[str], set[Hashable]]
) -> tuple[int, Cuts] | None:
    """How much the parsers know once these cuts are joined. None if joining is no better."""
    cuts = reading.cuts
    # A cut can make a message too, by putting `ImportError:` at the start of a row.
    sure = {n: "" for n in cuts if reading.is_evident and rows[n - 1].endswith((" ", "("))}
    before, after = _joined(rows, sure, near), _joined(rows, cuts, near)
    if known(before) - known(after):
        cuts = {n: cuts[n] for n in cuts if not joins_numbers(rows[n - 1] + cuts[n], rows[n])}
        after = _joined(rows, cuts, near)
    gained, lost = known(after) - known(before), known(before) - known(after)
    if not reading.is_evident and any(isinstance(item, Doing) for item in lost):
        # Two frames on one line read as another stack. Only a completed name is a gain.
        gained -= known(_joined(rows, dict.fromkeys(cuts, " "), near))
    helps = bool(gained) or (reading.signs > 0 and _explains_errors(before, after))
    # Something may be lost for a gain: a vague message may give way to a precise one.
    if lost and (not helps or _spoils(before, after)):
        return None
    return (len(known(after)), cuts) if helps or reading.is_evident else None


def _checked(rows: list[str], cuts: Cuts) -> Cuts:
    """Leave out one cut if the parsers then know more: that line only happened to fill its row."""
    if len(rows) > _ROWS_CHECKED:
        return cuts
    known = _known(_joined(rows, cuts))
    others = (
        {other: spaces for other, spaces in cuts.items() if other != n}
        for n in cuts
        if rows[n - 1][-1].isalpha() and rows[n][0].islower()
    )
    return next((fewer for fewer in others if _known(_joined(rows, fewer)) > known), cuts)


def terminal_of(text: str) -> Terminal | None:
    """The one that wrapped this part of a long log, if that is evident."""
    return next((found.terminal for found in _readings(_rows(text)) if found.is_evident), None)


def _rows(text: str) -> list[str]:
    return text.replace("\r\n", "\n").split("\n")


def _readings(rows: list[str]) -> list[_Reading]:
    """The likeliest first."""
    readings = []
    for terminal, needed in _terminals(rows):
        cuts = terminal.cuts(rows)
        signs = signs_of_cutting((rows[n - 1], rows[n]) for n, spaces in cuts.items() if not spaces)
        is_evident = signs + (terminal.width in _USUAL_WIDTHS) >= needed
        if is_evident or (cuts and needed == _CUTS_THAT_AGREE):
            readings.append(_Reading(terminal, cuts, signs, is_evident))
    readings.sort(key=lambda reading: -reading.signs)
    # Each costs a parse of the text.
    return readings[:1] if readings and readings[0].signs >= _CUTS_BEYOND_DOUBT else readings


def _terminals(rows: list[str]) -> Iterator[tuple[Terminal, int]]:
    """Each that may have cut these rows, and how many signs would make that evident."""
    trims = not any(row.endswith(" ") for row in rows)
    # A terminal counts columns, and `fold` counts colour codes too.
    is_simple = all(row.isascii() and "\x1b" not in row for row in rows)
    for measure in (len,) if is_simple else (_columns, len):
        counts = Counter(map(measure, rows))
        wider = 0
        for width in sorted((n for n in counts if n >= _NARROWEST), reverse=True)[:_WIDTHS_TRIED]:
            needed = _CUTS_THAT_AGREE + wider * _CUTS_PER_WIDER_ROW
            if not wider or counts[width] >= needed:
                yield Terminal(width, measure, trims), needed
            if not wider and trims:
                # Few cuts may have had no space before them, or each may have had one.
                yield Terminal(width, measure, trims=False), needed
                yield Terminal(width + 1, measure, trims), needed
            wider += counts[width]


def _columns(row: str) -> int:
    return len(row) if row.isascii() and "\x1b" not in row else cell_len(plain(row))


def _near(rows: list[str], numbers: set[int]) -> Sequence[int]:
    """The rows that a parser could take together with these."""
    every = range(len(rows))
    if len(numbers) * _ROWS_OF_CONTEXT > len(rows):
        return every
    around = (every[max(n - _ROWS_OF_CONTEXT, 0) : n + _ROWS_OF_CONTEXT] for n in numbers)
    return sorted(set().union(*around))


def _joined(rows: list[str], cuts: Cuts, numbers: Sequence[int] = ()) -> str:
    return "".join(cuts.get(n, "\n") + rows[n] for n in numbers or range(len(rows)))[1:]


def _known(text: str) -> set[Hashable]:
    """What the parsers recognise in a text, without the lines that they would quote."""
    log, crash = parse_log(text), parse_crash(text)
    known: set[Hashable] = {(hit.message, hit.errno_name) for hit in log.hits}
    known |= {("exit", exit.rank, exit.code) for exit in log.exits}
    known |= {("placed", p.rank, p.ring, p.coordinator, p.fast_synch) for p in log.placements}
    known |= {("alone", n) for n in range(min(log.times_alone, 2))}
    known |= {(raised.fate, raised.line.partition(" ")[0]) for raised in log.exceptions}
    known |= {frame for raised in log.exceptions for frame in raised.frames}
    known |= {("raised", message) for message in log.known_exceptions.values()}
    if crash:
        frames = "\n".join(crash.frames)
        known |= {kind for kind, frame in crash_frames(crash.signal) if frame.search(frames)}
        return known | {("crash", crash.signal, crash.uses_mlx)}
    doings = {thread.doing for dump in parse_dumps(text) for thread in dump.threads}
    return known | (doings - {Doing.OTHER})


def _explains_errors(before: str, after: str) -> bool:
    """A message may be known by its last words, and its first row alone be an unknown error."""
    return bool(parse_notes(before).unknown_errors) and not parse_notes(after).unknown_errors


def _spoils(before: str, after: str) -> bool:
    """Whether joining ran two words of a message together."""
    before, after = (plain(text).lower().replace("\u2019", "'") for text in (before, after))
    words = " ".join(after.split())
    matches = (m.regex.search(before) for m in MESSAGES if not m.regex.search(after))
    return any(match and " ".join(match[0].split()) not in words for match in matches)
