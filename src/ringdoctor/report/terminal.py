"""The report for a person at a terminal. All text goes through `Text`, so none of it is markup."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from ringdoctor.report import tables
from ringdoctor.report.columns import hanging, table_lines, wrapped
from ringdoctor.report.model import FabricRow, Finding, HopRow, Report, StackGroup
from ringdoctor.report.profile import has_shares, profile_tables
from ringdoctor.report.tables import Table
from ringdoctor.report.traces import trace_table
from ringdoctor.text import counted, listing, plain, rank_listing, with_unit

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
_CHANGES_SHOWN = 30
_WIDEST_NAME = 24
_INDENT = "  "
# Of alike hops in one drawing, even with -v.
_RUNS_DRAWN = 16


def show(report: Report, console: Console, *, verbose: bool) -> None:
    for line in _lines(report, console.width, verbose):
        # A line break or a crop of rich's would spoil a command or an address.
        console.print(line, soft_wrap=True)


def _lines(report: Report, width: int, verbose: bool) -> Iterator[Text]:
    errors = any(finding.severity == "error" for finding in report.findings)
    gravest = "error" if errors else "warning"
    mark, colour = _MARKS[gravest if report.status == "problems" else report.status]
    yield from hanging(Text(f"{mark} ", f"bold {colour}"), report.verdict, width, f"bold {colour}")
    findings = report.findings if verbose else report.findings[:_FINDINGS_SHOWN]
    for position, finding in enumerate(findings):
        quotes_shown = 1 if errors and position > 0 else _QUOTES_SHOWN
        yield from _finding(finding, width, None if verbose else quotes_shown)
    if hidden := len(report.findings) - len(findings):
        yield Text(f"\n… and {counted(hidden, 'more finding')}: pass -v", "dim")
    for title, body in _sections(report, width - len(_INDENT), verbose):
        yield _text(f"\n{title}", "bold")
        yield from (Text(_INDENT) + line for line in body)
    for note in report.notes:
        yield Text()
        yield from map(Text, wrapped(note, width))
    if report.bundle:
        yield _text(f"\nThe evidence is saved in {report.bundle}")


def _text(words: str, style: str = "") -> Text:
    return Text(plain(words), style)


def _finding(finding: Finding, width: int, quotes_shown: int | None) -> Iterator[Text]:
    mark, colour = _MARKS[finding.severity]
    yield Text.assemble(
        (f"\n{mark} {finding.id}", f"bold {colour}"),
        (f"  {finding.severity}, {finding.confidence}", "dim"),
    )
    yield from hanging(Text(_INDENT), finding.summary, width)
    rows = [("Culprit", tables.blame(finding))]
    rows += [("Victims", rank_listing(finding.victims) if finding.victims else "")]
    rows += [
        ("" if n else "Evidence", f"{' '.join(filter(None, [q.host, q.source]))}: {q.text}")
        for n, q in enumerate(finding.evidence[:quotes_shown])
    ]
    rows += [("" if n else "Fix", line) for n, line in enumerate(finding.fix.splitlines())]
    for name, words in rows:
        label = Text(f"{_INDENT}{name:<10}", "dim")
        if words.startswith("$ "):
            yield Text.assemble(label, _text(words, "cyan"))
        else:
            yield from hanging(label, words, width, "bold" if name == "Culprit" else "")


def _sections(report: Report, width: int, verbose: bool) -> Iterator[tuple[str, Iterable[Text]]]:
    for table in _tables(report, verbose):
        if table.rows:
            yield table.title, table_lines(table, width)
    drawn = [fabric for fabric in report.fabrics if fabric.in_use or verbose] or report.fabrics[:2]
    if report.command == "check" or verbose:
        yield from ((f"Hops over {fabric.name}", _ring(fabric)) for fabric in drawn if fabric.hops)
    if report.stacks:
        groups = report.stacks if verbose else report.stacks[:_STACKS_SHOWN]
        yield "Stacks", _stacks(groups, width, verbose, lines_shown=bool(report.processes))
    if (skips := tables.skip_table(_without_repeats(report))).rows:
        yield skips.title, table_lines(skips, width)
    failed = (run for run in report.stress if run.outcome not in ("survived", "interrupted"))
    if run := next(failed, None):
        yield "To reproduce it", [_text(f"$ {run.reproduce}", "cyan")]


def _without_repeats(report: Report) -> Report:
    """An incomplete verdict quotes a skip, whose row is then needed only to name more nodes."""
    quoted = next((skip for skip in report.skipped if skip.vital), None)
    if report.status != "incomplete" or not quoted or quoted.reason not in report.verdict:
        return report
    alike = [s for s in report.skipped if (s.check, s.reason) == (quoted.check, quoted.reason)]
    rows = [replace(skip, reason="as above") for skip in alike] if alike[1:] else []
    return replace(report, skipped=rows + [skip for skip in report.skipped if skip not in alike])


def _tables(report: Report, verbose: bool) -> list[Table]:
    if report.command == "compare":
        changes = tables.change_table(report, len(report.changes) if verbose else _CHANGES_SHOWN)
        return [changes, tables.node_table(report)] if verbose else [changes]
    checking = report.command in ("check", "stress")
    found = [tables.stress_table(report), *profile_tables(report)]
    found += [tables.process_table(report)] if verbose or not has_shares(report) else []
    found += [trace_table(report)] if report.status != "healthy" or verbose else []
    found += [tables.node_table(report)] if checking or verbose else []
    found += [tables.interface_table(report)] if verbose else []
    found += [tables.cable_table(report)]
    found += [tables.fabric_table(report)] if not report.stress or verbose else []
    return found + ([tables.hop_table(report), tables.size_table(report)] if verbose else [])


def _link(hop: HopRow) -> Text:
    details = ", ".join(filter(None, [hop.interface, hop.kind, with_unit(hop.rtt_ms, "ms")]))
    state = tables.hop_state(hop)
    style = {"ok": "green", "untried": "dim", "slow": "bold yellow"}.get(state, "bold red")
    return Text.assemble(_text(state, style), _text(f"  to {hop.endpoint}  {details}", "dim"))


def _ring(fabric: FabricRow) -> Iterator[Text]:
    hops = fabric.hops
    closes = hops[-1].target_rank == hops[0].source_rank
    # In a large ring, a run of alike hops is drawn once.
    runs = [[hop] for hop in hops]
    if len(hops) > _HOPS_DRAWN:
        runs = [list(run) for _, run in groupby(hops, lambda hop: (hop.state, hop.kind, hop.slow))]
    for position, run in enumerate(runs[:_RUNS_DRAWN]):
        edge = "" if not closes else "│   " if position else "╭─▶ "
        who = f"{rank_listing([hop.source_rank for hop in run])}  {listing(h.source for h in run)}"
        slowest = min(run, key=lambda hop: min(hop.measured_mbps or 0, hop.measured_back_mbps or 0))
        yield Text.assemble((edge, "dim"), _text(who))
        named = zip(tables.hop_speeds(slowest), ("measured", "nominal"), strict=True)
        if speeds := ", ".join(f"{speed} {name}" for speed, name in named if speed):
            stem = "│     │ " if closes else "  │   "
            yield Text.assemble((stem, "dim"), (speeds, "yellow" if slowest.slow else "dim"))
        last = position == len(runs) - 1
        stem = "  └─▶ " if not closes else "╰─────╯ " if last else "│     ▼ "
        yield Text.assemble((stem, "dim"), _link(run[0]))
    if left_out := sum(map(len, runs[_RUNS_DRAWN:])):
        yield Text(f"… and {counted(left_out, 'more hop')}", "dim")


def _stacks(
    groups: Sequence[StackGroup], width: int, verbose: bool, *, lines_shown: bool
) -> Iterator[Text]:
    names = [
        plain(rank_listing(g.ranks) if len(set(g.ranks)) == len(g.members) else listing(g.members))
        for g in groups
    ]
    margin = min(max(map(len, names)), _WIDEST_NAME) + 2
    blank = Text(" " * margin)
    for name, group in zip(names, groups, strict=True):
        label = Text(name.ljust(margin))
        if len(name) > _WIDEST_NAME:
            yield from map(Text, wrapped(name, width))
            label = blank
        yield from hanging(label, ", ".join(group.threads) or "no thread is inside MLX", width)
        if not lines_shown:
            yield from hanging(blank, group.python_line, width, "dim")
        for frame in group.frames if verbose else ():
            yield from hanging(blank + _INDENT, frame, width, "dim")
