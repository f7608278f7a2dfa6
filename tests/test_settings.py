import re
from pathlib import Path

import pytest

from retinacast.errors import InputError
from retinacast.settings import (
    MODELS,
    combine,
    manual,
    parse_assignments,
    resolve,
    validate,
)


def test_arguments_win_over_the_file_and_the_file_over_the_preset(tmp_path):
    (config := tmp_path / "mine.toml").write_text('model = "c-glim"\npreset = "paper"\nepochs = 7\nseed = 3')
    settings = combine(None, None, config, parse_assignments(["seed=4", "covariates=iop, age"]))
    assert (settings.model, settings.d_model, settings.epochs, settings.seed) == ("c-glim", 512, 7, 4)
    assert settings.covariates == ("iop", "age")


@pytest.mark.parametrize(
    ("model", "preset", "overrides", "message"),
    [
        ("glimm", "default", {}, "Unknown model 'glimm'. Did you mean 'glim'"),
        ("glim", "huge", {}, "Unknown preset 'huge'. Choose from: default, paper, small"),
        ("glim", "default", {"epoch": 3}, "setting 'epoch'. Did you mean 'epochs'"),
        ("glim", "default", {"epochs": "many"}, "epochs = 'many'"),
        ("glim", "default", {"learning_rate": "nan"}, "learning_rate = 'nan'"),
        ("glim", "default", {"model": "c-glim"}, "model is given both as 'glim' and as 'c-glim'"),
        ("glim", "default", {"image_size": 50}, "multiple of 14, and got 50. Try 42 or 56"),
        ("glim", "default", {"covariates": "iop,IOP"}, "a column twice"),
        ("glim", "paper", {"heads": 7}, r"d_model \(512\) must be a multiple of heads \(7\)"),
        ("glim", "paper", {"stage_shares": "1,0.5"}, "as many stage_shares as stage_learning_rates"),
    ],
)
def test_a_wrong_setting_is_named(model, preset, overrides, message):
    with pytest.raises(InputError, match=message):
        resolve(model, preset, **overrides)


@pytest.mark.parametrize("model", ["glim", "c-glim", "captioner"])
@pytest.mark.parametrize("preset", ["default", "paper", "small"])
def test_saved_settings_read_back_the_same(model, preset):
    settings = resolve(model, preset)
    assert validate(settings.model_dump(mode="json")) == settings


def test_a_setting_that_can_have_no_effect_brings_a_warning(capsys):
    resolve("glim", "paper", learning_rate=0.1, augment=True)
    resolve("glim", "default", learning_rate=0.1, augment=True)
    assert capsys.readouterr().err.splitlines() == [
        "Warning: the setting learning_rate has no effect, since it applies only when "
        "the schedule is not staged.",
        "Warning: the setting augment has no effect, since it applies only when an image encoder is trained.",
    ]


def test_the_manual_is_current():
    page = (Path(__file__).parents[1] / manual.PAGE).read_text(encoding="utf-8")
    assert page == manual.with_current_tables(page), "Run: python -m retinacast.settings.manual"
    named = {name for entry in MODELS.values() for name in entry.kind.model_fields}
    assert named - set(re.findall(r"^\| `(\w+)`", page, re.MULTILINE)) == {"model"}


@pytest.mark.parametrize("model", MODELS)
def test_no_preset_depends_on_the_processor(model):
    assert {resolve(model, preset).precision for preset in MODELS[model].presets} == {"float32"}
