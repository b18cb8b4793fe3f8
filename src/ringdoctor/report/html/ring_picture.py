"""A ring in SVG. Points are complex numbers, with the ring's centre at 0."""

import cmath
import math
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from ringdoctor.report.html.elements import element, svg
from ringdoctor.report.html.rings import Arrow, Ring, Stop
from ringdoctor.text import clip

_WIDTH = 760
_STOP_RADIUS = 21
# From the middle of a stop to an arrow's end.
_CLEARANCE = _STOP_RADIUS + 8
_LINE_HEIGHT = 16
_LABEL_LENGTH = 24
_HEAD_LENGTH = 11


def draw_ring(ring: Ring) -> Element:
    size = len(ring.stops)
    radius = 120 if size <= 4 else 150 if size <= 8 else 190
    # Half a step off the top, where two neighbours' labels would have no side to go to.
    points = [cmath.rect(radius, (2 * n - 1) * math.pi / size - math.pi / 2) for n in range(size)]
    if size == 1:
        points, radius = [0j], 0
    has_bottom_label = size % 2 == 1
    top = radius + _CLEARANCE + 6
    height = 2 * top + (3 * _LINE_HEIGHT + 8 if has_bottom_label else 0)
    waits_only = all(arrow.style == "wait" for arrow in ring.arrows)
    picture = element(
        "g",
        element("circle", r=radius, class_="track") if waits_only else None,
        *(_arrow(arrow, points) for arrow in ring.arrows),
        *(_stop(stop, point) for stop, point in zip(ring.stops, points, strict=True)),
        transform=f"translate({_WIDTH // 2} {top})",
    )
    blamed = [f"{stop.blame}: {stop.name}" for stop in ring.stops if stop.blame]
    return svg(_WIDTH, height, "; ".join([ring.title, *blamed]), picture)


def _stop(stop: Stop, point: complex) -> Element:
    is_run = len(stop.ranks) > 1
    lines = [(stop.name, "name"), (stop.state, "state"), (stop.blame.upper(), "blame")]
    lines = [(clip(text, _LABEL_LENGTH), style) for text, style in lines if text]
    if abs(point.real) < 1:
        side, middle = "middle", point + (_CLEARANCE + 4 + len(lines) * _LINE_HEIGHT / 2) * 1j
    else:
        side = "start" if point.real > 0 else "end"
        # Leaning outwards keeps the label clear of the next arrow.
        middle = point + math.copysign(_CLEARANCE + 4, point.real) + 12j * point.imag / abs(point)
    centre = {"cx": point.real, "cy": point.imag}
    return element(
        "g",
        element("title", ", ".join(filter(None, [stop.name, stop.state, stop.blame]))),
        element("circle", r=_STOP_RADIUS + 4, class_="halo", **centre) if stop.blame else None,
        element("circle", r=_STOP_RADIUS, class_="disc", **centre),
        *_label([("…" if is_run else str(stop.ranks[0]), "rank")], point, "middle"),
        *_label(lines, middle, side),
        class_=f"stop{' run' if is_run else ''}{' blamed' if stop.blame else ''}",
    )


def _arrow(arrow: Arrow, points: Sequence[complex]) -> Element:
    source, target = points[arrow.source], points[arrow.target]
    follows_ring = arrow.style != "wait" and arrow.target == (arrow.source + 1) % len(points)
    if follows_ring:
        radius, step = abs(source), 2 * math.pi / len(points)
        turn = cmath.rect(1, _CLEARANCE / radius)
        start, end, middle = source * turn, target / turn, source * cmath.rect(1, step / 2)
        path = f"M{_xy(start)} A{radius:.0f} {radius:.0f} 0 0 1 {_xy(end)}"
        heading = 1j * end / cmath.rect(1, _HEAD_LENGTH / 2 / radius)
        # The closer the stops, the further a label must step back from them.
        aside = -_unit(middle) * (1 if len(points) <= 4 else 1.25)
    else:
        # Bent to its right, so that two ranks that wait for each other get two arrows.
        bend = (source + target) / 2 * 0.9 + 1j * _unit(target - source) * 22
        start = source + _unit(bend - source) * _CLEARANCE
        end = target + _unit(bend - target) * _CLEARANCE
        path = f"M{_xy(start)} Q{_xy(bend)} {_xy(end)}"
        heading = end - bend
        middle = (start + 2 * bend + end) / 4
        aside = -1j * _unit(target - source)
    label_at = middle + complex(aside.real * 52, aside.imag * 38)
    base = end - _unit(heading) * _HEAD_LENGTH
    wing = 1j * _unit(heading) * _HEAD_LENGTH / 2
    cross = " ".join(f"M{_xy(middle - arm)} L{_xy(middle + arm)}" for arm in (7 + 7j, 7 - 7j))
    return element(
        "g",
        element("path", d=path, class_="shaft"),
        element("polygon", points=" ".join(map(_xy, [end, base + wing, base - wing]))),
        element("path", d=cross, class_="cross") if arrow.style == "broken" else None,
        *_label([(clip(line, _LABEL_LENGTH), "note") for line in arrow.label], label_at, "middle"),
        class_=f"arrow {arrow.style}",
    )


def _label(lines: Sequence[tuple[str, str]], middle: complex, side: str) -> Iterator[Element]:
    for number, (text, style) in enumerate(lines):
        y = middle.imag + (number - (len(lines) - 1) / 2) * _LINE_HEIGHT
        yield element("text", text, x=middle.real, y=y, text_anchor=side, class_=style)


def _unit(vector: complex) -> complex:
    return vector / abs(vector)


def _xy(point: complex) -> str:
    return f"{point.real:.1f},{point.imag:.1f}"
