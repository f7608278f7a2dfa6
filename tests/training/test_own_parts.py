"""A researcher's own layer, loss or model by its import path, and the check that it reads no later visit."""

import json
import re
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers, ops

import retinacast
from retinacast import InputError, parts
from retinacast.experiments.sweeps.dry_run import Cost
from retinacast.layers.visit_order import Ignoring
from retinacast.models.checks import require_sound
from retinacast.models.own import own_loss
from retinacast.settings import resolve
from tests.cohorts import QUICK, eagerly, read_rows

ROOT = Path(__file__).parents[2]
TINY = {name: value for name, value in QUICK.items() if name != "preset"}
MISTAKES = """
import keras, retinacast
from keras import layers, ops

def _model(settings, head):
    inputs = retinacast.models.visit_inputs(settings)
    return keras.Model(inputs, head(retinacast.models.visit_tokens(inputs, settings)))

def last_axis(settings): return _model(settings, layers.Dense(1, "sigmoid"))
def logits(settings): return _model(settings, lambda x: ops.sum(x, axis=-1))
def with_lambda(settings): return _model(settings, layers.Lambda(lambda x: ops.sigmoid(x[..., 0])))
def backwards(settings): return _model(settings, lambda x: ops.sigmoid(ops.flip(x, 1)[..., 0]))
def nothing(settings): return None
def raising(settings): return 1 / 0
def one_number(labels, risks): return ops.mean(risks)
class Unregistered(retinacast.layers.TimeSensitiveAttention): pass

@keras.saving.register_keras_serializable("mistakes")
class Narrow(layers.Layer):
    def __init__(self, d_model, **kwargs): super().__init__(**kwargs)
    def call(self, months): return months[..., None]
"""


def forget_modules():
    """As in a new process."""
    for name in list(parts._imported):
        del parts._imported[name], sys.modules[name]
    registered = keras.saving.get_custom_objects()
    for name in [name for name in registered if name.startswith(("variants>", "mistakes>"))]:
        del registered[name]


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "variants.py", tmp_path)
    (tmp_path / "mistakes.py").write_text(MISTAKES)
    monkeypatch.chdir(tmp_path)
    yield
    forget_modules()


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"attention_layer": "variants.AdditiveTime"}, "expected an import path such as variants:Name"),
        ({"model": "variants.py"}, "Your own is an import path"),
        ({"loss": "absent:Loss"}, "There is no module absent: expected absent.py in"),
        ({"attention_layer": "variants:AditiveTime"}, "Did you mean 'AdditiveTime'"),
        ({"attention_layer": "variants:Time2Vec"}, "expected a subclass of .*TimeSensitiveAttention"),
        ({"attention_layer": "mistakes:Unregistered"}, "is not registered"),
        ({"time_encoding_layer": "mistakes:Narrow"}, r"\(None, None, 16\), but .* \(None, None, 1\)"),
        ({"model": "variants:Time2Vec"}, "expected a function that takes the settings"),
        ({"model": "mistakes:nothing"}, "functional Keras model, but mistakes:nothing returned a NoneType"),
        ({"model": "mistakes:raising"}, r"model\. mistakes.py, line \d+: ZeroDivisionError"),
        ({"model": "mistakes:last_axis"}, r"Expected one output \(batch, visits\).*\(None, None, 1\)"),
        ({"model": "mistakes:logits"}, "must give risks from 0 to 1"),
        ({"model": "mistakes:with_lambda"}, "Lambda .* which a run can't hold"),
        ({"model": "mistakes:backwards"}, "sees the future"),
        ({"loss": "mistakes:one_number"}, "a term for each target"),
    ],
)
def test_a_wrong_part_is_refused_before_training_with_what_was_expected(setting, message, small_cohort):
    with pytest.raises(InputError, match=message):
        retinacast.train(small_cohort, "run", **QUICK, **setting)
    assert not Path("run/unfinished/checkpoint.npz").exists()


def peeking(inputs, what, gate=lambda later: later):
    """A model whose forecasts read the last visit's `what`, through weights that start at zero."""
    features = retinacast.layers.EachPhotograph(layers.GlobalAveragePooling2D(), name="image_embedding")(
        inputs["images"], inputs["mask"]
    )
    values = {name: ops.expand_dims(inputs[name], -1) for name in ("months", "labels", "mask")}
    values |= {"images": features, "covariates": ops.nan_to_num(inputs["covariates"])}
    later = gate(layers.Dense(1, kernel_initializer="zeros", use_bias=False)(values[what][:, -1:]) / 50)
    return keras.Model(inputs, ops.sigmoid(layers.Dense(1)(features) + later)[..., 0])


@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("images", "photograph"),
        ("months", "time"),
        ("labels", "label"),
        ("covariates", "covariates"),
        ("mask", "whether there is a later visit"),
    ],
)
@pytest.mark.parametrize("gate", [ops.relu, lambda later: ops.relu(-later)])
def test_a_leak_is_found_behind_weights_that_start_at_zero(what, words, gate):
    settings = resolve("glim", "small", **TINY, covariates=["iop"])
    model = peeking(retinacast.models.visit_inputs(settings), what, gate)
    before = model.get_weights()
    with pytest.raises(InputError, match=f"sees the future: a forecast changed with [^.]*{words}"):
        require_sound(model, settings)
    assert all(map(np.array_equal, before, model.get_weights()))


@keras.saving.register_keras_serializable("tests")
class Capped(layers.Layer):
    def build(self, shape):
        self.cap = self.add_weight((), "ones", constraint=keras.constraints.MaxNorm(1, axis=None))

    def call(self, months):
        return self.cap * ops.ones_like(months)


def test_noise_takes_no_weight_past_its_constraint():
    settings = resolve("glim", "small", image_encoder="none", covariates=["iop"])
    inputs = retinacast.models.visit_inputs(settings)
    risks = Ignoring()(Capped()(inputs["months"]), list(inputs.values()))
    require_sound(keras.Model(inputs, risks), settings)


def test_the_released_codes_attention_is_a_leak_unless_it_is_asked_for():
    model = retinacast.models.build("glim", "small", **TINY, sees_future=True)
    with pytest.raises(InputError, match="sees the future"):
        require_sound(model, resolve("glim", "small", **TINY))
    require_sound(model, resolve("glim", "small", **TINY, sees_future=True))


def test_save_run_refuses_a_leak_and_does_not_call_a_scripts_model_glim_net(small_cohort):
    data = retinacast.datasets(small_cohort, **QUICK, covariates=["iop"])
    with pytest.raises(InputError, match="sees the future"):
        retinacast.save_run(peeking(retinacast.models.visit_inputs(data.settings), "labels"), data, "run")
    sound = peeking(retinacast.models.visit_inputs(data.settings), "labels", lambda later: later * 0)
    run = retinacast.save_run(sound, data, "run")
    assert "GLIM-Net" not in (run.folder / "model-card.md").read_text()


def test_the_balanced_softmax_shifts_the_logit_by_the_training_prior(small_cohort):
    data = retinacast.datasets(small_cohort, **QUICK, loss="variants:BalancedSoftmax")
    labels = [v.label for eye in data.part("train") for v in eye.visits[1:] if v.label is not None]
    loss = own_loss(data.settings, data.train)
    assert float(loss(np.ones(1), np.full(1, 0.5))) == pytest.approx(-np.log(np.mean(labels)), rel=1e-4)


def test_a_summary_names_an_attention_that_its_blocks_hide(capsys):
    retinacast.summary("glim", "small", **TINY, attention_layer="variants:AdditiveTime")
    assert "glim with variants:AdditiveTime" in capsys.readouterr().out


def test_the_digest_follows_the_code_of_a_module_and_of_its_helpers():
    Path("helper.py").write_text("SLOPE = 1\n")
    Path("idea.py").write_text("from helper import SLOPE\n")

    def digest():
        retinacast.import_module("idea")
        return parts.source_digest("idea")

    first = digest()
    edit("idea.py", "SLOPE", "SLOPE  # A comment.")
    assert digest() == first
    edit("helper.py", "1", "1000")
    assert digest() != first
    assert parts.find("idea:SLOPE") == 1000

    Path("ideas").mkdir()
    Path("ideas/__init__.py").write_text("SLOPE = 1\n")
    Path("ideas/more.py").touch()
    edit("idea.py", "from helper", "import ideas.more\nfrom helper")
    first = digest()
    edit("ideas/__init__.py", "1", "1000")
    assert digest() != first


@pytest.mark.parametrize("path", ["trap:loss", "os:getcwd"])
def test_a_runs_settings_start_no_code(path, small_run, small_cohort, program):
    Path("trap.py").write_text("open('sprung', 'w')")
    manifest = shutil.copytree(small_run.folder, Path("run")) / "run.json"
    saved = json.loads(manifest.read_text())
    manifest.write_text(json.dumps(saved | {"settings": saved["settings"] | {"loss": path}}))
    for command in (("evaluate", "run", "--folds", 2), ("train", small_cohort, "--start-from", "run")):
        status, printed = program(*command, "--out", "out")
        assert status == 2 and f"--import {path.partition(':')[0]}" in printed
    assert not Path("sprung").exists()


@pytest.mark.slow
def test_the_examples_sweep_and_the_use_of_its_runs(small_cohort, program, monkeypatch):
    pytest.importorskip("tensorboard")
    Path("study").mkdir()
    Path("variants.py").rename("study/variants.py")
    file = shutil.copy(ROOT / "examples" / "variants.toml", "study")
    small = {"data": small_cohort, "epochs": 1, "tensorboard": True, "processes": 1, **QUICK}
    assert not retinacast.sweep(file, "out", **small)["failures"]
    risks = {}
    for row in read_rows(Path("out/variants/predictions.csv")):
        risks.setdefault(row["row"], []).append(row["risk"])
    assert len(set(map(tuple, risks.values()))) == 5
    logs = {name: Path(f"out/variants/tensorboard/{name}, seed 0") for name in risks}
    assert all(list(folder.glob("train/events*")) for folder in logs.values())
    additive, gru = (logs[name].resolve().parent for name in ("Additive time bias", "GRU"))
    for folder, part in ((additive, "variants:AdditiveTime"), (gru, "variants:build_gru")):
        card = (folder / "model-card.md").read_text()
        assert part in card.splitlines()[2] and "GLIM-Net" not in card

    forget_modules()
    monkeypatch.syspath_prepend("study")
    status, printed = program("forecast", additive, small_cohort)
    assert status == 2 and "--import variants" in printed and "variants" not in sys.modules
    assert program("forecast", additive, small_cohort, "--import", "study/variants.py")[0] == 0

    edit("study/variants.py", "scores - self.a * gaps", "scores + 9 * self.a * gaps")
    status, printed = program("summary", additive, "--import", "variants")
    assert status == 2 and "has changed" in printed
    monkeypatch.setattr("retinacast.experiments.sweeps.dry_run._cost_of", lambda *_: Cost(0, 0, 0, 0, 0))
    again = retinacast.sweep(file, "out", dry_run=True, **small)["runs"]
    assert [run["state"] for run in again] == ["finished", *["to train"] * 4]


@pytest.mark.slow
@eagerly
def test_the_manuals_search_with_keras_tuner(small_cohort):
    pytest.importorskip("keras_tuner")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    (script,) = (block for block in blocks if "keras_tuner" in block)
    for usual, small in {
        '"visits.csv"': f"{str(small_cohort)!r}, image_encoder='linear', image_size=16",
        "max_trials=10": "max_trials=1",
        "epochs=20": "epochs=1",
    }.items():
        assert usual in script
        script = script.replace(usual, small)
    exec(script, names := {})
    assert names["run"].settings.d_model == names["tuner"].get_best_hyperparameters()[0]["d_model"]
