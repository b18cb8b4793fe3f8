"""RDMA protection domains that earlier ranks have left behind."""

from collections.abc import Iterator

from ringdoctor.checks import check, over_rdma
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.nodes import NodeFacts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.system import version_tuple
from ringdoctor.parse.thunderbolt import parse_ioclasscount
from ringdoctor.report.model import Finding
from ringdoctor.sources.rdma import RDMA_PORTS, RDMA_TABLES
from ringdoctor.sources.source import FIXED_FORMAT, Query, Source, When, from_text
from ringdoctor.sources.system import OS_VERSION
from ringdoctor.text import counted

JACCL_DOMAINS_HELD = Kind(
    "jaccl-domains-held",
    "RDMA protection domains are held with no job in sight",
    "A device has about ten, and a rank takes one or two on each that it uses. Failed starts and "
    "killed ranks are reported to leak them, until JACCL cannot start. The count is of the whole "
    "Mac, so it may be spread over several devices, and includes other programs' domains.",
    "If no other RDMA program is running there, reboot that Mac to get them back.",
    Proof.STAND_IN,
    Stage.RISK,
    avoid="Starting the job again and again can leak more.",
)

_CLASS = "AppleThunderboltRDMAProtectionDomain"
# It reads a counter of the kernel's, and opens no device.
DOMAINS = Source(
    "rdma",
    macos=Query(
        "ioclasscount", from_text(parse_ioclasscount), FIXED_FORMAT, ("ioclasscount", _CLASS)
    ),
    when=When.ON_LOGIN,
)

# From this release on, the kernel keeps one on each device from boot.
_KERNEL_HOLDS_ONE = (27,)
# A ring of two ranks opens each device twice, and the kernel may need one.
_NEEDED = 3


@check(
    "rdma",
    "probes",
    uses=[DOMAINS, RDMA_PORTS, RDMA_TABLES, OS_VERSION],
    applies=over_rdma,
)
def held_domains(facts: Facts) -> Iterator[Finding]:
    in_use = {rank.host for job in facts.jobs for rank in job.live}
    for node in facts.reached:
        count, tables = node.read(DOMAINS), node.read(RDMA_TABLES)
        if not (count and tables) or node.host in in_use:
            continue
        held = count - _kernels_own(node)
        limit = min(
            (table.max_domains for table in tables.values() if table.max_domains), default=0
        )
        scarce = 0 < limit < held + _NEEDED
        # Where nobody looked for ranks, a few domains may well be a working job's.
        if held > 0 and (scarce or node.host in facts.processes):
            of = f", and a device has {limit}" if limit else ""
            yield finding(
                JACCL_DOMAINS_HELD,
                f"{node.host} holds {counted(held, 'RDMA protection domain')}{of}",
                "warning" if scarce else "info",
                "possible",
                hosts=[node.host],
                ranks=facts.ranks_on([node.host]),
                evidence=[quote(node.host, "ioclasscount", f"{_CLASS} = {count}")],
            )


def _kernels_own(node: NodeFacts) -> int:
    devices = node.read(RDMA_PORTS) or ()
    return len(devices) if version_tuple(node.os_version) >= _KERNEL_HOLDS_ONE else 0
