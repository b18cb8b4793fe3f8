"""The GPU test: a small sum in a fresh process, first on the CPU and then on the GPU."""

import threading
from collections.abc import Sequence
from concurrent.futures import wait

from msgspec.structs import replace

from ringdoctor.evidence import Capture, Failure
from ringdoctor.parse.gpu import SATURATED_PERCENT
from ringdoctor.parse.processes import Process
from ringdoctor.remote.agent_client import Reply
from ringdoctor.remote.node import Node
from ringdoctor.sources.gpu import GPU_LOAD, GPU_TEST, GPU_TEST_NEIGHBOURS, GPU_USERS

_CONTROL_S = 30.0
# A first kernel compile takes long but leaves the GPU idle. A stuck kernel saturates it.
_SATURATED_WAIT_S = 6.0
_COMPILE_WAIT_S = 30.0


def run_gpu_test(node: Node, clients: Sequence[Process]) -> None:
    """`clients` are the MLX processes that live on the node and could be holding the GPU."""
    gauge = node.read_gauges()
    if gauge:
        node.record(*node.ask(GPU_USERS))
    node.keep(GPU_TEST_NEIGHBOURS, text=" ".join(str(process.pid) for process in clients))
    output = {"text": "", "error": ""}
    control_passed = threading.Event()

    def on_lines(stream: str, lines: str) -> None:
        output[stream] = (output.get(stream, "") + lines)[-16384:]
        if '"cpu"' in output["text"]:
            control_passed.set()

    limit_s = _CONTROL_S + _COMPILE_WAIT_S
    test = node.start_program(node.python, "canary", [int(limit_s) + 5], limit_s, None, on_lines)
    test.future.add_done_callback(lambda _: control_passed.set())
    if control_passed.wait(_CONTROL_S):
        wait([test.future], _SATURATED_WAIT_S if _saturated(node, gauge) else _COMPILE_WAIT_S)
    if test.future.done():
        reply = test.reply()
    else:
        ended = node.agent.request("end", 3, child=test.number, grace_s=0).reply()
        reply = Reply(status=None, cut=ended.cut if ended.failure is Failure.UNKILLABLE else "")
    reply = replace(reply, text=output["text"], error=output["error"] + reply.error)
    node.keep_reply(GPU_TEST.name(), reply)


def _saturated(node: Node, gauge: Capture | None) -> bool:
    load = node.captures_of([gauge]).read(GPU_LOAD) if gauge else None
    return load is not None and (load.utilisation_percent or 0) >= SATURATED_PERCENT
