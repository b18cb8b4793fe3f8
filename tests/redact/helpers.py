"""Redacting a few texts together, and comparing a report with that of its redacted evidence."""

import re

import msgspec
from hypothesis import settings

from ringdoctor.analysis import analyse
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


def conclusions(evidence: Evidence, hosts: dict[str, str] | None = None) -> dict:
    """What a report says, without its wording. `hosts` renames the hosts in it."""
    report, rename = analyse(evidence), lambda host: (hosts or {}).get(host, host)
    return {
        "status": report.status,
        "findings": [
            (f.id, f.severity, f.confidence, f.ranks, f.victims, sorted(map(rename, f.hosts)))
            for f in report.findings
        ],
        "nodes": [(rename(n.host), n.reached, n.mlx, n.os_version, n.gpu) for n in report.nodes],
        "processes": [(rename(p.host), p.rank, p.state, p.waits_for) for p in report.processes],
        "fabrics": [
            (f.kind, f.in_use, f.all_sum, f.fence, [hop.state for hop in f.hops])
            for f in report.fabrics
        ],
        "cables": sorted(sorted(map(rename, cable.hosts)) for cable in report.cables),
        "stacks": [(group.ranks, group.threads) for group in report.stacks],
        "skipped": sorted((skip.check, rename(skip.host)) for skip in report.skipped),
    }


def assert_replays(evidence: Evidence) -> Evidence:
    """Also once more, since a shared bundle may be redacted again. Returns it redacted once."""
    once = redact(evidence)
    for result in (once, redact(once)):
        hosts = dict(zip(_hosts(evidence), _hosts(result), strict=True))
        assert conclusions(result) == conclusions(evidence, hosts)
    return once


def _hosts(evidence: Evidence) -> list[str]:
    hostfiles = [c.text for c in evidence.captures if c.source == "hostfile"]
    clusters = [evidence.cluster, *(msgspec.json.decode(text, type=Cluster) for text in hostfiles)]
    return [host for cluster in clusters if cluster for host in cluster.hosts]
