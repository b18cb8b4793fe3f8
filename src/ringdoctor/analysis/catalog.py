"""Every check, kind of finding and source that is declared anywhere."""

from ringdoctor.checks import Check
from ringdoctor.discovery import declared
from ringdoctor.knowledge.kind import Kind
from ringdoctor.sources.source import FREE_TEXT, Redaction, Source

CHECKS = declared(Check, "ringdoctor.checks")
# What --only takes.
GROUPS = sorted({group for check in CHECKS for group in check.groups})
SOURCES: list[Source[object]] = declared(
    Source, "ringdoctor.sources", "ringdoctor.facts", "ringdoctor.checks"
)
QUERIES = {query.name: query for source in SOURCES for query in source.queries.values()}

_LOGGED = declared(Kind, "ringdoctor.knowledge")
_SEEN = [
    kind for kind in declared(Kind, "ringdoctor.checks", "ringdoctor.hang") if kind not in _LOGGED
]
# Causes stand above their echoes. docs/findings.md is generated from it.
CATALOG = {kind.id: kind for kind in sorted([*_SEEN, *_LOGGED], key=lambda kind: kind.stage)}


def redaction_of(name: str) -> Redaction:
    """Of a capture's source. Free text is the stricter reading of one that is not known."""
    return QUERIES[name].redaction if name in QUERIES else FREE_TEXT
