"""Reading a GPU's gauges, and sending a canary."""

import threading
from collections.abc import Sequence
from concurrent.futures import wait

from ringdoctor.collect.node import Asked, Node, trouble
from ringdoctor.evidence import Capture
from ringdoctor.facts.gpu import SATURATED_PERCENT
from ringdoctor.parse.gpu import parse_ioreg, parse_nvidia_smi
from ringdoctor.parse.processes import Process

_CONTROL_S = 30.0
# A first kernel compile takes long but leaves the GPU idle. A stuck kernel saturates it.
_SATURATED_WAIT_S = 6.0
_COMPILE_WAIT_S = 30.0


def read_gauges(node: Node) -> Capture | None:
    """The capture that holds the utilisation, or None where there is no such tool."""
    if node.is_mac:
        argv = ["ioreg", "-r", "-d", "1", "-w", "0", "-c", "IOAccelerator"]
        asked = [node.run("ioreg", argv, keep=r'(?m)^.*"(?:PerformanceStatistics|model)".*')]
        if node.sudo:
            argv = ["powermetrics", "--samplers", "gpu_power", "-i", "500", "-n", "1"]
            asked.append(node.run("powermetrics", node.as_root(argv)))
        else:
            node.evidence.skip("gpu-power", "frequency and power need --sudo", node.host)
        return node.record(*asked)[0]
    if not node.which(["nvidia-smi"]):
        return None
    query = "--query-gpu=name,utilization.gpu,clocks.sm,power.draw"
    return node.record(_nvidia(node, "nvidia-smi", query))[0]


def _nvidia(node: Node, source: str, query: str) -> Asked:
    return node.run(source, ["nvidia-smi", query, "--format=csv,noheader,nounits"])


def send_canary(node: Node, clients: Sequence[Process]) -> None:
    """`clients` are the MLX processes that live on the node and could be holding the GPU."""
    gauge = read_gauges(node)
    if gauge and not node.is_mac:
        node.record(_nvidia(node, "gpu-clients", "--query-compute-apps=pid"))
    node.keep("canary-clients", text=" ".join(str(process.pid) for process in clients))
    output = {"text": "", "error": ""}
    control_passed = threading.Event()

    def on_lines(stream: str, lines: str) -> None:
        output[stream] = (output.get(stream, "") + lines)[-16384:]
        if '"cpu"' in output["text"]:
            control_passed.set()

    limit_s = _CONTROL_S + _COMPILE_WAIT_S
    canary = node.start_program(node.python, "canary", [int(limit_s) + 5], limit_s, None, on_lines)
    canary.future.add_done_callback(lambda _: control_passed.set())
    if control_passed.wait(_CONTROL_S):
        wait([canary.future], _SATURATED_WAIT_S if _saturated(node, gauge) else _COMPILE_WAIT_S)
    status: int | None = None
    if canary.future.done():
        reply = canary.reply()
        status = None if trouble(reply) else reply.status
        output["error"] += reply.error or trouble(reply)
    elif node.agent.request("end", 3, child=canary.number, grace_s=0).reply().cut == "unkillable":
        output["error"] += "the canary could not be killed"
    node.keep("canary", status=status, text=output["text"], error=output["error"])


def _saturated(node: Node, gauge: Capture | None) -> bool:
    try:
        reading = (parse_ioreg if node.is_mac else parse_nvidia_smi)(gauge.text if gauge else "")
    except ValueError:
        return False
    return (reading.utilisation_percent or 0) >= SATURATED_PERCENT
