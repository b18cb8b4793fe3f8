"""A stand-in for exo's frozen binary: exo JOB_DIRECTORY RANK, or exo -c CODE.

Like exo, it spawns a runner that sets MLX's variables itself, and it alone logs the hostfile.
"""

import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path


def log(place, message, level="INFO"):
    path = Path.home() / ".exo/exo_log/exo.log"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S.000")
        file.write(f"[ {stamp} | {level:8} | exo.worker.{place} ] {message}\n")


def run_rank(directory, number):
    workload = runpy.run_path(os.environ["LAB_WORKLOAD"])
    flag = "0" if os.environ.get("EXO_FAST_SYNCH") == "false" else "1"
    os.environ.update(MLX_METAL_FAST_SYNCH=flag, MLX_RANK=number)
    log("runner.bootstrap:entrypoint:59", f"Fast synch flag: {flag}")
    rank = workload["Rank"](directory)
    hosts = rank.file("ring").read_text()
    if "," not in hosts:
        # A model that fits one Mac gets no group, and so no hostfile.
        log("engines.mlx.utils_mlx:load_mlx_items:170", "Single device used for instance")
        rank.size = 1
    else:
        place = "engines.mlx.utils_mlx:mlx_distributed_init:112"
        with tempfile.TemporaryDirectory() as temporary:
            hostfile = Path(temporary, f"hosts_instance_{number}.json")
            hostfile.write_text(hosts)
            os.environ["MLX_HOSTFILE"] = str(hostfile)
            log(place, f"rank {number} hostfile: {hostfile} hosts: {hosts}")
            rank.size = workload["mx"].distributed.init(backend="ring", strict=True).size()
        log(place, f"Rank {number} mlx distributed initialization complete")
    rank.generate()


def run_node(directory, number):
    reading, writing = os.pipe()
    os.dup2(writing, 2)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    multiprocessing.get_context("spawn").Process(target=run_rank, args=(directory, number)).start()
    with open(reading) as output:
        for line in output:
            log("runner.supervisor:_forward:114", f"Runner stderr: {line.rstrip()}", "WARNING")


if __name__ == "__main__":
    sys.executable = sys.argv[0]
    multiprocessing.set_executable(sys.executable)
    if "-c" in sys.argv:
        code, *rest = sys.argv[sys.argv.index("-c") + 1 :]
        sys.argv = ["-c", *rest]
        exec(code, {"__name__": "__main__"})
    else:
        run_node(*sys.argv[1:])
