"""One evaluation on the CPU as the control, then two on the GPU. A line follows each."""

from __future__ import annotations

import json
import os
import signal
import time


def main(alarm_s: int) -> None:
    signal.alarm(alarm_s)
    import mlx.core as mx

    # The first GPU evaluation may compile kernels; the second shows whether that was all.
    for stage, device in (("cpu", mx.cpu), ("gpu", mx.gpu), ("gpu-again", mx.gpu)):
        started = time.monotonic()
        mx.set_default_device(device)
        total = mx.sum(mx.arange(256, dtype=mx.float32) * 2)
        mx.eval(total)
        seconds = round(time.monotonic() - started, 4)
        line = {"stage": stage, "seconds": seconds, "right": total.item() == 255 * 256}
        print(json.dumps(line), flush=True)
    os._exit(0)
