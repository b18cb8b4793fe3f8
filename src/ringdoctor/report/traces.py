"""The table of recorded ranks."""

from itertools import groupby

from ringdoctor.majority import grouped
from ringdoctor.report.model import CallRow, Report
from ringdoctor.report.tables import Table, rank_numbers, table_of
from ringdoctor.text import collective_call

_CALLS_SHOWN = 3


def what_is_called(call: CallRow) -> str:
    return collective_call(call.operation, call.dtype, call.size, call.peer)


def trace_table(report: Report) -> Table:
    """A row for each of a rank's last calls. Ranks that are alike are shown once."""
    alike = grouped({t.rank: (t.state, t.python_line, t.last_calls) for t in report.traces})
    rows: list[tuple[str, ...]] = []
    for (state, line, calls), ranks in sorted(alike.items(), key=lambda pair: pair[1]):
        runs = [(call, len(list(run))) for call, run in groupby(calls)][::-1][:_CALLS_SHOWN]
        cells = [
            f"{what_is_called(call)} at {call.line}{', repeated' if times > 1 else ''}"
            for call, times in runs
        ] or ["none"]
        rows.append((rank_numbers(ranks), state, line, cells[0]))
        rows += [("", "", "", cell) for cell in cells[1:]]
    return table_of("Recorded", ("Rank", "State", "Python line", "Last built, newest first"), rows)
