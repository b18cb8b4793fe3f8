"""Whatever a tool prints, a parser gives a value or a ParseError, in time linear in its size."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.errors import ParseError
from ringdoctor.parse.log import parse_log
from tests.parse.support import CASES, seeded
from tests.parse.wordings import WORDINGS

GOOD = [case for case in CASES if "expected" in case.header]
PARSERS = sorted({case.parser for case in CASES})
# These read the user's files, and so have no error: any text is an input.
TOTAL = ("log.", "stacks.", "crashes.", "probes.parse_rank_output")
SPLINTERS = ["", "\n", " ", ":", ".", "-", "*", '"', "\0", "\u00b2", "\ud800", "null", "9" * 5000]
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 30), st.sampled_from(SPLINTERS) | st.text()),
    min_size=1,
    max_size=4,
)
# At this length a quadratic pattern takes minutes, and a linear one milliseconds.
RUN = 200_000
too_slow = pytest.mark.timeout(30)


def cases_of(parser):
    return [
        case for case in GOOD if case.parser == parser and (case.text or "files" in case.header)
    ]


def survives(case, change) -> bool:
    try:
        case.parse(change)
    except ParseError:
        return not case.parser.startswith(TOTAL)
    return True


def edited(text, edits):
    for thousandths, length, splinter in edits:
        at = len(text) * thousandths // 1000
        text = text[:at] + splinter + text[at + length :]
    return text


@pytest.mark.parametrize("parser", PARSERS)
def test_damaged_or_arbitrary_text_gives_a_value_or_a_parse_error(parser):
    cases = [case for case in CASES if case.parser == parser]

    @seeded(20)
    @given(st.sampled_from(cases), EDITS)
    def check(case, edits):
        assert survives(case, lambda text: edited(text, edits))
        assert survives(case, lambda _: edited("", edits))

    check()


@too_slow
@pytest.mark.parametrize("parser", PARSERS)
def test_long_runs_and_deep_nesting_take_linear_time(parser):
    for case in cases_of(parser)[:1]:
        for filler in (" ", "7", "a", "[", '{"_items":['):
            run = filler * (RUN // len(filler))
            for change in (
                lambda text, run=run: run,
                lambda text, run=run: f"{text[: len(text) // 2]}{run} {text[len(text) // 2 :]}",
            ):
                assert survives(case, change if case.text else once(change))


def once(change):
    """For a parser of many files: changes the first, and leaves the rest."""
    changes = iter([change])
    return lambda text: next(changes, str)(text)


@too_slow
@pytest.mark.parametrize("parser", PARSERS)
def test_one_line_of_repeated_beginnings_takes_linear_time(parser):
    def repeated(text):
        line = " ".join(line[: len(line) * 2 // 3] for line in text.splitlines()[:40]) + " "
        return line * (2 * RUN // len(line))

    for case in cases_of(parser)[:1]:
        assert survives(case, repeated if case.text else once(repeated))


@too_slow
def test_messages_cut_short_by_long_runs_take_linear_time():
    cut = {line[: word.end()] for _, line in WORDINGS for word in re.finditer(r"\S+", line)}
    short = sorted(start for start in cut if start.count(" ") < 3)
    text = "\n".join(f"{start}{' ' * 2000}" for start in short)
    text += "".join(f"\n{start}{' ' * RUN}." for start in ("Hostfile", "Exception in thread"))
    assert parse_log(text).exits == ()


@too_slow
@pytest.mark.parametrize("parser", ["log.parse_log", "stacks.parse_dumps", "crashes.parse_crash"])
def test_a_four_megabyte_line_is_read(parser):
    unit = "Thread 1 Crashed rank 0 hostfile: x hosts: [ 1 a (in #1 "
    assert survives(cases_of(parser)[0], lambda _: unit * (4_000_000 // len(unit)))
