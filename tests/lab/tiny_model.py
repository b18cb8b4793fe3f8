"""Writes a tiny Llama with random weights, and data to tune it on. It needs mlx-lm's Python."""

import json
from pathlib import Path

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models import llama
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<unk>", "</s>", *(f"w{number}" for number in range(62))]
CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "num_hidden_layers": 1,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "rms_norm_eps": 1e-5,
    "vocab_size": len(WORDS),
}

model, data = Path("model"), Path("data")
model.mkdir()
data.mkdir()
mx.random.seed(0)
weights = tree_flatten(llama.Model(llama.ModelArgs(**CONFIG)).parameters())
mx.save_safetensors(str(model / "model.safetensors"), dict(weights))
(model / "config.json").write_text(json.dumps(CONFIG))
tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<unk>"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer.save(str(model / "tokenizer.json"))
settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
(model / "tokenizer_config.json").write_text(json.dumps(settings))
rows = "".join(json.dumps({"text": " ".join(WORDS[n : n + 8])}) + "\n" for n in range(2, 34))
for name in ("train", "valid"):
    (data / f"{name}.jsonl").write_text(rows)
