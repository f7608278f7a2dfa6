import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from scipy.special import erf, expit, softmax

from retinacast.backend import keras
from retinacast.errors import InputError
from retinacast.models.encoders import build_image_encoder, vit
from tests.models.encoders.test_encoders import fingerprint, pictures

MEAN, STD = [0.3, 0.4, 0.5], [0.2, 0.3, 0.6]
SIZES = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 4}
CONFIGS = {
    "vit": {"model_type": "vit", "intermediate_size": 20, "layer_norm_eps": 0.1},
    "dinov2": {"model_type": "dinov2"},
    "swiglu": {"model_type": "dinov2", "use_swiglu_ffn": True},
    "registers": {"model_type": "dinov2_with_registers", "num_register_tokens": 2},
    "mae": {"architecture": "vit_tiny_patch4_12"},
    "timm registers": {"architecture": "vit_tiny_patch4_reg2_dinov2", "model_args": {"in_chans": 3}},
}
IMAGES = np.random.default_rng(0).uniform(0, 255, (2, 12, 12, 3)).astype("float32")


@pytest.fixture(autouse=True)
def _tinier(monkeypatch):
    monkeypatch.setitem(vit._TIMM_SIZES, "tiny", (12, 2, 3))


def write_vit(folder, kind):
    """Write a model under its publisher's names, and return its features of IMAGES, worked out in NumPy."""
    rng, arrays, config = np.random.default_rng(1), {}, CONFIGS[kind]
    timm, vit = "architecture" in config, kind == "vit"

    def new(name, *shape):
        arrays["vit." * vit + name] = array = rng.normal(0, 0.4, shape).astype("float32")
        return array

    def dense(name, x, units):
        return x @ new(f"{name}.weight", units, x.shape[-1]).T + new(f"{name}.bias", units)

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + (0.1 if vit else 1e-6))
        return x * new(f"{name}.weight", 12) + new(f"{name}.bias", 12)

    def scaled(at, half, x):
        name = f"ls{half}.gamma" if timm else f"layer_scale{half}.lambda1"
        return x if kind in ("vit", "mae") else x * new(at + name, 12)

    def leading(name, count):
        return new(name, 1, count, 12).repeat(2, 0)

    name = "patch_embed.proj" if timm else "embeddings.patch_embeddings.projection"
    pixels = ((IMAGES / 255 - MEAN) / STD).reshape(2, 3, 4, 3, 4, 3)
    x = np.einsum("briujc,wcij->bruw", pixels, new(f"{name}.weight", 12, 3, 4, 4)).reshape(2, 9, 12)
    x += new(f"{name}.bias", 12)
    class_token = leading("cls_token" if timm else "embeddings.cls_token", 1)
    if kind == "timm registers":
        x = np.concatenate([class_token, leading("reg_token", 2), x + new("pos_embed", 1, 9, 12)], 1)
    else:
        positions = new("pos_embed" if timm else "embeddings.position_embeddings", 1, 10, 12)
        x = np.concatenate([class_token, x], 1) + positions
    if kind == "registers":
        x = np.concatenate([x[:, :1], leading("embeddings.register_tokens", 2), x[:, 1:]], 1)
    for at in (f"{'blocks' if timm else 'encoder.layer'}.{index}." for index in range(2)):
        y = norm(at + ("layernorm_before" if vit else "norm1"), x)
        if timm:
            q, k, v = np.split(dense(at + "attn.qkv", y, 36), 3, -1)
        else:
            q, k, v = (dense(f"{at}attention.attention.{part}", y, 12) for part in ("query", "key", "value"))
        heads = [softmax(q[..., h] @ k[..., h].mT / 2, -1) @ v[..., h] for h in np.arange(12).reshape(3, 4)]
        y = dense(at + ("attn.proj" if timm else "attention.output.dense"), np.concatenate(heads, -1), 12)
        x = x + scaled(at, 1, y)
        y = norm(at + ("layernorm_after" if vit else "norm2"), x)
        if kind == "swiglu":
            gate, y = np.split(dense(at + "mlp.weights_in", y, 64), 2, -1)
            y = dense(at + "mlp.weights_out", gate * expit(gate) * y, 12)
        else:
            y = dense(at + ("intermediate.dense" if vit else "mlp.fc1"), y, 20 if vit else 48)
            y = dense(at + ("output.dense" if vit else "mlp.fc2"), y * (1 + erf(y / 2**0.5)) / 2, 12)
        x = x + scaled(at, 2, y)
    x = norm("norm" if timm else "layernorm", x)

    for unused in ("mask_token", "decoder_blocks.0.norm1.bias") if timm else ("pooler.dense.bias",):
        new(unused, 12)
    save_file(arrays, folder / "model.safetensors")
    if timm:
        write(folder / "config.json", config | {"pretrained_cfg": {"mean": MEAN, "std": STD}})
    else:
        write(folder / "config.json", SIZES | config)
        write(folder / "preprocessor_config.json", {"image_mean": MEAN, "image_std": STD})
    return np.concatenate([x[:, 0], x[:, -9:].mean(1)], -1)


def write(path, value):
    path.write_text(json.dumps(value))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_folder_gives_the_features_of_numpy_after_saving(tmp_path, kind):
    expected = write_vit(tmp_path, kind)
    build_image_encoder(str(tmp_path), 12).save(tmp_path / "encoder.keras")
    encoder = keras.saving.load_model(tmp_path / "encoder.keras")
    np.testing.assert_allclose(encoder(IMAGES), expected, atol=1e-4)
    assert encoder.get_layer("feature_map").output.shape == (None, 3, 3, 12)
    assert encoder.get_layer("final_patches").output.shape == (None, 9, 12)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_weights_in_half_precision_are_read(tmp_path, dtype):
    expected, path = write_vit(tmp_path, "dinov2"), tmp_path / "model.safetensors"
    save_file({name: array.astype(dtype) for name, array in load_file(path).items()}, path)
    np.testing.assert_allclose(build_image_encoder(str(tmp_path), 12)(IMAGES), expected, atol=0.03)


def test_an_untrained_one_needs_no_weights_file(tmp_path):
    write_vit(tmp_path, "vit")
    (tmp_path / "model.safetensors").unlink()
    assert build_image_encoder(str(tmp_path), 20, None).output.shape == (None, 24)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {"model_type": "swin"}, "describes 'swin'"),
        ("config.json", {"architecture": "vit_base_patch16_clip_224"}, "describes 'vit_base_patch16_clip"),
        ("config.json", {"model_type": "dinov2"}, "hidden_size: Field required"),
        ("config.json", SIZES | {"model_type": "dinov2", "hidden_act": "relu"}, "only gelu"),
        ("config.json", SIZES | {"model_type": "dinov2", "num_hidden_layers": 1}, "18 left over"),
        ("config.json", SIZES | {"model_type": "dinov2", "patch_size": 5}, "multiple of 5.*Try 10 or 15"),
        ("config.json", {"architecture": "vit_tiny_patch4_12", "model_args": {"num_heads": 1}}, "num_heads"),
        ("config.json", [], "JSON object"),
        ("preprocessor_config.json", {}, "image_mean"),
        ("preprocessor_config.json", {"do_rescale": False}, "1/255"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(tmp_path, file, content, message):
    write_vit(tmp_path, "dinov2")
    write(tmp_path / file, content)
    with pytest.raises(InputError, match=message):
        build_image_encoder(str(tmp_path), 12)


# `fingerprint` of what transformers 5.27.1 (torch 2.10.0) gives the first of `pictures(112)`.
# fmt: off
REFERENCE = {
    "google/vit-base-patch16-224": [
        -8.3002, -1.212, 4.2151, -7.0888, 1.6208, 3.4728, 5.4583, 4.4197,
        -6.2262, -2.2104, 4.3622, -7.4009, 6.3875, 4.0003, 2.6665, 0.8444,
    ],
    "facebook/dinov2-base": [
        -9.14, -4.4878, -12.4342, -5.2847, -2.4998, -12.0772, -13.0999, -12.0107,
        3.2802, -6.1415, 4.2794, 1.1903, -7.5372, -10.8829, -2.2686, -0.9155,
    ],
}
# fmt: on


@pytest.mark.slow
@pytest.mark.parametrize("name", REFERENCE)
def test_a_model_on_the_hub_gives_the_features_of_transformers(downloaded, name):
    features = downloaded(build_image_encoder, name, 112)(pictures(112))
    np.testing.assert_allclose(fingerprint(features[0]), REFERENCE[name], atol=2e-3)
