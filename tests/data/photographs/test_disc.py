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
    find_discs,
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
    outcomes = find_discs(marked)
    missed = outcomes.errors >= 3
    # With its arcades cut away, the spotted eye's two candidates tie, which must be said.
    assert np.argwhere(missed).tolist() in ([], [[1, CHANGES.index("no corners")]])
    assert np.array_equal(outcomes.flagged, missed)
    assert outcomes.taken_for_crop.tolist() == [[change == "disc crop" for change in CHANGES]] * 2


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_carries_the_true_disc_with_it(change):
    pixels = np.zeros((100, 160, 3), np.uint8)
    cv2.circle(pixels, (80, 50), 49, (60, 60, 60), -1)
    pixels[30, 110] = 255
    after, disc = changed(pixels, np.array([110, 30]), change, np.random.default_rng(0))
    row, column = np.unravel_index(after.sum(axis=2).argmax(), after.shape[:2])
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
    assert capsys.readouterr().out.count("50.0%") == len(CHANGES) - 1  # A crop is cut around the mark.
    with pytest.raises(InputError, match=r"discs\.csv must be"):
        disc_accuracy.report([tmp_path / "elsewhere"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes", "share"),
    [
        ("idrid", ("unchanged", "tilted"), 0.98),
        ("idrid", ("cut tight", "framed", "on grey"), 0.97),
        ("grape", ("unchanged",), 0.98),
    ],
)
def test_real_discs_are_found_within_a_disc_radius(shared, name, changes, share):
    held_out = [photograph for photograph in read_marked(shared / name) if is_held_out(photograph.path)]
    assert (find_discs(held_out, changes).errors <= 28).mean(axis=0).min() >= share
