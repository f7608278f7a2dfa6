"""The precision `auto`, on processors that are said to have bfloat16 or to lack it."""

import json

import keras
import numpy as np
import pytest

import retinacast
from retinacast.data.records import Photograph
from retinacast.experiments.sweeps.experiment import find, load
from retinacast.experiments.sweeps.names import job_for
from retinacast.experiments.sweeps.plan import plan_rows
from retinacast.features import Encoded, embedded
from retinacast.forecasting.forecaster import Forecaster
from retinacast.models.encoders.vit import build_vit
from retinacast.settings import precision, resolve


@pytest.fixture
def machine(monkeypatch):
    def become(bfloat16, gpus=0):
        monkeypatch.setattr(precision, "has_fast_bfloat16", lambda: bfloat16)
        monkeypatch.setattr(precision, "nvidia_gpus", lambda: gpus)

    return become


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    """The folder of a DINOv2 of one narrow block, without weights."""
    folder = tmp_path_factory.mktemp("vit")
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1, "patch_size": 8}
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", **sizes}))
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    return str(folder)


@pytest.mark.parametrize(
    ("model", "preset", "overrides", "expected"),
    [
        ("glim", "default", {}, "bfloat16"),
        ("captioner", "default", {}, "bfloat16"),
        ("glim", "small", {"cnn_width": 32}, "bfloat16"),
        ("glim", "small", {"cnn_width": 16}, "float32"),
        ("glim", "small", {"cnn_width": 16, "stem_stride": 1}, "bfloat16"),
        ("glim", "small", {"cnn_width": 8, "stem_stride": 1}, "float32"),
        ("glim", "paper", {"precision": "auto"}, "bfloat16"),
        ("glim", "paper", {}, "float32"),
        ("glim", "small", {}, "float32"),
        ("captioner", "small", {}, "float32"),
        ("carry-forward", "default", {}, "float32"),
        ("glim", "default", {"image_encoder": "mine.keras"}, "float32"),
        ("glim", "default", {"precision": "float32"}, "float32"),
        ("glim", "default", {"mixed_precision": False}, "float32"),
    ],
)
def test_auto_is_bfloat16_only_for_a_large_encoder_on_a_processor_that_has_it(
    model, preset, overrides, expected, machine
):
    settings = resolve(model, preset, **overrides)
    machine(bfloat16=True)
    assert precision.settled(settings).precision == expected
    for other in ({"bfloat16": False}, {"bfloat16": True, "gpus": 1}):
        machine(**other)
        assert precision.settled(settings).precision == "float32"


def test_a_sweeps_runs_are_named_by_the_precision_that_they_get(machine, tmp_path):
    def name(bfloat16, **overrides):
        machine(bfloat16)
        row = plan_rows(load(find("glim-table4")), "default", [0], overrides)[-1]
        return job_for(row.settings[0], "data", tmp_path).name

    assert name(True) == name(False, precision="bfloat16") != name(False) == name(True, precision="float32")


@pytest.mark.parametrize("began_with_bfloat16", [False, True])
def test_a_sweep_finds_the_runs_that_another_machine_began(
    began_with_bfloat16, machine, small_cohort, tmp_path
):
    def runs(bfloat16, **overrides):
        machine(bfloat16)
        listed = retinacast.sweep(
            "glim-table4", tmp_path, data=small_cohort, preset="default", dry_run=True, **overrides
        )
        return [run["run"] for run in listed["runs"]]

    begun, others = runs(began_with_bfloat16), runs(not began_with_bfloat16)
    (tmp_path / "runs" / begun[-1]).mkdir(parents=True)
    assert runs(not began_with_bfloat16) == begun != others
    assert (
        runs(began_with_bfloat16, precision="float32" if began_with_bfloat16 else "bfloat16")[-1]
        == others[-1]
    )


def test_a_sweep_keeps_every_begun_run_though_its_rows_differ_in_precision(machine, small_cohort, tmp_path):
    def runs(bfloat16):
        machine(bfloat16)
        listed = retinacast.sweep("glim-table4", tmp_path, data=small_cohort, preset="default", dry_run=True)
        return [run["run"] for run in listed["runs"]]

    plain, halved = runs(False), runs(True)
    mixed = [*halved[:-3], *plain[-3:]]  # A row has three seeds.
    for name in mixed:
        (tmp_path / "runs" / name).mkdir(parents=True)
    assert runs(True) == runs(False) == mixed != halved


@pytest.mark.parametrize("count", [1, 3, 9])
def test_in_bfloat16_every_batch_has_one_size_so_that_no_photograph_depends_on_the_others(count, monkeypatch):
    # It stands in for oneDNN, which rounds by the size of the batch.
    monkeypatch.setattr(
        "retinacast.features.graph_function", lambda *_: lambda pixels: pixels[:, 0, 0, 0] + len(pixels)
    )
    function = Encoded("disc", 224, lambda: None, bfloat16=True).function
    made = embedded(function, range(count), lambda n: np.full((224, 224, 3), n), 224)
    assert list(made) == [n + 8 for n in range(count)]


def test_features_in_bfloat16_are_near_the_plain_ones_and_cached_apart(tiny_vit, small_cohort):
    keras.utils.set_random_seed(0)
    encoder = build_vit(tiny_vit, 16, None)
    photographs = [Photograph(path) for path in sorted((small_cohort.parent / "images").iterdir())[:2]]

    def features(bfloat16):
        encoded = Encoded("disc", 16, lambda: encoder, bfloat16)
        encoded.encode(photographs)
        return np.stack(list(encoded.features.values()))

    halved, plain = features(True), features(False)
    assert 1e-4 < np.linalg.norm(halved - plain) / np.linalg.norm(plain) < 0.03
    np.testing.assert_array_equal(features(True), halved)
    assert "bfloat16" not in json.dumps(keras.saving.serialize_keras_object(encoder))


@pytest.mark.slow
def test_a_run_keeps_its_precision_on_another_machine(
    tiny_vit, small_cohort, tmp_path, machine, monkeypatch, capsys
):
    monkeypatch.setattr("retinacast.models.encoders.vit.fetch_file", lambda source, name: None)
    settings = {"image_encoder": tiny_vit, "image_size": 16, "d_model": 16, "epochs": 1}
    machine(bfloat16=True)
    retinacast.train(small_cohort, tmp_path, model="photograph-regression", **settings)

    machine(bfloat16=False)
    run = retinacast.train(small_cohort, tmp_path, model="photograph-regression", **settings)
    assert run.manifest.settings["precision"] == "bfloat16"
    features = np.stack(list(Forecaster.from_run(run).features(run.training_records()[:1]).values()))
    np.testing.assert_array_equal(features, keras.ops.cast(keras.ops.cast(features, "bfloat16"), "float32"))
    with pytest.raises(retinacast.InputError, match="precision was 'bfloat16' and is now 'float32'"):
        retinacast.train(
            small_cohort, tmp_path, model="photograph-regression", precision="float32", **settings
        )

    monkeypatch.setattr("retinacast.forecasting.exporting.formats.write_saved_model", lambda run, path: None)
    note = retinacast.export(run, tmp_path / "export")
    assert "bfloat16" in note.read_text() and "differ slightly" in capsys.readouterr().err
