"""Putting causes above their echoes, and telling each fault once."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import astuple, replace

from ringdoctor.analysis.catalog import CATALOG
from ringdoctor.findings import MAX_QUOTES, LoggedFinding, RecordedExit, RecordedFinding
from ringdoctor.hang.waiting import HANG_UNDECIDED
from ringdoctor.knowledge.deaths import RANK_LEFT_EARLY, RANK_RAISED
from ringdoctor.knowledge.kind import Stage
from ringdoctor.knowledge.ring import COLLECTIVE_MISMATCH, SWALLOWED_EXCEPTION
from ringdoctor.knowledge.speed import SLOW_LINK, SLOW_RANK
from ringdoctor.report.model import Finding

_SEVERITIES = ("error", "warning", "info")
_CONFIDENCES = ("confirmed", "likely", "possible")
_POSITION = {id: position for position, id in enumerate(CATALOG)}
# Neither causes the other, and their rule puts the costlier first.
_POSITION[SLOW_RANK.id] = _POSITION[SLOW_LINK.id]
# Guesses from outside at what a trace shows.
_SUPERSEDED_BY_TRACES = (COLLECTIVE_MISMATCH.id, RANK_LEFT_EARLY.id, HANG_UNDECIDED.id)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    by_id: dict[str, list[Finding]] = defaultdict(list)
    for found in findings:
        by_id[found.id].append(found)
    merged = [found for same in by_id.values() for found in _merged(same)]
    if leaders := _proven_by_traces(merged):
        merged = [*leaders, *(found for found in merged if found.id not in _SUPERSEDED_BY_TRACES)]
    places = {id: min(map(_place, same)) for id, same in by_id.items()}

    def key(found: Finding) -> tuple[bool, tuple[int, int], bool, int]:
        """A cause takes the place of the first echo that it explains, and stands before it."""
        sure = found.severity != "info" and found.confidence != "possible"
        echoes = [places[id] for id in CATALOG[found.id].explains if sure and id in places]
        place = min([_place(found), *echoes])
        confidence = _CONFIDENCES.index(found.confidence)
        return found not in leaders, place, place == _place(found), confidence

    # The subclasses were only marks for this ranking.
    return [Finding(*astuple(found)) for found in sorted(merged, key=key)]


def _proven_by_traces(findings: list[Finding]) -> list[Finding]:
    """Calls differed while every rank still ran, so whatever else went wrong came later.

    A rank that ended instead of calling may have had a reason, which then keeps the lead.
    """
    errors = [found for found in findings if found.severity == "error"]
    has_reason = any(map(_is_reason_to_end, errors))
    return [
        found
        for found in errors
        if isinstance(found, RecordedFinding)
        if not (has_reason and isinstance(found, RecordedExit))
    ]


def _is_reason_to_end(found: Finding) -> bool:
    kind = CATALOG[found.id]
    return kind in (RANK_RAISED, SWALLOWED_EXCEPTION) or kind.stage < Stage.RANK


def _place(found: Finding) -> tuple[int, int]:
    return _SEVERITIES.index(found.severity), _POSITION[found.id]


def _culprits(found: Finding) -> tuple[object, ...]:
    return found.ranks or found.hosts


def _merged(findings: list[Finding]) -> list[Finding]:
    """Of one id. They are distinct faults, unless they say the same or a log repeats one."""
    distinct: dict[tuple[object, ...], Finding] = {}
    for found in findings:
        key = _culprits(found), found.summary
        distinct[key] = _joined(distinct[key], found) if key in distinct else found
    seen = [found for found in distinct.values() if not isinstance(found, LoggedFinding)]
    logged_only = []
    for said in (found for found in distinct.values() if isinstance(found, LoggedFinding)):
        index = _index_of_same(said, seen)
        if index is None:
            logged_only.append(said)
        else:
            seen[index] = _joined(seen[index], said)
    return [*seen, *logged_only]


def _index_of_same(said: Finding, seen: list[Finding]) -> int | None:
    """Often only one of a log and a live rank knows the culprit."""
    if len(seen) == 1 and not (_culprits(said) and _culprits(seen[0])):
        return 0
    return next((n for n, found in enumerate(seen) if _culprits(found) == _culprits(said)), None)


def _joined(first: Finding, second: Finding) -> Finding:
    """The one that names a culprit gives the words, or else the graver one."""
    first, second = sorted((first, second), key=lambda one: (not _culprits(one), _place(one)))
    fixes = dict.fromkeys([*first.fix.splitlines(), *second.fix.splitlines()])
    joined = replace(
        first,
        severity=min(first.severity, second.severity, key=_SEVERITIES.index),
        victims=tuple(sorted({*first.victims, *second.victims} - set(first.ranks))),
        evidence=tuple(dict.fromkeys((*first.evidence, *second.evidence)))[:MAX_QUOTES],
        fix="\n".join(fixes),
    )
    # The traces still show it, whoever gave the words.
    return type(second)(*astuple(joined)) if isinstance(second, RecordedFinding) else joined
