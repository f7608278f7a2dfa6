"""The outliner's training data, and its fitting from a folder of masks."""

import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.decomposition import PCA

from retinacast import InputError
from retinacast.experiments.studies.outliner import augmentation, fitting, scoring
from retinacast.experiments.studies.outliner.__main__ import main
from retinacast.experiments.studies.outliner.features import Features
from retinacast.experiments.studies.outliner.outlines import Outlined, read_outlines, split_by_patient
from retinacast.measuring.ellipses import Ellipse
from retinacast.measuring.results import NO_DISC, Measurement
from retinacast.models.base import load_model
from retinacast.models.outliner import PATCHES_SHAPE, VIEW_SIZE

DISC, CUP = Ellipse(80, 70, 60, 70), Ellipse(76, 72, 28, 30)


def painted(disc=DISC, cup=CUP):
    return np.uint8(128 * (disc.distance((150, 160)) < 1) + 127 * (cup.distance((150, 160)) < 1))


def eye_of(name="1_OD_1"):
    return Outlined(name, name.split("_")[0], np.dstack([painted()] * 3), DISC, CUP)


@pytest.fixture
def folder(tmp_path):
    for part in ("images", "masks"):
        (tmp_path / "data" / part).mkdir(parents=True)
        for patient in range(8):
            Image.fromarray(painted()).save(tmp_path / "data" / part / f"{patient}_OD.png")
    return tmp_path / "data"


@given(st.integers(0, 10**6))
def test_an_augmented_views_ellipses_stay_on_what_they_outline(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(augmentation, "_through_a_camera", lambda view, _: view)
        view = augmentation.close_view(eye_of(), np.random.default_rng(seed))
    assert scoring.dice(Ellipse.around(view.pixels[..., 1] > 64), view.disc) > 0.95
    assert scoring.dice(Ellipse.around(view.pixels[..., 1] > 192), view.cup) > 0.92


def test_no_patient_is_in_two_splits():
    parts = split_by_patient([eye_of(f"{patient}_{side}") for patient in range(20) for side in ("OD", "OS")])
    patients = [{eye.patient for eye in eyes} for eyes in parts.values()]
    assert ([len(own) for own in patients], len(set.union(*patients))) == ([13, 3, 4], 20)


def test_a_blank_counts_against_dice_and_is_reported():
    half = CUP._replace(height=CUP.height / 2)
    found = [Measurement(None, DISC, cup, ()) for cup in (CUP, half)] + [
        Measurement(None, None, None, (NO_DISC,))
    ]
    eyes = [eye_of("1"), Outlined("2", "2", None, DISC, CUP._replace(height=CUP.height / 4)), eye_of("3")]
    scores = scoring.accuracy(eyes, found)
    assert scores["blank"] == 1
    assert (scores["disc_dice"], scores["cup_dice"]) == pytest.approx((2 / 3, (1 + 2 / 3) / 3), abs=0.01)
    assert scores["ratio_error"] == pytest.approx(7.5 / 70 / 2, abs=0.001)


def test_masks_are_read_as_ellipses_and_a_wrong_one_is_named(folder):
    first = read_outlines(folder)[0]
    assert (*first.disc, *first.cup) == pytest.approx((*DISC, *CUP), abs=1)
    Image.fromarray(255 - painted()).save(folder / "masks" / "3_OD.png")
    with pytest.raises(InputError, match=r"3_OD\.png must be black"):
        read_outlines(folder)
    (folder / "masks" / "3_OD.png").unlink()
    with pytest.raises(InputError, match="'3_OD' is in only one"):
        read_outlines(folder)


def test_novelty_is_the_mahalanobis_distance_of_probabilistic_pca():
    rng, width = np.random.default_rng(0), PATCHES_SHAPE[-1]
    pooled = rng.normal(size=(900, 4)) @ rng.normal(size=(4, width)) + rng.normal(size=(900, width))
    patches = np.broadcast_to(pooled[:, None, None], (900, *PATCHES_SHAPE))
    novelty = fitting.fit_novelty(Features(patches, None, np.arange(900) % 2))
    scaled = (pooled - pooled.mean(axis=0)) / pooled.std(axis=0)
    expected = (scaled[:5] @ PCA(4, svd_solver="full").fit(scaled).get_precision() * scaled[:5]).mean(axis=1)
    assert np.ravel(novelty(patches[:5])) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_a_folder_of_masks_gives_weights_and_scores_of_held_out_patients(folder, tmp_path, monkeypatch):
    encoder = keras.Sequential(
        [keras.Input((VIEW_SIZE, VIEW_SIZE, 3)), keras.layers.Conv2D(PATCHES_SHAPE[-1], 14, 14)]
    )
    monkeypatch.setattr("retinacast.models.outliner.build_patch_encoder", lambda: encoder)
    main(folder, tmp_path / "out", rounds=1, finder_epochs=1, tracer_epochs=1)
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert scores["patients"] == [eye.patient for eye in split_by_patient(read_outlines(folder))["test"]]
    assert load_model(tmp_path / "out" / "outliner.keras").name == "outliner"
