"""GPUs that do not take work, or that something else keeps busy."""

from collections.abc import Iterator

from ringdoctor.checks import Occasion, check
from ringdoctor.evidence import Capture
from ringdoctor.facts import gpu
from ringdoctor.facts.facts import Facts
from ringdoctor.facts.gpu import GpuState
from ringdoctor.findings import NothingThere, finding, on_host, quote
from ringdoctor.knowledge.gpu import GPU_POISONED
from ringdoctor.knowledge.kind import Kind, Proof, Stage
from ringdoctor.parse.log import parse_log
from ringdoctor.report.model import Finding, Skip
from ringdoctor.sources.gpu import GPU_CLIENTS, GPU_LOAD, GPU_POWER, GPU_TEST, GPU_USERS
from ringdoctor.sources.run import VITAL_SKIPS
from ringdoctor.sources.system import MLX
from ringdoctor.text import last_line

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
GPU_STUCK_BUSY = Kind(
    "gpu-stuck-busy",
    "A GPU is fully busy with nobody's work",
    "A small sum passes, but every reading for several seconds shows full load, and no process "
    "accounts for it. One Mac was left so by a GPU fault, and ran 70 times slower.",
    "If it still reads so with every program that uses the GPU closed, reboot that node.",
    Proof.STAND_IN,
    Stage.RISK,
)
GPU_IN_USE = Kind(
    "gpu-in-use",
    "Another program keeps a GPU busy",
    "The GPU works. A rank would have to share it, and the others would wait for that rank.",
    "Let that program finish before you start the job, or close it.",
    Proof.STAND_IN,
    Stage.RISK,
)


@check(
    "gpu",
    "probes",
    on=Occasion.ON_NODES,
    uses=[GPU_TEST, GPU_LOAD, GPU_POWER, GPU_USERS, GPU_CLIENTS],
)
def gpu_faults(facts: Facts) -> Iterator[Finding | Skip]:
    for host, found in facts.gpus.items():
        if found.state == gpu.NO_GPU:
            yield NothingThere("gpu", host, "no Metal or CUDA device")
        elif found.canary and found.state == gpu.UNKNOWN:
            reason = (
                f"the GPU test failed on the CPU too: {last_line(found.canary.error) or 'it hung'}"
            )
            yield Skip("gpu", host, reason, vital=not facts.jobs)
        elif found.canary and found.state == gpu.BUSY and not found.workers:
            reason = f"{found.description}, and what keeps it busy could not be read"
            # A bundle of the first release has one reading, which proves too little to ask more.
            yield Skip("gpu", host, reason, vital=not facts.jobs and found.look.is_long)
        elif found.canary and (fault := _fault(facts, host, found, found.canary)):
            yield fault


def _fault(facts: Facts, host: str, found: GpuState, test: Capture) -> Finding | None:
    said, ranks = last_line(test.error), facts.ranks_on([host])
    result = "it did not finish" if test.status is None else last_line(test.text)
    evidence = [quote(host, "GPU test", said or result)]
    evidence += [quote(host, "gauges", found.description)] if found.description else []
    if found.state == gpu.POISONED:
        metal_said_so = parse_log(test.error).tells_of(GPU_POISONED)
        how = (
            "Metal ignores what it submits" if metal_said_so else "it hangs, and no job is using it"
        )
        if found.bystanders:
            idle = f"MLX is loaded, with no work on the GPU, in {found.names(found.bystanders)}"
            evidence.append(quote(host, "processes", idle))
        return finding(
            GPU_POISONED,
            f"A fresh process on {host} can use the CPU but not the GPU: {how}",
            confidence="confirmed" if metal_said_so else "likely",
            hosts=[host],
            ranks=ranks,
            evidence=evidence,
            fix=("" if metal_said_so else "If no other program or user keeps that GPU busy:\n")
            + on_host(host, "sudo", "reboot"),
        )
    if found.state == gpu.FAILED:
        summary = f"A small sum on the GPU of {host} {'failed' if said else 'came out wrong'}"
        return finding(GPU_FAILED, summary, hosts=[host], ranks=ranks, evidence=evidence)
    if found.state == gpu.HELD:
        holders = found.names(found.holders) or "a process"
        summary = f"The GPU of {host} takes no new work, and may be held by {holders}"
        return finding(GPU_HELD, summary, "warning", "likely", hosts=[host], evidence=evidence)
    if found.state == gpu.STUCK:
        return _stuck(facts, host, found)
    of_jobs = {rank.process.pid for job in facts.jobs for rank in job.live if rank.host == host}
    if found.state == gpu.BUSY and (others := [p for p in found.workers if p not in of_jobs]):
        summary = f"The GPU of {host} is kept busy by {found.names(others)}"
        return finding(GPU_IN_USE, summary, "info", hosts=[host], evidence=evidence[1:])
    return None


def _stuck(facts: Facts, host: str, found: GpuState) -> Finding:
    on_metal = facts.nodes[host].platform.has_metal
    if found.holders:
        fix = f"It may be spinning for {found.names(found.holders)}."
    elif on_metal:
        fix = on_host(host, "sudo", "reboot")
    else:
        fix = (
            "In a container, nvidia-smi lists no process outside it. With persistence mode off, "
            "it may also show a load that is not there."
        )
    return finding(
        GPU_STUCK_BUSY,
        f"The GPU of {host} stays fully busy, although no process gets work done on it",
        "warning",
        "likely" if on_metal and not found.holders else "possible",
        hosts=[host],
        ranks=facts.ranks_on([host]),
        evidence=[quote(host, "gauges", found.description)],
        fix=fix,
    )


@check("gpu", needs=[MLX])
def untested_gpus(facts: Facts) -> Iterator[Skip]:
    if not facts.captures.all(VITAL_SKIPS):
        for node in facts.reached:
            if node.gpu_kind and not node.captures.all(GPU_TEST):
                reason = f"{GPU_TEST.name()}: the GPU test has no result"
                yield Skip("gpu", node.host, reason, vital=True)
