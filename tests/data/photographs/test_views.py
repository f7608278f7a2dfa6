from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from retinacast.data.photographs import preparation
from retinacast.data.photographs.augmentation import augment
from retinacast.data.photographs.preparation import prepare_photographs, to_original
from retinacast.data.photographs.reading import reduced
from retinacast.data.photographs.views import Window, draw_polar
from retinacast.data.records import Photograph
from retinacast.errors import InputError
from retinacast.files import ArrayCache

VIEWS = ("polar", "disc", "fundus", "whole")


def prepared(path, view="polar", size=64, disc=None):
    return prepare_photographs([Photograph(path, disc)], view, size)[0]


def difference(first, second):
    return np.abs(first.astype(int) - second).mean()


def test_views_are_drawn_as_when_the_first_runs_were_saved(eye, save):
    """A saved run gives the same forecasts only while this holds: add a view rather than redraw views.png."""
    large = np.pad(cv2.resize(eye, None, fx=3, fy=3), ((0, 0), (200, 100), (0, 0)))
    paths = [
        save("whole.png", eye),
        save("crop.png", eye[160:280, 280:400]),
        save("large.jpg", large, quality=95),
    ]
    drawn = [[prepared(path, view, 56).pixels() for view in VIEWS] for path in paths]
    # At the usual size a large JPEG is decoded at another scale.
    drawn.append([reduced(prepared(paths[2], view, 224).pixels(), 56) for view in VIEWS])
    pinned = np.array(Image.open(Path(__file__).with_name("views.png")))
    errors = np.abs(pinned.reshape(4, 56, 4, 56, 3).swapaxes(1, 2).astype(int) - drawn)
    # Builds of OpenCV and libjpeg differ in their rounding.
    assert errors.mean(axis=(2, 3, 4)).max() < 0.5
    assert errors.max() <= 6


def test_polar_columns_are_radius_and_rows_are_angle_clockwise_from_three_o_clock():
    down, across = np.indices((221, 221)) - 110
    radius, turn = np.hypot(across, down), np.arctan2(down, across) / (2 * np.pi) % 1
    picture = (
        np.dstack([2.5 * radius.clip(0, 102), 250 * turn, np.full_like(turn, 9)]).round().astype(np.uint8)
    )
    polar = draw_polar(picture, Window(110, 110, 100), 50)
    expected = 5 * (np.arange(50) + 0.5)
    # Averaging blunts the tip of the cone, and the jump in angle from 360° to 0°.
    assert np.abs(polar[:, 1:, 0] - expected[1:]).max() <= 2
    assert np.abs(polar[1:-1, 10:, 1] - expected[1:-1, None]).max() <= 2


# How a copy is made, and where a point (x, y) of the original is in it.
COPIES = {
    "padded": (lambda eye: np.pad(eye, ((30, 200), (150, 10), (0, 0))), lambda at: np.add(at, (150, 30))),
    "reduced": (
        lambda eye: cv2.resize(eye, (224, 224), interpolation=cv2.INTER_AREA),
        lambda at: at / 2 - 0.25,
    ),
    "enlarged": (lambda eye: cv2.resize(eye, None, fx=3, fy=3), lambda at: at * 3 + 1),
    "cut at top and bottom": (lambda eye: eye[56:392], lambda at: np.subtract(at, (0, 56))),
    "on white": (lambda eye: np.where(eye.max(2, keepdims=True) < 25, np.uint8(255), eye), lambda at: at),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_an_eye_has_the_same_disc_and_nearly_the_same_polar_image(eye, true_disc, save, name):
    copy, carry = COPIES[name]
    original, other = prepared(save("a.bmp", eye)), prepared(save("b.bmp", copy(eye)))
    assert np.linalg.norm(original.window[:2] - true_disc) < 2
    assert (
        np.linalg.norm(other.window[:2] - carry(np.array(original.window[:2]))) < 0.025 * other.window.reach
    )
    assert other.flags == ()
    assert difference(other.pixels(), original.pixels()) < 3


def test_a_disc_crop_has_the_polar_image_of_its_whole_photograph(eye, save):
    whole = prepared(save("whole.png", eye))
    for padding in (0, 40):
        crop = prepared(save("crop.png", np.pad(eye[155:275, 282:402], ((padding, 0), (0, 0), (0, 0)))))
        assert np.linalg.norm(np.add(crop.window[:2], (282, 155 - padding)) - whole.window[:2]) < 2
        assert difference(crop.pixels()[:, :56], whole.pixels()[:, :56]) < 4


def test_discs_are_in_the_pixels_of_the_upright_original(eye, true_disc, save):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = save("a.jpg", np.rot90(cv2.resize(eye[56:392], None, fx=4, fy=4)), exif=exif)
    view = prepared(path)
    assert (view.width, view.height) == (1792, 1344)
    assert np.linalg.norm(view.window[:2] - ((true_disc - (0, 56)) * 4 + 1.5)) < 8
    assert difference(prepared(path, disc=view.window[:2]).pixels(), view.pixels()) == 0


def test_beyond_the_edge_is_black_on_every_call(eye, save, monkeypatch, tmp_path):
    path, views = save("a.png", eye[150:300, 200:350]), []
    for attempt in range(3):
        monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / str(attempt)))
        views.append(prepared(path, disc=(145, 70)).pixels())
    assert not views[0][[0, 5, -5], 16:].any()
    assert views[0][24:40].max(axis=2).min() > 50
    assert all(np.array_equal(view, views[0]) for view in views)


def test_a_given_disc_overrides_ours_unless_it_is_outside_the_photograph(eye, save):
    path = save("a.png", eye)
    found, given = prepared(path), prepared(path, disc=(120.5, 200))
    assert given.window[:2] == (120.5, 200)
    assert given.key != found.key
    assert given.pixels()[:, :8].mean() < found.pixels()[:, :8].mean() - 30


@pytest.mark.parametrize("view", VIEWS)
def test_a_map_of_a_view_goes_back_to_where_it_came_from(eye, save, view):
    marked = eye[40:400].copy()
    cv2.circle(marked, (364, 150), 5, (0, 0, 255), -1)
    result = prepared(save("a.png", marked), view, 128, disc=(345, 177))
    heat = to_original(result.pixels()[..., 2] > 200, result, (180, 224, 3))
    rows, columns = np.indices(heat.shape)
    centre = np.average(columns, weights=heat), np.average(rows, weights=heat)
    assert centre == pytest.approx((181.75, 74.75), abs=1)


def test_the_cache_follows_content_and_not_the_name(eye, save, monkeypatch):
    first = prepared(save("a.png", eye))
    assert prepared(save("a.png", np.fliplr(eye))).window.x == pytest.approx(447 - first.window.x, abs=1)
    monkeypatch.setattr(preparation, "decode", None)
    assert prepared(save("b.png", eye)).key == first.key


@pytest.mark.parametrize("damage", ["emptied", "cut", "one byte", "deleted"])
def test_a_damaged_cache_entry_is_drawn_again(eye, save, damage):
    path = save("a.png", eye)
    first = prepared(path)
    expected, entry = first.pixels(), ArrayCache("views").path(first.cache_key)
    for read in (first.pixels, lambda: prepared(path).pixels()):
        content = bytearray(entry.read_bytes())
        content[5000] ^= 1
        entry.write_bytes({"emptied": b"", "cut": content[:3000]}.get(damage, content))
        if damage == "deleted":
            entry.unlink()
        assert np.array_equal(read(), expected)


def test_a_photograph_that_changes_in_use_is_refused(eye, save):
    view = prepared(save("a.png", eye))
    ArrayCache("views").path(view.cache_key).unlink()
    save("a.png", eye // 2)
    with pytest.raises(InputError, match="changed while it was in use"):
        view.pixels()


@pytest.mark.parametrize("view", ["polar", "fundus"])
def test_augmentation_moves_an_eye_s_visits_together_and_keeps_blanks_black(eye, save, view):
    picture = prepared(save("a.png", eye), view).pixels() // 2
    images = np.stack([picture, picture, np.zeros_like(picture)])
    varied = augment(images, view, np.random.default_rng(1))
    assert np.array_equal(varied, augment(images, view, np.random.default_rng(1)))
    assert np.array_equal(images[0], picture)
    assert not varied[2].any()
    first, second, original = (image[..., 1].ravel() for image in (varied[0], varied[1], picture))
    assert not np.array_equal(first, second)
    assert np.corrcoef(first, second)[0, 1] > 0.999
    assert np.corrcoef(first, original)[0, 1] < 0.99


def test_mirroring_a_polar_image_keeps_the_lower_rim_below():
    images = np.zeros((1, 72, 72, 3), np.uint8)
    images[0, 9] = 100  # 47.5° below three o'clock, whose mirror image is row 26.
    rows = {augment(images, "polar", np.random.default_rng(seed))[0, :, 0, 0].argmax() for seed in range(40)}
    assert rows <= {*range(6, 13), *range(23, 30)}
    assert min(rows) < 13 < max(rows)
