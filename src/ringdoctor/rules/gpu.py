"""GPUs that do not take work, and processes of ours that would not end."""

from collections.abc import Iterator

from ringdoctor.facts import gpu
from ringdoctor.facts.facts import Facts
from ringdoctor.parse.log import parse_log
from ringdoctor.report.model import Finding, Skip
from ringdoctor.rules.common import finding, on_host, quote, ranks_on
from ringdoctor.text import last_line, listing


def gpu_faults(facts: Facts) -> Iterator[Finding | Skip]:
    for host, found in facts.gpus.items():
        if found.state == gpu.NO_GPU:
            yield Skip("gpu", host, "no Metal or CUDA device")
        if found.canary is None:
            continue
        said = last_line(found.canary.error)
        evidence = [
            quote(host, source, text)
            for source, text in (("canary", said), ("gauges", found.description))
            if text
        ]
        ranks = ranks_on(facts, [host])
        if found.state == gpu.POISONED:
            loud = parse_log(found.canary.error).has("gpu-poisoned")
            how = "Metal ignores what it submits" if loud else "it hangs, and no job is alive there"
            yield finding(
                "gpu-poisoned",
                f"A fresh process on {host} can use the CPU but not the GPU: {how}",
                confidence="confirmed" if loud else "likely",
                hosts=[host],
                ranks=ranks,
                evidence=evidence,
                fix=("" if loud else "If no other program or user keeps that GPU busy:\n")
                + on_host(host, "sudo", "reboot"),
            )
        elif found.state == gpu.FAILED:
            summary = f"A small sum on the GPU of {host} {'failed' if said else 'came out wrong'}"
            yield finding("gpu-failed", summary, hosts=[host], ranks=ranks, evidence=evidence)
        elif found.state == gpu.HELD:
            holders = listing(f"pid {rank.process.pid}" for rank in found.clients)
            summary = f"The GPU of {host} takes no new work while {holders or 'a process'} lives"
            yield finding("gpu-held", summary, "warning", "likely", hosts=[host], evidence=evidence)
        elif found.state == gpu.UNKNOWN:
            yield Skip("gpu", host, f"the CPU control did not pass: {said or 'it hung'}")


def unkillable_processes(facts: Facts) -> Iterator[Finding]:
    stuck = [(capture.host, capture.text) for capture in facts.captures.all("unkillable")]
    canaries = facts.captures.all("canary")
    stuck += [(c.host, "GPU canary") for c in canaries if "could not be killed" in c.error]
    for host, what in stuck:
        yield finding("unkillable-process", f"The {what} on {host} survived SIGKILL", hosts=[host])
