"""Bars of each rank's time and of each hop's load."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element

from ringdoctor.report.html.elements import element, svg
from ringdoctor.report.model import ProfileRow
from ringdoctor.text import clip

_WIDTH, _LEFT, _BAR_WIDTH, _ROW_HEIGHT = 760, 230, 400, 26
_ROWS_SHOWN = 32


def draw_shares(profile: ProfileRow) -> Element:
    bars = [
        (row.host if row.rank is None else f"rank {row.rank} on {row.host}", row.own_work)
        for row in profile.ranks
    ]
    return _bars(bars, "own work", "Each rank's time at its own work and waiting for others")


def draw_loads(profile: ProfileRow) -> Element:
    bars = [(f"{clip(hop.source, 13)} to {clip(hop.target, 13)}", hop.load) for hop in profile.hops]
    return _bars(bars, "load", "The time in which each hop had data on its way")


def _bars(bars: Sequence[tuple[str, float]], unit: str, label: str) -> Element:
    """Of too many, those with the longest bars stay."""
    kept = sorted(range(len(bars)), key=lambda row: -bars[row][1])[:_ROWS_SHOWN]
    parts = []
    for place, (name, share) in enumerate(bars[row] for row in sorted(kept)):
        top = place * _ROW_HEIGHT + 4
        parts += [
            element("text", clip(name, 30), x=_LEFT - 10, y=top + 9, text_anchor="end"),
            element("rect", x=_LEFT, y=top, width=_BAR_WIDTH, height=18, class_="whole"),
            element("rect", x=_LEFT, y=top, width=share * _BAR_WIDTH, height=18, class_="share"),
            element(
                "text", f"{share:.0%} {unit}", x=_LEFT + _BAR_WIDTH + 10, y=top + 9, class_="note"
            ),
        ]
    return svg(_WIDTH, len(kept) * _ROW_HEIGHT, label, *parts)
