"""Redacting a few texts together, and comparing a report with that of its redacted evidence."""

import re

import msgspec
from hypothesis import settings

from ringdoctor.cluster.model import Cluster, Member
from ringdoctor.evidence import Capture, Evidence
from ringdoctor.redact import redact

quick = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def redacted(text: str, source: str = "file", hosts: tuple[str, ...] = ()) -> str:
    cluster = Cluster(tuple(map(Member, hosts))) if hosts else None
    evidence = Evidence("explain", cluster=cluster, captures=[Capture("", source, text=text)])
    return redact(evidence).captures[0].text


def leaked(evidence: Evidence, originals) -> list[str]:
    """Those that still stand anywhere in it, other than as the tail of a longer number."""
    whole = msgspec.json.encode(evidence).decode()
    return [o for o in originals if re.search(rf"(?i)(?<![0-9.]){re.escape(o)}", whole)]
