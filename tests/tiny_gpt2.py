"""A GPT-2 folder with random weights, whose tokenizer spells a byte at a time."""

import json

import numpy as np
import safetensors.numpy
from tokenizers.pre_tokenizers import ByteLevel

WIDTH, HEADS, BLOCKS = 8, 2, 2
CONFIG = {"vocab_size": 257, "n_positions": 64, "n_embd": WIDTH, "n_head": HEADS, "n_layer": BLOCKS}


def tiny_arrays():
    weights = {"ln_f": (WIDTH,)}
    for block in range(BLOCKS):
        weights |= {
            f"h.{block}.ln_1": (WIDTH,),
            f"h.{block}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{block}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{block}.ln_2": (WIDTH,),
            f"h.{block}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{block}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    shapes = {"wte.weight": (CONFIG["vocab_size"], WIDTH), "wpe.weight": (CONFIG["n_positions"], WIDTH)}
    for layer, shape in weights.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[-1:]}
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, 0.5, shape).astype("float32") for name, shape in shapes.items()}


def write_tiny_gpt2(folder, arrays=None):
    folder.mkdir(exist_ok=True)
    safetensors.numpy.save_file(arrays or tiny_arrays(), folder / "model.safetensors")
    tokens = [*sorted(ByteLevel.alphabet()), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: n for n, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder
