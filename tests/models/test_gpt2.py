import json

import h5py
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from tokenizers import Tokenizer

from retinacast.errors import InputError
from retinacast.models import load_gpt2
from retinacast.models.gpt2 import read_gpt2_tokenizer
from tests.tiny_gpt2 import BLOCKS, CONFIG, HEADS, tiny_arrays, write_tiny_gpt2

TOKENS = np.array([5, 9, 200, 9, 31])


def numpy_gpt2(arrays, tokens):
    """Eqs. 1-7, a head at a time."""

    def dense(x, name):
        return x @ arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    def norm(x, name):
        scaled = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return scaled * arrays[f"{name}.weight"] + arrays[f"{name}.bias"]

    x = arrays["wte.weight"][tokens] + arrays["wpe.weight"][: len(tokens)]
    for block in (f"h.{n}" for n in range(BLOCKS)):
        parts = np.split(dense(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn"), 3, axis=1)
        heads = []
        for q, k, v in zip(*(np.split(part, HEADS, axis=1) for part in parts), strict=True):
            weights = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
            heads.append(weights / weights.sum(1, keepdims=True) @ v)
        x = x + dense(np.hstack(heads), f"{block}.attn.c_proj")
        h = dense(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        x = x + dense(
            0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))), f"{block}.mlp.c_proj"
        )
    return norm(x, "ln_f")


def states(model, tokens, before=0, after=0):
    pad = (before, after)
    mask = np.pad(np.ones(len(tokens), "float32"), pad)
    padded = model({"token_ids": np.pad(tokens, pad, constant_values=7)[None], "mask": mask[None]})
    return padded.numpy()[0, mask > 0]


def write_h5(folder, arrays):
    """As transformers 4.57 writes it."""
    with h5py.File(folder / "tf_model.h5", "w") as file:
        for name, array in arrays.items():
            layer, _, last = name.rpartition(".")
            if "ln_" in layer:
                last = {"weight": "gamma", "bias": "beta"}[last]
            elif layer in ("wte", "wpe"):
                last = "embeddings"
            elif last == "bias":
                array = array[None]
            path = layer.replace(".", "/").replace("h/", "h_._")
            file[f"transformer/tfgpt2_model_1/transformer/{path}/{last}:0"] = array
    (folder / "config.json").write_text(json.dumps(CONFIG))


def write_checkpoint(folder, arrays):
    """As OpenAI published it."""
    named = {}
    for name, array in arrays.items():
        layer, _, last = name.rpartition(".")
        path = "model/" + layer.replace(".", "/").replace("h/", "h")
        if layer in ("wte", "wpe"):
            named[path] = array
        elif last == "bias" or "ln_" in layer:
            named[f"{path}/{'b' if last == 'bias' else 'g'}"] = array
        else:
            named[f"{path}/w"] = array[None]
    tf.raw_ops.SaveV2(
        prefix=str(folder / "model.ckpt"),
        tensor_names=list(named),
        shape_and_slices=[""] * len(named),
        tensors=list(named.values()),
    )
    sizes = {"n_vocab": CONFIG["vocab_size"], "n_ctx": CONFIG["n_positions"]}
    hparams = sizes | {name: CONFIG[name] for name in ("n_embd", "n_head", "n_layer")}
    (folder / "hparams.json").write_text(json.dumps(hparams))


FORMS = [write_tiny_gpt2, write_h5, write_checkpoint]


@pytest.mark.parametrize("write", FORMS)
def test_each_published_form_gives_the_equations_states(write, tmp_path):
    write(tmp_path, tiny_arrays())
    model = load_gpt2(tmp_path)
    for padding in ((0, 0), (0, 3), (2, 1)):
        np.testing.assert_allclose(
            states(model, TOKENS, *padding), numpy_gpt2(tiny_arrays(), TOKENS), atol=1e-4
        )


@pytest.mark.parametrize("write", FORMS)
def test_every_name_and_shape_is_accounted_for(write, tmp_path):
    arrays = tiny_arrays()
    arrays["h.2.ln_1.bias"] = arrays.pop("h.1.ln_1.bias")
    arrays["h.0.mlp.c_fc.weight"] = arrays["h.0.mlp.c_fc.weight"].T.copy()
    write(tmp_path, arrays)
    with pytest.raises(
        InputError, match=r"missing \(h.1.ln_1.bias.*over \(h.2.ln_1.bias.*shape \(h.0.mlp.c_fc"
    ):
        load_gpt2(tmp_path)


def test_the_first_blocks_are_the_model_whose_later_blocks_add_nothing(tmp_path):
    arrays = {
        name: array * (not ("h.1" in name and "c_proj" in name)) for name, array in tiny_arrays().items()
    }
    first = load_gpt2(write_tiny_gpt2(tmp_path / "whole"), first_blocks=1)
    zeroed = load_gpt2(write_tiny_gpt2(tmp_path / "zeroed", arrays))
    np.testing.assert_allclose(states(first, [3, 9, 4]), states(zeroed, [3, 9, 4]), atol=1e-5)
    with pytest.raises(InputError, match="first 3 blocks of a GPT-2 that has 2"):
        load_gpt2(tmp_path / "whole", first_blocks=3)


def test_a_language_models_prefix_masks_and_head_are_understood(tmp_path):
    arrays = {f"transformer.{name}": array for name, array in tiny_arrays().items()}
    extras = {"transformer.h.0.attn.bias": np.ones((1, 1, 4, 4)), "lm_head.weight": np.ones((3, 3))}
    write_tiny_gpt2(tmp_path)
    safetensors.numpy.save_file(arrays | extras, tmp_path / "model.safetensors")
    np.testing.assert_allclose(
        states(load_gpt2(tmp_path), TOKENS), numpy_gpt2(tiny_arrays(), TOKENS), atol=1e-4
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no model.safetensors, tf_model.h5"),
        ({"model.safetensors": "cut short"}, "could not be read as weights"),
        ({"tf_model.h5": "cut short"}, "could not be read as weights"),
        ({"model.ckpt.index": "cut short"}, "could not be read as weights"),
    ],
)
def test_a_folder_without_usable_weights_is_refused(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_gpt2(tmp_path)


def test_a_variant_that_would_load_and_be_wrong_is_refused(tmp_path):
    write_tiny_gpt2(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"activation_function": "relu"}))
    with pytest.raises(InputError, match="activation_function = relu"):
        load_gpt2(tmp_path)


def test_the_real_weights_give_the_reference_states(shared, downloaded):
    model = downloaded(load_gpt2, "openai-community/gpt2")
    tokenizer = Tokenizer.from_str(downloaded(read_gpt2_tokenizer, "openai-community/gpt2"))
    for case in json.loads((shared / "reference" / "gpt2_states.json").read_text()):
        assert tokenizer.encode(case["text"]).ids == case["token_ids"]
        for padding in ((0, 0), (0, 4), (3, 0)):
            last = states(model, np.array(case["token_ids"]), *padding)[-1]
            np.testing.assert_allclose(last, case["last_token_state"], atol=1e-3, rtol=0)
