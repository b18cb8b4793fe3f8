"""Redacted bundles of the lab's scenarios, with the outcome that each must replay to.

`make recordings` runs the lab with --record, which adds those that are missing.
"""

import json
import lzma
import re
import sys
from pathlib import Path

import msgspec

from ringdoctor import __version__, bundle
from ringdoctor.analysis import analyse
from ringdoctor.evidence import Evidence
from ringdoctor.redact import redact

FOLDER = Path(__file__).with_name("recorded")
# A whole `check` that found nothing, on each OS.
HEALTHY = {
    "linux": "check-a-healthy-cluster-has-both-fabrics-proven-and-replays-alike",
    "macos": "mac-jaccl-a-good-mesh-is-probed-over-jaccl-only-with-consent-2",
}
_OUTCOMES = FOLDER / "outcomes.jsonl"
_LOCAL_PATHS = {str(FOLDER.parents[1]): "/opt/project", sys.base_prefix + "/": "/opt/python/"}


def outcomes() -> dict[str, dict]:
    lines = _OUTCOMES.read_text().splitlines() if _OUTCOMES.exists() else []
    return {(entry := json.loads(line)).pop("name"): entry for line in lines}


def outcome_of(evidence: Evidence) -> dict:
    report = analyse(evidence)
    findings = [[f.id, f.severity, f.confidence, [*f.ranks], [*f.hosts]] for f in report.findings]
    return {"status": report.status, "findings": findings}


def load(name: str) -> Evidence:
    return bundle.decode(lzma.decompress((FOLDER / f"{name}.bundle.xz").read_bytes()), name)


def record(test_id: str, paths: list[Path]) -> None:
    """The scenario has passed, so what its bundles give today is what they should give."""
    stem = re.sub(r"\W+", "-", re.sub(r"^.*/test_|\.py::test", "", test_id).replace("_", "-"))
    stem = stem if len(stem) < 90 else f"{stem[:50]}--{stem[-38:]}"
    known = outcomes()
    for number, path in enumerate(paths, 1):
        name = stem.strip("-") + f"-{number}" * (len(paths) > 1)
        if name not in known:
            content = _publishable(path.read_text())
            (FOLDER / f"{name}.bundle.xz").write_bytes(lzma.compress(content))
            known[name] = outcome_of(load(name))
    write_outcomes(known)


def write_outcomes(entries: dict[str, dict]) -> None:
    lines = (json.dumps({"name": name, **entries[name]}) + "\n" for name in sorted(entries))
    _OUTCOMES.write_text("".join(lines))


def _publishable(text: str) -> bytes:
    for local, neutral in _LOCAL_PATHS.items():
        text = text if local == "/usr/" else text.replace(local, neutral)
    evidence = redact(bundle.decode(text.encode(), "the recording"))
    content = msgspec.json.encode(
        {
            "ringdoctor_bundle": bundle.FORMAT_VERSION,
            "written_by": __version__,
            "evidence": evidence,
        }
    )
    return re.sub(rb"/home/user-\d+/\.pyenv/versions", b"/opt/pythons", content)
