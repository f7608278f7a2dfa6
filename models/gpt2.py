"""GPT-2 (Radford et al., 2019), the captioner's keyword encoder: its model, weights and tokenizer."""

import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf

from retinacast.errors import InputError
from retinacast.layers.gpt2 import GPT2Block, GPT2Embedding
from retinacast.models.hub import check_shapes, fetch_file, read_json, read_safetensors

# The causal masks, which transformers stores beside the weights.
_CONSTANTS = re.compile(r"h\.\d+\.attn\.(masked_)?bias")
_LAST_PARTS = {
    "w": "weight",
    "g": "weight",
    "gamma": "weight",
    "embeddings": "weight",
    "b": "bias",
    "beta": "bias",
}
# Variants that have GPT-2's names and shapes, and would give wrong states without any error.
_ASSUMED = {
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


@dataclass(frozen=True)
class GPT2Shape:
    """The defaults are those of the smallest published model."""

    vocabulary_size: int = 50257
    positions: int = 1024
    width: int = 768
    blocks: int = 12
    heads: int = 12
    epsilon: float = 1e-5


def build_gpt2(shape: GPT2Shape, *, blank: bool = False) -> keras.Model:
    """{"token_ids", "mask"}, both (batch, tokens) -> the final states (batch, tokens, width).

    `blank` starts from zeros, which saves seconds when the weights are about to be loaded.
    """
    token_ids = keras.Input((None,), dtype="int32", name="token_ids")
    mask = keras.Input((None,), name="mask")
    states = GPT2Embedding(
        shape.vocabulary_size, shape.positions, shape.width, "zeros" if blank else "uniform", name="embedding"
    )(token_ids, mask)
    for index in range(shape.blocks):
        initializer = "zeros" if blank else "glorot_uniform"
        states = GPT2Block(shape.heads, shape.epsilon, initializer, name=f"block_{index}")(states, mask)
    states = keras.layers.LayerNormalization(epsilon=shape.epsilon, name="final_norm")(states)
    return keras.Model({"token_ids": token_ids, "mask": mask}, states, name="gpt2")


def load_gpt2(source: str | Path = "openai-community/gpt2", first_blocks: int = 0) -> keras.Model:
    """GPT-2 with its published weights: {"token_ids", "mask"} -> (batch, tokens, 768).

    `source` is a name on the Hugging Face hub, or a folder with a model.safetensors, a tf_model.h5 or
    OpenAI's TensorFlow checkpoint. Raises InputError unless every name and shape is accounted for.
    With `first_blocks`, the blocks after those are left out.
    """
    shape, arrays, origin = read_gpt2(str(source))
    if min(dataclasses.astuple(shape)) <= 0 or shape.width % shape.heads:
        raise InputError(f"The weights in {origin} come with sizes that no GPT-2 can have: {shape}.")
    kept = with_first_blocks(shape, first_blocks)
    later = tuple(f"h.{index}." for index in range(kept.blocks, shape.blocks))
    arrays = {name: array for name, array in arrays.items() if not name.startswith(later)}
    model = build_gpt2(kept, blank=True)
    variables = _published_names(model)
    check_shapes({name: variable.shape for name, variable in variables.items()}, arrays, origin)
    for name, variable in variables.items():
        variable.assign(arrays[name])
    return model


def with_first_blocks(shape: GPT2Shape, count: int) -> GPT2Shape:
    """A count of 0 stands for all."""
    if not 0 <= count <= shape.blocks:
        raise InputError(f"Can't keep the first {count} blocks of a GPT-2 that has {shape.blocks}.")
    return dataclasses.replace(shape, blocks=count or shape.blocks)


def _published_names(model: keras.Model) -> dict[str, keras.Variable]:
    """Each variable of the model, under the name that it has in model.safetensors."""
    embedding = model.get_layer("embedding")
    layers = {"ln_f": model.get_layer("final_norm")}
    for index, block in enumerate(layer for layer in model.layers if isinstance(layer, GPT2Block)):
        layers |= {
            f"h.{index}.ln_1": block.attention_norm,
            f"h.{index}.attn.c_attn": block.attention.query_key_value,
            f"h.{index}.attn.c_proj": block.attention.merge_heads,
            f"h.{index}.ln_2": block.feed_forward_norm,
            f"h.{index}.mlp.c_fc": block.expand,
            f"h.{index}.mlp.c_proj": block.contract,
        }
    variables = {"wte.weight": embedding.token_vectors, "wpe.weight": embedding.position_vectors}
    for name, layer in layers.items():
        variables[f"{name}.weight"], variables[f"{name}.bias"] = layer.weights
    return variables


def read_gpt2(source: str) -> tuple[GPT2Shape, dict[str, np.ndarray], Path]:
    """The model's sizes, its arrays under the names of model.safetensors, and the file that held them."""
    folder = Path(source).expanduser()
    if not (source and folder.is_dir()) or (folder / "model.safetensors").is_file():
        path = fetch_file(source, "model.safetensors")
        published = read_safetensors(path)
    elif (path := folder / "tf_model.h5").is_file():
        published = _read_tensorflow(path)
    elif indexes := sorted(folder.glob("*.ckpt*.index")):
        if len(indexes) > 1:
            raise InputError(
                f"{folder} has {len(indexes)} checkpoints. Keep only the one to be loaded there."
            )
        published = _read_tensorflow(path := indexes[0])
    else:
        raise InputError(f"The folder {folder} has no model.safetensors, tf_model.h5 or model.ckpt.index.")

    arrays = {}
    for name, array in published.items():
        if (usual := _usual_name(name)) in arrays:
            raise InputError(f"The weights in {path} hold {usual} twice.")
        if not _CONSTANTS.fullmatch(usual):
            # TensorFlow's forms give dense biases and kernels a leading axis of one.
            extra_axis = array.ndim == (2 if usual.endswith("bias") else 3) and len(array) == 1
            arrays[usual] = array[0] if extra_axis else array
    arrays.pop("lm_head.weight", None)  # It predicts the next token, which an encoder never does.
    return _read_shape(source, arrays, path), arrays, path


def _usual_name(name: str) -> str:
    """'x/transformer/h_._0/ln_1/gamma:0' and 'model/h0/ln_1/g' are both 'h.0.ln_1.weight'."""
    dotted = re.sub(r"\bh(?:_\._)?(\d+)\b", r"h.\1", name.removesuffix(":0")).replace("/", ".")
    if not (own := re.search(r"\b(h\.\d+|wte|wpe|ln_f)\b.*", dotted)):
        return name
    layer, _, last = own[0].rpartition(".")
    return f"{layer}.{_LAST_PARTS.get(last, last)}" if layer else f"{last}.weight"


def _read_tensorflow(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an .h5 file, or of the checkpoint that has this .index file."""
    try:
        if path.suffix == ".index":
            reader = tf.train.load_checkpoint(str(path.with_suffix("")))
            return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
        with h5py.File(path, "r") as file:
            names: list[str] = []
            file.visit(names.append)
            return {name: file[name][()] for name in names if isinstance(file[name], h5py.Dataset)}
    except (OSError, tf.errors.OpError, ValueError, IndexError, RuntimeError) as error:
        raise InputError(f"{path} could not be read as weights ({error}). Fetch it again.") from error


def _read_shape(source: str, arrays: dict[str, np.ndarray], origin: Path) -> GPT2Shape:
    folder = Path(source).expanduser()
    if folder.is_dir():
        path = next((p for p in (folder / "config.json", folder / "hparams.json") if p.is_file()), None)
    else:
        path = fetch_file(source, "config.json")
    if path is None:
        # Only the number of heads can't be seen in the arrays, and the published model's is known.
        if "wte.weight" in arrays and arrays["wte.weight"].shape == (50257, 768):
            return GPT2Shape()
        raise InputError(f"{origin} needs its config.json or hparams.json beside it.")

    config = read_json(path)
    for name, assumed in _ASSUMED.items():
        if config.get(name, assumed) != assumed:
            raise InputError(f"{path} has {name} = {config[name]}, but only GPT-2's {assumed} is supported.")
    try:
        return GPT2Shape(
            vocabulary_size=int(config.get("vocab_size") or config["n_vocab"]),
            positions=int(config.get("n_positions") or config["n_ctx"]),
            width=int(config["n_embd"]),
            blocks=int(config["n_layer"]),
            heads=int(config["n_head"]),
            epsilon=float(config.get("layer_norm_epsilon", 1e-5)),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a GPT-2 model: no usable {error}.") from None


def read_gpt2_tokenizer(source: str) -> str:
    """GPT-2's tokenizer as JSON, which the `tokenizers` library loads without transformers' slow import."""
    from transformers import GPT2Tokenizer

    openai = (Path(source).expanduser() / "encoder.json").is_file()
    names = ("encoder.json", "vocab.bpe") if openai else ("vocab.json", "merges.txt")
    vocabulary_path, merges_path = (fetch_file(source, name) for name in names)
    vocabulary = read_json(vocabulary_path)
    try:
        lines = merges_path.read_text(encoding="utf-8").split("\n")
        merges = [tuple(line.split()) for line in lines if line.strip() and not line.startswith("#version")]
        return GPT2Tokenizer(vocab=vocabulary, merges=merges).backend_tokenizer.to_str()
    except Exception as error:  # The Rust library raises plain Exception.
        raise InputError(f"{vocabulary_path} and {merges_path} do not make a tokenizer ({error}).") from error
