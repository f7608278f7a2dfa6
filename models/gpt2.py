"""GPT-2 (Radford et al., 2019) as a functional model: the paper's contextualised keyword encoder."""

import dataclasses
from pathlib import Path

import keras

from retinacast.errors import InputError
from retinacast.layers.gpt2_block import GPT2Block
from retinacast.layers.gpt2_embedding import GPT2Embedding
from retinacast.models.gpt2_files import GPT2Shape, read_gpt2
from retinacast.models.hub import assign_weights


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
    assign_weights(published_names(model), arrays, origin)
    return model


def with_first_blocks(shape: GPT2Shape, count: int) -> GPT2Shape:
    """A count of 0 stands for all."""
    if not 0 <= count <= shape.blocks:
        raise InputError(f"Can't keep the first {count} blocks of a GPT-2 that has {shape.blocks}.")
    return dataclasses.replace(shape, blocks=count or shape.blocks)


def published_names(model: keras.Model) -> dict[str, keras.Variable]:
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
