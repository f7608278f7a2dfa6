from pathlib import Path

import cv2
import numpy as np
import pytest

from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.experiments.studies import disc_accuracy
from retinacast.experiments.studies.disc_accuracy import (
    CHANGES,
    changed,
    disc_errors,
    is_held_out,
    read_marked,
)


def test_the_disc_is_found_after_every_change_and_beside_brighter_exudates(eye, true_disc, save):
    spotted = eye.copy()
    for x, y in np.random.default_rng(0).normal((190, 230), 14, (25, 2)).astype(int).tolist():
        cv2.circle(spotted, (x, y), 4, (255, 245, 170), -1)
    marked = [
        Photograph(save(name, pixels), tuple(true_disc))
        for name, pixels in (("a.bmp", eye), ("b.bmp", spotted))
    ]
    assert disc_errors(marked).max() < 3


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_carries_the_true_disc_with_it(change):
    pixels = np.zeros((100, 160, 3), np.uint8)
    pixels[30, 110] = 180
    after, disc = changed(pixels, np.array([110, 30]), change, np.random.default_rng(0))
    row, column = np.unravel_index(after[..., 0].argmax(), after.shape[:2])
    assert disc == pytest.approx((column, row), abs=0.6)
    assert np.array_equal(after, pixels) == (change == "unchanged")


def test_a_patient_s_photographs_are_all_in_one_half():
    halves = [
        {is_held_out(Path(f"{patient}_{rest}.jpg")) for rest in ("OD_1", "OS_2")} for patient in range(40)
    ]
    assert {frozenset(half) for half in halves} == {frozenset([True]), frozenset([False])}


def test_the_report_counts_a_miss(eye, save, tmp_path, capsys):
    for name in ("1_a.bmp", "1_b.bmp"):
        save(name, eye)
    save("discs.csv", b"image,disc_x,disc_y\n1_a.bmp,345,217\n1_b.bmp,345,250\n")
    disc_accuracy.report([tmp_path])
    assert capsys.readouterr().out.count("50.0%") == len(CHANGES)
    with pytest.raises(InputError, match=r"discs\.csv must be"):
        disc_accuracy.report([tmp_path / "elsewhere"])


@pytest.mark.parametrize(("name", "changes"), [("idrid", ("unchanged", "tilted")), ("grape", ("unchanged",))])
def test_real_discs_are_found_within_a_disc_radius(shared, name, changes):
    held_out = [photograph for photograph in read_marked(shared / name) if is_held_out(photograph.path)]
    assert (disc_errors(held_out, changes) <= 28).mean(axis=0).min() >= 0.98
