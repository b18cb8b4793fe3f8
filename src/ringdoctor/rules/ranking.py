"""The one place that puts causes above their echoes, and adds the advice."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from ringdoctor.knowledge.catalog import CATALOG
from ringdoctor.report.model import Finding
from ringdoctor.rules.common import MAX_QUOTES

_SEVERITIES = ("error", "warning", "info")
_CONFIDENCES = ("confirmed", "likely", "possible")
_POSITION = {id: position for position, id in enumerate(CATALOG)}


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    merged = _merged(findings)
    places: dict[str, tuple[int, int]] = {}
    for found in merged:
        places[found.id] = min(_place(found), places.get(found.id, _place(found)))

    def key(found: Finding) -> tuple[tuple[int, int], int, int]:
        sure = found.severity != "info" and found.confidence != "possible"
        echoes = [places[id] for id in CATALOG[found.id].explains if sure and id in places]
        place = min([_place(found), *echoes])
        return place, place == _place(found), _CONFIDENCES.index(found.confidence)

    return [_with_advice(found) for found in sorted(merged, key=key)]


def _place(found: Finding) -> tuple[int, int]:
    return _SEVERITIES.index(found.severity), _POSITION[found.id]


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """A log and a live rank may tell of one fault. Often only one of them knows the culprit."""
    by_id: dict[str, dict[tuple[object, ...], Finding]] = defaultdict(dict)
    for found in findings:
        same = by_id[found.id]
        culprits: tuple[object, ...] = found.ranks or found.hosts
        same[culprits] = _joined(same[culprits], found) if culprits in same else found
    for same in by_id.values():
        if len(same) == 2 and () in same:
            nameless = same.pop(())
            ((culprits, named),) = same.items()
            same[culprits] = _joined(named, nameless)
    return [found for same in by_id.values() for found in same.values()]


def _joined(first: Finding, second: Finding) -> Finding:
    if _place(second) < _place(first) and (second.ranks, second.hosts) == (
        first.ranks,
        first.hosts,
    ):
        first, second = second, first
    fixes = dict.fromkeys([*first.fix.splitlines(), *second.fix.splitlines()])
    return replace(
        first,
        severity=min(first.severity, second.severity, key=_SEVERITIES.index),
        victims=tuple(sorted({*first.victims, *second.victims} - set(first.ranks))),
        evidence=tuple(dict.fromkeys((*first.evidence, *second.evidence)))[:MAX_QUOTES],
        fix="\n".join(fixes),
    )


def _with_advice(found: Finding) -> Finding:
    kind = CATALOG[found.id]
    return replace(found, fix="\n".join(filter(None, [found.fix, kind.fix, kind.avoid])))
