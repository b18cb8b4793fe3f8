"""Tables fit the terminal, and never split a word to do so."""

from hypothesis import given
from hypothesis import strategies as st

from ringdoctor.report.columns import table_lines, wrapped
from ringdoctor.report.tables import Table
from tests.parse.support import seeded

WORDS = [
    "ok",
    "node-12",
    "169.254.113.207:32323",
    "/opt/jobs/fine-tuning/train.py:97",
    "in",
    "日本",
]
cells = st.lists(st.sampled_from(WORDS), max_size=4).map(" ".join)


@seeded(100)
@given(
    st.lists(st.tuples(cells, cells, cells, cells), min_size=1, max_size=4), st.integers(10, 140)
)
def test_every_word_stays_whole_at_any_width(rows, width):
    lines = list(table_lines(Table("", ("A", "B", "C", "D"), rows), width))
    shown = " ".join(line.plain for line in lines).split()

    assert sorted(word for word in shown if word in WORDS) == sorted(
        " ".join(map(" ".join, rows)).split()
    )
    assert width < 50 or max(len(line.plain) for line in lines) <= width


def test_a_column_with_no_room_goes_under_its_row():
    table = Table("", ("Rank", "Node", "Python line"), [("2", "node-12", f"{WORDS[3]} in step")])

    assert [line.plain for line in table_lines(table, 46)] == [
        "Rank  Node",
        "2     node-12",
        f"  Python line: {WORDS[3]}",
        "               in step",
    ]


def test_a_command_in_a_sentence_stays_on_one_line():
    lines = wrapped("Turn sleep off with `sudo pmset -a sleep 0`, or else.", 30)

    assert lines == ["Turn sleep off with", "`sudo pmset -a sleep 0`, or", "else."]
