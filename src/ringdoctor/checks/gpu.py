"""GPUs that do not take work, and processes of ours that would not end."""

from collections.abc import Iterator

from ringdoctor.checks import Occasion, check
from ringdoctor.evidence import Capture, Failure
from ringdoctor.facts import gpu
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.gpu import GpuState
from ringdoctor.findings import finding, on_host, quote
from ringdoctor.knowledge.gpu import GPU_POISONED
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.log import parse_log
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.gpu import GPU_LOAD, GPU_POWER, GPU_TEST, GPU_USERS
from ringdoctor.sources.probes import SURVIVOR
from ringdoctor.sources.run import VITAL_SKIPS
from ringdoctor.sources.system import MLX
from ringdoctor.text import last_line, listing

GPU_FAILED = Kind(
    "gpu-failed",
    "A GPU fails a small evaluation",
    "A small sum passed on the CPU, but on the GPU it raised an error or came out wrong.",
    "Reinstall the MLX wheel for this OS or CUDA driver. If it still fails, reboot.",
    Proof.WORDING,
    Stage.GPU,
)
GPU_HELD = Kind(
    "gpu-held",
    "A live process holds the GPU",
    "A small evaluation did not finish, but a process is alive that may be using the GPU.",
    "Once that process has ended, run `ringdoctor check HOSTFILE --only gpu`.",
    Proof.WORDING,
    Stage.CONSEQUENCE,
)
UNKILLABLE_PROCESS = Kind(
    "unkillable-process",
    "One of ringdoctor's processes could not be ended",
    "It is stuck in the kernel, in the GPU or the RDMA driver.",
    "Reboot that node.",
    Proof.WORDING,
    Stage.CONSEQUENCE,
)


@check(
    "gpu",
    "probes",
    on=Occasion.BEFORE_JOB | Occasion.LIVE_JOB,
    uses=[GPU_TEST, GPU_LOAD, GPU_POWER, GPU_USERS],
)
def gpu_faults(facts: Facts) -> Iterator[Finding | Skip]:
    for host, found in facts.gpus.items():
        if found.state == gpu.NO_GPU:
            yield Skip("gpu", host, "no Metal or CUDA device")
        elif found.canary and found.state == gpu.UNKNOWN:
            reason = (
                f"the GPU test failed on the CPU too: {last_line(found.canary.error) or 'it hung'}"
            )
            yield Skip("gpu", host, reason, vital=not facts.jobs)
        elif found.canary and (fault := _fault(facts, host, found, found.canary)):
            yield fault


def _fault(facts: Facts, host: str, found: GpuState, test: Capture) -> Finding | None:
    said, ranks = last_line(test.error), facts.ranks_on([host])
    result = "it did not finish" if test.status is None else last_line(test.text)
    evidence = [quote(host, "GPU test", said or result)]
    evidence += [quote(host, "gauges", found.description)] if found.description else []
    if found.state == gpu.POISONED:
        loud = parse_log(test.error).tells_of(GPU_POISONED)
        how = "Metal ignores what it submits" if loud else "it hangs, and no job is alive there"
        return finding(
            GPU_POISONED,
            f"A fresh process on {host} can use the CPU but not the GPU: {how}",
            confidence="confirmed" if loud else "likely",
            hosts=[host],
            ranks=ranks,
            evidence=evidence,
            fix=("" if loud else "If no other program or user keeps that GPU busy:\n")
            + on_host(host, "sudo", "reboot"),
        )
    if found.state == gpu.FAILED:
        summary = f"A small sum on the GPU of {host} {'failed' if said else 'came out wrong'}"
        return finding(GPU_FAILED, summary, hosts=[host], ranks=ranks, evidence=evidence)
    if found.state == gpu.HELD:
        holders = listing(f"pid {rank.process.pid}" for rank in found.clients)
        summary = f"The GPU of {host} takes no new work while {holders or 'a process'} lives"
        return finding(GPU_HELD, summary, "warning", "likely", hosts=[host], evidence=evidence)
    return None


@check("gpu", needs=[MLX])
def untested_gpus(facts: Facts) -> Iterator[Skip]:
    if not facts.captures.all(VITAL_SKIPS):
        for node in facts.reached:
            if node.gpu_kind and not node.captures.all(GPU_TEST):
                reason = f"{GPU_TEST.name()}: the GPU test has no result"
                yield Skip("gpu", node.host, reason, vital=True)


@check(on=Occasion.BEFORE_JOB | Occasion.LIVE_JOB)
def unkillable_processes(facts: Facts) -> Iterator[Finding]:
    stuck = [(capture.host, capture.text) for capture in facts.captures.all(SURVIVOR)]
    tests = facts.captures.all(GPU_TEST)
    stuck += [(test.host, "GPU test") for test in tests if test.failure is Failure.UNKILLABLE]
    for host, what in stuck:
        evidence = [quote(host, "processes", f"the {what} was still there after SIGKILL")]
        summary = f"The {what} on {host} survived SIGKILL"
        yield finding(UNKILLABLE_PROCESS, summary, hosts=[host], evidence=evidence)
