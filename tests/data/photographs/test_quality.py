import zipfile

import cv2
import numpy as np
import pytest

from retinacast.data.photographs.inspection import (
    BLACK_FRAME,
    BLANK_FRAME,
    BOTH_EYES,
    NOT_A_FUNDUS,
    NOT_IN_COLOUR,
    inspect_photographs,
)
from retinacast.data.photographs.preparation import NO_CLEAR_DISC, prepare_photographs
from retinacast.data.records import Photograph


def flags(path, view="polar", disc=None):
    return prepare_photographs([Photograph(path, disc)], view, 32)[0].flags


def flagged_share(paths):
    return np.mean([bool(seen.flags) for seen in inspect_photographs(paths)])


def test_black_blank_and_other_pictures_are_flagged(save):
    rng = np.random.default_rng(0)
    lettered = rng.integers(0, 8, (300, 400, 3), np.uint8)
    cv2.putText(lettered, "OD 45", (5, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255))
    landscape = np.repeat(np.array([[[90, 150, 230]], [[60, 130, 40]]], np.uint8), 100, axis=0).repeat(
        300, axis=1
    )
    squares = np.kron(rng.integers(30, 220, (12, 12, 1), np.uint8), np.ones((20, 20, 3), np.uint8))
    pictures = [
        (np.zeros((300, 400, 3), np.uint8), BLACK_FRAME),
        (lettered, BLACK_FRAME),
        (np.full((300, 400, 3), 255, np.uint8), BLANK_FRAME),
        (np.full((300, 400, 3), (190, 80, 30), np.uint8), BLANK_FRAME),
        (landscape, NOT_A_FUNDUS),
        (squares, NOT_A_FUNDUS),
    ]
    for picture, flag in pictures:
        path = save("a.bmp", picture)
        assert flags(path) == inspect_photographs([path])[0].flags == (flag,)
        assert flags(path, "whole") == (() if flag == NOT_A_FUNDUS else (flag,))


def test_a_fundus_is_not_flagged_for_being_dark_or_cropped(eye, save):
    for picture in (eye, eye // 4, eye[155:275, 282:402]):
        assert flags(save("a.bmp", picture)) == ()


def test_a_picture_without_colour_is_unusable_but_for_the_whole_view(eye, save):
    lettered = cv2.putText(eye[..., [1, 1, 1]].copy(), "FA 0:32", (150, 60), 0, 1, (255, 255, 0), 2)
    for picture in (eye[..., 1], lettered, eye * np.uint8([0, 1, 0])):
        path = save("a.jpg", picture)
        assert (inspect_photographs([path])[0].flags, flags(path, "whole")) == ((NOT_IN_COLOUR,), ())


def test_two_eyes_in_one_picture_are_unusable_and_a_stereo_pair_is_not(eye, save):
    fellow, touching = eye[::-1, ::-1], eye[:, 20:-20]
    on_white = np.where(eye.max(axis=2, keepdims=True) < 12, np.uint8(255), eye)
    for pair in (
        np.hstack([eye, fellow]),
        np.vstack([eye, fellow]),
        np.hstack([touching, touching[::-1, ::-1]]),
        np.hstack([on_white, on_white[::-1, ::-1]]),
    ):
        assert inspect_photographs([save("a.bmp", pair)])[0].flags == (BOTH_EYES,)
    assert inspect_photographs([save("a.bmp", np.hstack([eye, eye]))])[0].flags == ()


def test_a_field_with_no_disc_is_flagged_only_where_we_must_find_one(eye, save):
    # The half of the eye without the disc, and its mirror image.
    path = save("a.bmp", np.hstack([eye[:, :224], eye[:, 223::-1]]))
    assert flags(path) == (NO_CLEAR_DISC,)
    assert flags(path, disc=(300, 200)) == flags(path, "fundus") == ()


@pytest.mark.parametrize("folder", ["grape/roi", "grape/cfp", "idrid/images", "odir/images", "csdi/images"])
def test_real_fundus_photographs_are_rarely_flagged(shared, folder):
    paths = sorted((shared / folder).iterdir())
    assert flagged_share(paths[1 :: len(paths) // 50]) <= 0.02


@pytest.mark.slow
def test_most_scans_and_everyday_things_are_flagged(shared, save):
    assert flagged_share(sorted((shared / "medpix/images").iterdir())[1::20]) >= 0.9
    with zipfile.ZipFile(shared / "cifar10/cifar10-jpeg.zip") as archive:
        names = sorted(name for name in archive.namelist() if "test/" in name and name.endswith(".jpg"))
        paths = [save(f"{number}.jpg", archive.read(name)) for number, name in enumerate(names[::50])]
    assert flagged_share(paths) >= 0.85
