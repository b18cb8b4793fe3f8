"""Macs of one JACCL group that run different releases of macOS. `rdma.py` runs this."""

from collections.abc import Iterator

from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.jaccl import FIRST_MACOS, FIRST_WITH_LARGE_MESSAGES
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.majority import disagreement, grouped
from ringdoctor.parse.system import version_tuple
from ringdoctor.report.model import Finding

JACCL_MACOS_SKEW = Kind(
    "jaccl-macos-skew",
    "The Macs of a JACCL group run different releases of macOS",
    "Each rank chooses the size of JACCL's messages alone: 4 KiB on macOS 26.2, and up to 512 KiB "
    "from 26.3. A group with both disagrees about every transfer of 8 KiB or more. Other mixtures "
    "are known to work, though exo asks for one release on all Macs.",
    "Update every Mac to the same release of macOS.",
    Proof.STAND_IN,
    Stage.RDMA,
)


def macos_skew(facts: Facts) -> Iterator[Finding]:
    # An older Mac has no RDMA at all, and is told so.
    versions = {
        node.host: node.os_version
        for node in facts.reached
        if node.platform.has_thunderbolt_rdma and version_tuple(node.os_version) >= FIRST_MACOS
    }
    groups = grouped(versions)
    if len(groups) < 2:
        return
    newest = max(groups, key=version_tuple)
    small = [h for h, v in versions.items() if version_tuple(v) < FIRST_WITH_LARGE_MESSAGES]
    disagree = 0 < len(small) < len(versions)
    behind = small if disagree else [host for host in versions if versions[host] != newest]
    yield finding(
        JACCL_MACOS_SKEW,
        f"macOS is {disagreement(versions)}"
        + (", so JACCL's ranks disagree on the size of a message" if disagree else ""),
        "error" if disagree else "info",
        "likely" if disagree else "confirmed",
        hosts=behind,
        ranks=facts.ranks_on(behind),
        evidence=(quote(host, "sw_vers", version) for host, version in versions.items()),
    )
