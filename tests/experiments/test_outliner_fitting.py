"""The outliner's training data, its fitting from folders of masks, and its scores."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import retinacast
from retinacast.experiments.studies.outliner import augmentation, fitting, scoring, survey
from retinacast.experiments.studies.outliner.__main__ import main
from retinacast.experiments.studies.outliner.outlines import (
    Outlined,
    bounding_ellipse,
    read_outlines,
    split_by_patient,
    with_ratio,
)
from retinacast.measuring.results import NO_DISC, Ellipse, Measurement

DISC, CUP = Ellipse(80, 70, 60, 70), Ellipse(76, 72, 28, 30)


def painted(outlines, shape=(150, 160)):
    mask = np.zeros(shape, np.uint8)
    for outline, level in zip(outlines, (128, 255), strict=True):
        cv2.fillPoly(mask, [np.rint(outline).astype(np.int32)], level)
    return mask


def eye_of(name="1_OD_1", ratio=CUP.height / DISC.height, clinic="a"):
    outlines = with_ratio(np.stack([DISC.outline(), CUP.outline()]), ratio)
    return Outlined(name, clinic, np.dstack([painted(outlines)] * 3), outlines, (ratio,))


def measured(ratio, half_width=None):
    return Measurement(None, DISC, CUP._replace(height=ratio * DISC.height), (), half_width)


def write_clinic(folder, eyes):
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    for number, eye in enumerate(eyes):
        Image.fromarray(eye.pixels).save(folder / "images" / f"{number}_OD.png")
        Image.fromarray(painted(eye.outlines, eye.pixels.shape[:2])).save(
            folder / "masks" / f"{number}_OD.png"
        )
    return folder


@given(st.integers(0, 10**6), st.sampled_from([augmentation.close_view, augmentation.turned_view]))
def test_an_augmented_view_s_outlines_stay_on_what_they_outline(seed, draw):
    with pytest.MonkeyPatch.context() as patch:
        for step in ("_through_a_camera", "_with_less_pallor"):
            patch.setattr(augmentation, step, lambda view, _: view)
        view = draw(eye_of(), np.random.default_rng(seed))
    for level, least in ((64, 0.95), (192, 0.9)):
        drawn, stated = view.pixels[..., 1] > level, painted(view.outlines, view.pixels.shape[:2]) > level
        assert 2 * (drawn & stated).sum() / (drawn.sum() + stated.sum()) > least


def test_no_patient_is_in_two_splits():
    parts = split_by_patient([eye_of(f"{patient}_{side}") for patient in range(20) for side in ("OD", "OS")])
    patients = [{eye.patient for eye in eyes} for eyes in parts.values()]
    assert ([len(own) for own in patients], len(set.union(*patients))) == ([13, 3, 4], 20)


def test_scores_count_blanks_large_cups_and_each_reader_in_the_interval():
    eyes = [
        eye_of("1", 0.4),
        replace(eye_of("2", 0.85), readings=(0.75, 0.95)),
        eye_of("3", 0.9),
        eye_of("4"),
    ]
    found = [
        *(measured(ratio, 0.15) for ratio in (0.4, 0.75, 0.6)),
        Measurement(None, None, None, (NO_DISC,)),
    ]
    scores = scoring.accuracy(eyes, found)
    assert [scores[name] for name in ("blank", "large_cups", "large_cups_read_large")] == [1, 2, 1]
    figures = [scores[name] for name in ("disc_dice", "ratio_error", "readings_in_the_interval")]
    assert figures == pytest.approx([3 / 4, 0.4 / 3, 2 / 4], abs=0.005)


def test_calibration_undoes_shrinking_and_its_interval_takes_in_the_readers_offset():
    held_out = [
        (eye_of(ratio=true + habit, clinic=clinic), 0.3 + true / 2)
        for true in np.linspace(0.2, 0.8, 20)
        for clinic, habit in (("a", -0.05), ("b", 0.05))
    ]
    assert fitting.calibration(held_out) == pytest.approx({"slope": 2, "intercept": -0.6, "half_width": 0.05})
    assert fitting.calibration(held_out[:10]) == {}


def test_the_survey_s_auc_leaves_out_blanks():
    eyes = [survey.Diagnosed("", str(number), number < 20) for number in range(41)]
    ratios = [0.7] * 15 + [0.3] * 5 + [0.5] * 20
    rows = dict(survey.separation(eyes, [*map(measured, ratios), Measurement(None, None, None, (NO_DISC,))]))
    assert (rows["AUC"][:5], rows["Normal"][:8]) == ("0.750", "20 of 21")


def test_masks_are_read_as_outlines_and_a_wrong_one_is_named(tmp_path):
    folder = write_clinic(tmp_path, [eye_of()] * 4)
    (folder / "ratios.csv").write_text("image,expert_1,expert_2\nimages/1_OD.png,0.4,0.6\n")
    first, second, *_ = read_outlines(folder)
    assert (*first.disc, *bounding_ellipse(first.outlines[1])) == pytest.approx((*DISC, *CUP), abs=1.1)
    assert (first.vcdr, second.vcdr) == pytest.approx((31 / 71, 0.5), abs=0.005)
    Image.fromarray(255 - painted(first.outlines)).save(folder / "masks" / "3_OD.png")
    with pytest.raises(retinacast.InputError, match=r"3_OD\.png must be black"):
        read_outlines(folder)
    (folder / "masks" / "3_OD.png").unlink()
    with pytest.raises(retinacast.InputError, match="'3_OD' is in only one"):
        read_outlines(folder)


@pytest.mark.slow
def test_two_clinics_give_weights_that_measure_and_held_out_scores(tmp_path, downloaded):
    eyes = augmentation.simulated(9, np.random.default_rng(1))
    first, second = write_clinic(tmp_path / "a", eyes[:7]), write_clinic(tmp_path / "b", eyes[7:])
    downloaded(main, first, tmp_path / "out", second, folds=2, views=8, steps=30)
    scores = json.loads((tmp_path / "out" / "scores.json").read_text())
    [held_out] = split_by_patient(read_outlines(first))["test"]
    assert (scores["patients"], scores["second_clinic"]["photographs"]) == ([held_out.patient], 2)
    options = retinacast.TableOptions(trust_photographs=True)
    path, weights = first / "images" / f"{held_out.name}.png", tmp_path / "out" / "outliner.keras"
    [found] = retinacast.measure(path, weights=weights, options=options)
    assert found.vcdr == pytest.approx(held_out.vcdr, abs=0.15)
