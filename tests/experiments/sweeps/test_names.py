"""Run names, which decide what is trained again."""

import os
from pathlib import Path

import pytest

from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.names import job_for
from retinacast.files import write_json
from retinacast.settings import resolve


def name(settings, out=Path("out")):
    return job_for(settings, "data", out).name


def as_released(settings):
    newer = ("centre_pixels", "cnn_initializer", "cnn_momentum", "head_activation", "dropout_on", "l2_rule")
    return settings.model_copy(update={key: type(settings).model_fields[key].default for key in newer})


@pytest.mark.parametrize(
    ("model", "preset", "released"),
    [
        ("glim", "paper", "glim-976554cae6e9"),
        ("glim", "small", "glim-cf956cbc0595"),
        ("c-glim", "paper", "c-glim-e6ca05e7307e"),
        ("deepgf", "paper", "deepgf-b05a623c4a6b"),
        ("carry-forward", "default", "carry-forward-82739ef7320e"),
    ],
)
def test_new_settings_at_their_defaults_keep_the_names_that_release_0_1_gave(model, preset, released):
    settings = resolve(model, preset)
    assert name(as_released(settings)) == released
    assert (name(settings) == released) == (preset != "paper")  # That preset is now another model.


@pytest.mark.parametrize(
    ("setting", "value", "file"),
    [
        ("encoder_weights", "vgg.h5", "vgg.h5"),
        ("encoder_weights", "vgg", "vgg/model.safetensors"),
        ("gpt2_weights", "gpt2", "gpt2/model.safetensors"),
        ("gpt2_weights", "gpt2", "gpt2/vocab.json"),
        ("image_encoder", "vit", "vit/config.json"),
    ],
)
def test_a_name_follows_the_content_of_local_weights(setting, value, file, tmp_path):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    names = []
    for content in ("one", "two", "one"):
        (tmp_path / file).write_text(content)
        names.append(name(resolve("captioner", "paper", **{setting: tmp_path / value})))
    assert names[0] == names[2] != names[1]


def test_a_run_of_release_0_1_on_local_weights_is_kept_until_they_change(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (weights := Path("weights.safetensors")).write_text("one")
    settings = as_released(resolve("glim", "paper", image_encoder="resnet18", encoder_weights=weights))
    released = Job(tmp_path, "glim-d46f26a48ebf")
    assert name(settings, tmp_path) != released.name
    write_json(order := released.folder / "order.json", {})
    assert name(settings, tmp_path) == released.name
    weights.write_text("two")
    os.utime(weights, (order.stat().st_mtime + 2,) * 2)
    assert name(settings, tmp_path) != released.name
