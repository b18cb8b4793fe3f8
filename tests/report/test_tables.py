import pytest

from ringdoctor.report import tables
from ringdoctor.report.model import Finding, NodeRow, Skip
from tests.report import samples


@pytest.mark.parametrize(
    ("hosts", "ranks", "expected"),
    [(("node2",), (2,), "rank 2 on node2"), (("a", "b"), (), "a and b"), ((), (), "")],
)
def test_blame_names_ranks_and_hosts(hosts, ranks, expected):
    assert tables.blame(Finding("id", "error", "likely", "", hosts, ranks)) == expected


def test_alike_nodes_are_shown_once():
    nodes = [samples.node(0), samples.node(1, "0.32.0"), samples.node(2), NodeRow("node3", False)]
    rows = tables.node_table(samples.report(nodes=nodes)).rows
    assert [row[0] for row in rows] == ["node0 and node2", "node1", "node3"]
    assert rows[2][1] == "not reached"


def test_a_thousand_ranks_take_a_row_for_each_state():
    table = tables.process_table(samples.stopped_rank(1024, culprit=700))
    assert table.header == ("Rank", "Node", "PID", "State", "Waits for", "Quiet")
    assert [(row[0], row[3], row[4]) for row in table.rows] == [
        ("0-699 and 701-1023", "waiting", "rank 700; each other"),
        ("700", "stopped", ""),
    ]


def test_a_long_table_says_how_many_rows_it_leaves_out():
    skips = [Skip("gpu", "", f"reason {number}") for number in range(100)]
    table = tables.skip_table(samples.report(skipped=skips))
    assert table.header == ("Check", "Reason")
    assert table.rows[40:] == [("… and 60 more", "")]


def test_a_cell_is_one_plain_line():
    report = samples.report(skipped=[Skip("gpu", "node0", "\x1b[31mred\x07\nline")])
    assert tables.skip_table(report).rows == [("gpu", "node0", "red line")]
