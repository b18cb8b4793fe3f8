"""The report for a person at a terminal. All text goes through `Text`, so none of it is markup."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table as Grid
from rich.text import Text

from ringdoctor.report import tables
from ringdoctor.report.model import FabricRow, Finding, HopRow, Report, StackGroup
from ringdoctor.report.tables import Table
from ringdoctor.text import counted, listing, plain, rank_listing

_MARKS = {
    "healthy": ("✓", "green"),
    "incomplete": ("?", "yellow"),
    "error": ("✗", "red"),
    "warning": ("!", "yellow"),
    "info": ("i", "cyan"),
}
# How much is shown without -v.
_FINDINGS_SHOWN = 6
_QUOTES_SHOWN = 3
_STACKS_SHOWN = 5
_HOPS_DRAWN = 8


def show(report: Report, console: Console, *, verbose: bool) -> None:
    errors = any(finding.severity == "error" for finding in report.findings)
    level = report.status if report.status != "problems" else "error" if errors else "warning"
    mark, colour = _MARKS[level]
    console.print(_hanging(f"{mark} ", _text(report.verdict, f"bold {colour}"), f"bold {colour}"))
    findings = report.findings if verbose else report.findings[:_FINDINGS_SHOWN]
    for position, finding in enumerate(findings):
        console.print()
        _show_finding(finding, console, verbose, brief=errors and position > 0 and not verbose)
    if hidden := len(report.findings) - len(findings):
        console.print(Text(f"\n… and {counted(hidden, 'more finding')}: pass -v", "dim"))
    for section in _sections(report, verbose):
        console.print()
        console.print(section)
    wedged = [run for run in report.stress if run.outcome not in ("survived", "interrupted")]
    for run in wedged[:1]:
        console.print(Text("\nTo reproduce it", "bold"))
        _show_command(f"$ {run.reproduce}", console)
    for note in report.notes:
        console.print(_text(f"\n{note}"))
    if report.bundle:
        console.print(_text(f"\nThe evidence is saved in {report.bundle}"), soft_wrap=True)


def grid(table: Table) -> Grid:
    drawn = Grid(box=None, pad_edge=False, header_style="dim")
    for name in table.header:
        drawn.add_column(Text(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(_text, row))
    return drawn


def _text(words: str, style: str = "") -> Text:
    return Text(plain(words), style)


def _hanging(label: str, body: Text, style: str = "dim") -> Grid:
    drawn = Grid.grid()
    drawn.add_column(no_wrap=True)
    drawn.add_column(overflow="fold")
    drawn.add_row(Text(label, style), body)
    return drawn


def _show_finding(finding: Finding, console: Console, verbose: bool, *, brief: bool) -> None:
    """A brief one follows the cause, so its general advice is left to `-v`."""
    mark, colour = _MARKS[finding.severity]
    heading = Text.assemble(
        (f"{mark} {finding.id}", f"bold {colour}"),
        (f"  {finding.severity}, {finding.confidence}", "dim"),
    )
    console.print(heading)
    console.print(_hanging("  ", _text(finding.summary)))
    rows = [("Culprit", tables.blame(finding))]
    rows += [("Victims", rank_listing(finding.victims) if finding.victims else "")]
    quotes = finding.evidence if verbose else finding.evidence[: 1 if brief else _QUOTES_SHOWN]
    rows += [
        ("" if n else "Evidence", f"{' '.join(filter(None, [q.host, q.source]))}: {q.text}")
        for n, q in enumerate(quotes)
    ]
    rows += [("" if n else "Fix", line) for n, line in enumerate(finding.fix.splitlines())]
    for label, words in rows:
        if words.startswith("$ "):
            _show_command(words, console, f"  {label:<10}")
        elif words:
            style = "bold" if label == "Culprit" else ""
            console.print(_hanging(f"  {label:<10}", _text(words, style)))


def _show_command(line: str, console: Console, label: str = "  ") -> None:
    # A line break of ours would spoil the paste.
    console.print(Text.assemble((label, "dim"), _text(line, "cyan")), soft_wrap=True)


def _sections(report: Report, verbose: bool) -> Iterator[RenderableType]:
    checking = report.command in ("check", "stress")
    found = [tables.stress_table(report), tables.process_table(report)]
    found += [tables.node_table(report)] if checking or verbose else []
    found += [tables.interface_table(report)] if verbose else []
    found += [tables.cable_table(report)]
    found += [tables.fabric_table(report)] if not report.stress or verbose else []
    found += [tables.size_table(report)] if verbose else []
    yield from (_titled(table.title, grid(table)) for table in found if table.rows)
    drawn = [fabric for fabric in report.fabrics if fabric.in_use or verbose] or report.fabrics[:2]
    for fabric in drawn if report.command == "check" or verbose else ():
        if fabric.hops:
            yield _titled(f"Hops over {fabric.name}", Text("\n").join(_ring(fabric)))
    if report.stacks:
        groups = report.stacks if verbose else report.stacks[:_STACKS_SHOWN]
        yield _titled("Stacks", _stacks(groups, verbose, lines_shown=bool(report.processes)))
    if (skips := tables.skip_table(report)).rows:
        yield _titled(skips.title, grid(skips))


def _titled(title: str, body: RenderableType) -> Grid:
    drawn = Grid.grid()
    drawn.add_row(_text(title, "bold"))
    drawn.add_row(Padding(body, (0, 0, 0, 2), expand=False))
    return drawn


def _link(hop: HopRow) -> Text:
    rtt = f"{tables.figure(hop.rtt_ms)} ms" if hop.rtt_ms is not None else ""
    details = ", ".join(
        filter(None, [hop.interface, hop.kind, tables.link_speed(hop.speed_mbps), rtt])
    )
    style = {"ok": "green", "untried": "dim"}.get(hop.state, "bold red")
    return Text.assemble(_text(hop.state, style), _text(f"  to {hop.endpoint}  {details}", "dim"))


def _ring(fabric: FabricRow) -> Iterator[Text]:
    hops = fabric.hops
    closes = hops[-1].target_rank == hops[0].source_rank
    # In a large ring, a run of alike hops is drawn once.
    runs = [[hop] for hop in hops]
    if len(hops) > _HOPS_DRAWN:
        runs = [list(run) for _, run in groupby(hops, lambda hop: (hop.state, hop.kind))]
    for position, run in enumerate(runs[: 2 * _HOPS_DRAWN]):
        edge = "" if not closes else "│   " if position else "╭─▶ "
        who = f"{rank_listing([hop.source_rank for hop in run])}  {listing(h.source for h in run)}"
        yield Text.assemble((edge, "dim"), _text(who))
        last = position == len(runs) - 1
        stem = "  └─▶ " if not closes else "╰─────╯ " if last else "│     ▼ "
        yield Text.assemble((stem, "dim"), _link(run[0]))


def _stacks(groups: Sequence[StackGroup], verbose: bool, *, lines_shown: bool) -> Grid:
    drawn = Grid.grid(padding=(0, 2))
    drawn.add_column(max_width=24)
    drawn.add_column(overflow="fold")
    for group in groups:
        numbered = len(set(group.ranks)) == len(group.members)
        lines = [_text(", ".join(group.threads) or "no thread is inside MLX")]
        lines += [_text(group.python_line, "dim")] if group.python_line and not lines_shown else []
        lines += [_text(f"  {frame}", "dim") for frame in (group.frames if verbose else ())]
        who = rank_listing(group.ranks) if numbered else listing(group.members)
        drawn.add_row(_text(who), Text("\n").join(lines))
    return drawn
