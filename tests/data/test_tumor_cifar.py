"""Tumor-CIFAR's generator and folder, and training on it."""

import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

import retinacast
from retinacast.data.photographs.augmentation import turned
from retinacast.data.sources import read_visits
from retinacast.data.tumor_cifar import degrade, draw_nodules, paint
from retinacast.errors import DownloadError, InputError
from tests.cohorts import read_rows, write_rows


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    """Smooth random pictures stand in for CIFAR-10's."""
    folder, rng = tmp_path_factory.mktemp("cifar"), np.random.default_rng(0)
    for number in range(400):
        Image.fromarray(rng.integers(40, 140, (4, 4, 3), "uint8")).resize((32, 32)).save(
            folder / f"{number}.png"
        )
    return folder


def test_the_frames_are_those_of_a_loop_over_pixels():
    rng = np.random.default_rng(0)
    images, nodules = rng.integers(0, 256, (6, 32, 32, 3), "uint8"), draw_nodules(6, 1, rng)
    nodules.sizes[0] *= 30  # Beyond the nodule's square.
    nodules.centres[1, 1] = nodules.centres[1, 0] + 1  # Overlapping.
    expected = np.repeat(images[:, None], 5, axis=1)
    for sample, frame, nodule, down, across in np.ndindex(6, 5, 2, 11, 11):
        size, (row, column) = nodules.sizes[sample, frame], nodules.centres[sample, nodule]
        if (down - 5) ** 2 + (across - 5) ** 2 < 0.3 * size:
            pixel = expected[sample, frame, row + down - 5, column + across - 5]
            pixel[:] = np.minimum(250, pixel * (1 + 0.1 * size))
    np.testing.assert_array_equal(paint(images, nodules.sizes, nodules.centres), expected)


def test_noise_takes_a_twentieth_of_the_pixels_each_way_and_jpeg_blurs_it():
    grey = np.full((20, 5, 32, 32, 3), 100, "uint8")
    noisy, compressed = (degrade(grey, quality, np.random.default_rng(0)) for quality in (0, 75))
    assert [(noisy == level).mean() for level in (20, 220)] == pytest.approx([0.05, 0.05], abs=0.003)
    assert (noisy[0, 0] != noisy[0, 1]).any()
    assert 1 < np.abs(compressed - noisy.astype(int)).mean() < 12


def test_in_version_1_only_sizes_tell_the_class_and_in_version_2_only_times():
    one, two = (draw_nodules(40_000, version, np.random.default_rng(0)) for version in (1, 2))
    assert (one.centres.min(), one.centres.max(), one.malignant.mean()) == pytest.approx(
        (7, 24, 0.5), abs=0.01
    )
    assert roc_auc_score(one.malignant, one.times[:, -1]) == pytest.approx(0.5, abs=0.01)
    assert roc_auc_score(two.malignant, two.sizes[:, -1]) == pytest.approx(0.5, abs=0.01)
    assert roc_auc_score(two.malignant, -two.times[:, -1]) > 0.98


def test_knowing_the_growth_rate_gives_table_iii_with_this_generator_and_not_with_eq_12():
    for version in (1, 2):
        nodules = draw_nodules(40_000, version, np.random.default_rng(0))
        called = nodules.sizes[:, -1] / nodules.times[:, -1] > 1.58
        assert (called == nodules.malignant).mean() == pytest.approx(0.995, abs=0.0015)
    cuts = np.linspace(1, 3, 2000)
    right = (norm.cdf(cuts, 1, 0.2**0.5) + norm.sf(cuts, 3, 1.8**0.5)) / 2
    assert right.max() == pytest.approx(0.889, abs=0.0005)


def test_turning_gives_all_eight_symmetries_and_turns_all_frames_alike():
    frames, rng = (
        np.arange(4).reshape(1, 2, 2, 1) + np.array([0, 10])[:, None, None, None],
        np.random.default_rng(0),
    )
    results = [turned(frames, rng) for _ in range(100)]
    assert len({result.tobytes() for result in results}) == 8
    assert all((result[1] - result[0] == 10).all() for result in results)


def test_a_seed_gives_one_set_from_a_folder_or_a_zip(cifar, tmp_path, program):
    archive = shutil.make_archive(tmp_path / "images", "zip", cifar)
    for name, source, seed in (("a", cifar, 0), ("b", archive, 0), ("c", cifar, 1)):
        assert (
            program(
                "tumor-cifar",
                "--out",
                tmp_path / name,
                "--cifar",
                source,
                "--samples",
                "6,2,3",
                "--seed",
                seed,
            )[0]
            == 0
        )
    a, b, c = ((tmp_path / name / "frames.npy").read_bytes() for name in "abc")
    assert a == b != c
    eyes = read_visits(tmp_path / "a").records
    assert [eye.split for eye in eyes] == ["train"] * 6 + ["validation"] * 2 + ["test"] * 3
    assert [(bool(visit.photograph), visit.label is None) for visit in eyes[0].visits] == [
        (True, True)
    ] * 5 + [(False, False)]


def test_mistakes_are_named(cifar, tmp_path, monkeypatch):
    def refused(message, out=tmp_path / "set", source=cifar, **options):
        with pytest.raises(InputError, match=message):
            retinacast.tumor_cifar(out, source, **{"samples": (2, 2, 2), **options})

    refused("has 400 images, and 504 samples", samples=(500, 2, 2))
    refused("three counts", samples=(2, 2))
    refused("version", version=3)
    refused("holds other files", out=cifar)
    refused("neither a folder of images nor a sound zip", source=cifar / "0.png")
    Image.new("RGB", (40, 32)).save(tmp_path / "wide.png")
    with zipfile.ZipFile(tmp_path / "wide.zip", "w") as archive:
        for number in range(6):
            archive.write(tmp_path / "wide.png", f"{number}.png")
    refused(r"\d\.png has 40 x 32 pixels", source=tmp_path / "wide.zip")
    assert not (tmp_path / "set").exists()

    folder = retinacast.tumor_cifar(tmp_path / "set", cifar, samples=(2, 2, 2))
    (rows := read_rows(folder / "samples.csv"))[2]["time_3"] = "soon"
    write_rows(folder / "samples.csv", rows)
    with pytest.raises(InputError, match=r"samples\.csv, row 4"):
        read_visits(folder)


def test_without_a_source_keras_downloads_cifar(tmp_path, monkeypatch):
    def download():
        raise Exception("URL fetch failure")

    monkeypatch.setattr("keras.datasets.cifar10.load_data", download)
    with pytest.raises(DownloadError, match="folder or zip"):
        retinacast.tumor_cifar(tmp_path, samples=(2, 2, 2))
    parts = [(np.full((count, 32, 32, 3), 90, "uint8"), None) for count in (4, 2)]
    monkeypatch.setattr("keras.datasets.cifar10.load_data", lambda: parts)
    assert (
        np.median(np.load(retinacast.tumor_cifar(tmp_path, samples=(2, 2, 2), jpeg_quality=0) / "frames.npy"))
        == 90
    )


@pytest.mark.parametrize("replicated", [False, True])
def test_a_model_and_its_data_must_agree_on_target_replication(replicated, cifar, tmp_path):
    folder = retinacast.tumor_cifar(tmp_path / "set", cifar, samples=(8, 8, 8))
    data = retinacast.datasets(folder, model="dlstm", preset="tumor-cifar", target_replication=replicated)
    with pytest.raises(InputError, match=f"target_replication is {not replicated} for the model"):
        retinacast.models.build(
            "dlstm", "tumor-cifar", adapt_to=data.train, target_replication=not replicated
        )


@pytest.mark.slow
def test_the_preset_learns_from_an_ordinary_table_and_forecasts_the_stack_alike(cifar, tmp_path):
    folder = retinacast.tumor_cifar(tmp_path / "set", cifar, samples=(280, 60, 60))
    frames, rows = np.load(folder / "frames.npy"), []
    for eye in read_visits(folder).records:
        for visit in eye.visits:
            name = f"{visit.photograph.index}.png" if visit.photograph else ""
            if name:
                Image.fromarray(frames[visit.photograph.index]).save(tmp_path / name)
            about = {"patient_id": eye.patient_id, "eye": "OD", "split": eye.split}
            rows.append(about | {"months": visit.months, "image": name, "label": visit.label})
    table = write_rows(tmp_path / "visits.csv", rows)

    settings = {"preset": "tumor-cifar", "epochs": 6, "batch_size": 16, "target_replication": True}
    options = retinacast.TableOptions(trust_photographs=True)  # These are no fundus photographs.
    run = retinacast.train(table, tmp_path / "run", options=options, **settings)
    assert run.facts.scores[-1].auc > 0.85
    assert "used a later one" in (tmp_path / "run/model-card.md").read_text(encoding="utf-8")
    ordinary, stacked = (
        [row.risk for row in retinacast.forecast(run, source, options=options)] for source in (table, folder)
    )
    np.testing.assert_allclose(ordinary, stacked, atol=1e-5)
