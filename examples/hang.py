"""A hang to practise on: three MLX ranks on this machine, of which rank 1 stops taking part.

Run it, then run `ringdoctor diagnose` in another terminal. Ctrl-C ends it. It stays on the CPU,
so it cannot harm a GPU; each waiting rank keeps one core busy, at the lowest priority.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time

RANKS = 3
FIRST_PORT = 29400
LONGEST_S = 600


def load_next_batch() -> None:
    print("Rank 1 has stopped taking part. Now run: ringdoctor diagnose", flush=True)
    time.sleep(LONGEST_S)


def rank() -> None:
    os.nice(19)
    signal.alarm(LONGEST_S)
    import mlx.core as mx

    mx.set_default_device(mx.cpu)
    group = mx.distributed.init(backend="ring", strict=True)
    for step in range(100):
        if step == 20 and group.rank() == 1:
            load_next_batch()
        mx.eval(mx.distributed.all_sum(mx.ones(4096)))


def launch() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as hostfile:
        json.dump([[f"127.0.0.1:{FIRST_PORT + n}"] for n in range(RANKS)], hostfile)
        hostfile.flush()
        ranks = [
            subprocess.Popen(
                [sys.executable, __file__, "rank"],
                env={**os.environ, "MLX_RANK": str(n), "MLX_HOSTFILE": hostfile.name},
                start_new_session=True,
            )
            for n in range(RANKS)
        ]
        try:
            ranks[0].wait()
        except KeyboardInterrupt:
            pass
        finally:
            for process in ranks:
                process.send_signal(signal.SIGSTOP)  # Or each would report the others' end.
            for process in ranks:
                process.kill()
                process.wait()


if __name__ == "__main__":
    rank() if sys.argv[1:] == ["rank"] else launch()
