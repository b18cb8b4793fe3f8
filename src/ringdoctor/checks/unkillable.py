"""Processes of ours that survived SIGKILL."""

from collections.abc import Iterator

from ringdoctor.checks import Occasion, check
from ringdoctor.evidence import Failure
from ringdoctor.facts.facts import Facts
from ringdoctor.findings import finding, quote
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.report.model import Finding
from ringdoctor.sources.gpu import GPU_TEST
from ringdoctor.sources.probes import SURVIVOR

UNKILLABLE_PROCESS = Kind(
    "unkillable-process",
    "One of ringdoctor's processes could not be ended",
    "It is stuck in the kernel, in the GPU or the RDMA driver.",
    "Reboot that node.",
    Proof.WORDING,
    Stage.CONSEQUENCE,
)


@check(on=Occasion.ON_NODES)
def unkillable_processes(facts: Facts) -> Iterator[Finding]:
    stuck = [(capture.host, capture.text) for capture in facts.captures.all(SURVIVOR)]
    tests = facts.captures.all(GPU_TEST)
    stuck += [(test.host, "GPU test") for test in tests if test.failure is Failure.UNKILLABLE]
    for host, what in stuck:
        evidence = [quote(host, "processes", f"the {what} was still there after SIGKILL")]
        summary = f"The {what} on {host} survived SIGKILL"
        yield finding(UNKILLABLE_PROCESS, summary, hosts=[host], evidence=evidence)
