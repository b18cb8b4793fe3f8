"""A real mlx-lm job: a tiny Llama with random weights, sharded, that generates for ever."""

import os
import sys
from pathlib import Path

import mlx.core as mx
from mlx_lm.generate import generate_step
from mlx_lm.models import llama

os.nice(19)
directory, rank = Path(sys.argv[1]), os.environ["MLX_RANK"]
(directory / f"pid.{rank}").write_text(str(os.getpid()))
group = mx.distributed.init(backend="ring", strict=True)
mx.random.seed(0)
model = llama.Model(
    llama.ModelArgs(
        model_type="llama",
        hidden_size=128,
        num_hidden_layers=2,
        intermediate_size=256,
        num_attention_heads=4,
        num_key_value_heads=4,
        rms_norm_eps=1e-5,
        vocab_size=512,
    )
)
model.shard(group)
progress = os.open(directory / f"steps.{rank}", os.O_WRONLY | os.O_CREAT)
tokens = 0
while True:
    for _ in generate_step(mx.array([1, 2, 3]), model, max_tokens=64):
        tokens += 1
        os.pwrite(progress, b"%12d" % tokens, 0)
