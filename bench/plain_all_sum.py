"""The baseline job: plain_all_sum.py ELEMENTS ROUNDS. Rank 0 prints a round's median seconds."""

import statistics
import sys
import time

import mlx.core as mx

group = mx.distributed.init(backend="ring", strict=True)
values = mx.ones(int(sys.argv[1]))
mx.eval(values)
times = []
for _ in range(int(sys.argv[2])):
    started = time.perf_counter()
    mx.eval(mx.distributed.all_sum(values))
    times.append(time.perf_counter() - started)
if group.rank() == 0:
    print("seconds", statistics.median(times), flush=True)
