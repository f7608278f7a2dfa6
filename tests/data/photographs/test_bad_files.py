import struct
import subprocess
import sys
import zlib

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from retinacast.data.photographs.inspection import inspect_photographs
from retinacast.data.photographs.preparation import prepare_photographs
from retinacast.data.photographs.reading import MAX_FILE_BYTES, read_photograph
from retinacast.data.records import Photograph
from retinacast.data.sources import read_visits
from retinacast.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:::PIL.TiffImagePlugin")

VIEWS = st.sampled_from(["polar", "disc", "fundus", "whole"])


def test_each_bad_file_is_named_with_its_row_and_cause(eye, encoded, dicom, save):
    jpeg, png = encoded(eye, "JPEG"), encoded(eye, "PNG", compress_level=1)
    half = jpeg[: len(jpeg) // 2]
    in_dicom = dicom(eye.shape, half + b"\xff\xd9", "YBR_FULL_422", syntax=pydicom.uid.JPEGBaseline8Bit)
    files = {
        "cut.jpg": (half, "is truncated"),
        "closed.jpg": (half + b"\xff\xd9", "is truncated"),
        "zeros.jpg": (half.ljust(len(jpeg), b"\0"), "is truncated"),
        "progressive.jpg": (encoded(eye, "JPEG", progressive=True)[:4000], "is truncated"),
        "cut.png": (png[: len(png) // 2], "is truncated"),
        "cut.tif": (encoded(eye, "TIFF")[:50_000], "is truncated"),
        "cut.dcm": (dicom(eye.shape, eye.tobytes())[:50_000], "is truncated"),
        "closed.dcm": (in_dicom, "is truncated"),
        "thin.png": (encoded(np.full((2, 60_000), 99, np.uint8), "PNG"), "is too thin"),
        "empty.jpg": (b"", "is empty"),
        "letter.jpg": (b"%PDF-1.7\n", "is a PDF"),
        "page.jpg": (b"<html>Sign in</html>", "is not an image"),
    }
    rows = [f"{number},OD,2020-01-01,{name},0" for number, name in enumerate(files)]
    paths = [save(name, content) for name, (content, _) in files.items()]
    table = save("visits.csv", "\n".join(["patient_id,eye,date,image,label", *rows]).encode())
    with pytest.raises(InputError) as refusal:
        read_visits(table)
    for row, (path, (_, cause)) in enumerate(zip(paths, files.values(), strict=True), start=2):
        assert f"row {row}: The photograph '{path.name}' {cause}" in str(refusal.value)
        with pytest.raises(InputError, match=f"visits.csv, row {row}: .*{path.name} {cause}"):
            prepare_photographs([Photograph(path, origin=f"visits.csv, row {row}")], "polar", 32)


@pytest.mark.parametrize("side", [448, 2688])
def test_a_jpeg_is_never_read_partly_grey(eye, encoded, save, side):
    jpeg = encoded(cv2.resize(eye[80:368, 80:368], (side, side)), "JPEG")
    cuts = np.linspace(0.05, 0.95, 7) * len(jpeg)
    paths = [save(f"{cut}.jpg", jpeg[: int(cut)] + b"\xff\xd9") for cut in cuts]
    assert {seen.problem for seen in inspect_photographs(paths)} == {"is truncated or damaged"}


def test_a_deflated_dicom_file_reads_as_the_plain_one(eye, dicom, save):
    syntax = pydicom.uid.DeflatedExplicitVRLittleEndian
    tags = {"PatientID": "7", "Laterality": "L", "StudyDate": "20200101"}
    path = save("eye.dcm", dicom(eye.shape, eye.tobytes(), syntax=syntax, **tags))
    np.testing.assert_array_equal(read_photograph(path), eye)
    assert [(each.patient_id, each.eye) for each in read_visits(path.parent).records] == [("7", "OS")]


def test_a_missing_file_and_a_folder_are_told_apart(tmp_path):
    problems = [seen.problem for seen in inspect_photographs([tmp_path / "a.jpg", tmp_path])]
    assert problems == ["is missing", "is not a file"]


def a_view_or_our_error(path, content, view):
    path.write_bytes(content)
    (seen,) = inspect_photographs([path])
    try:
        (prepared,) = prepare_photographs([Photograph(path)], view, 16)
    except InputError as error:
        assert seen.problem
        assert path.name in str(error)
        return False
    assert not seen.problem
    assert (prepared.pixels().shape, prepared.pixels().dtype) == ((16, 16, 3), np.uint8)
    assert 0 <= prepared.window.x <= prepared.width
    assert 0 <= prepared.window.y <= prepared.height
    return True


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("bytes") / "photograph.jpg"


@pytest.fixture(scope="module")
def sound_files(eye, encoded, dicom):
    small = cv2.resize(eye, (24, 20), interpolation=cv2.INTER_AREA)
    jpeg = encoded(small, "JPEG")
    return [
        *(encoded(small, kind) for kind in ("JPEG", "PNG", "TIFF", "BMP", "WEBP")),
        *(cv2.imencode(suffix, small.astype(np.uint16) * 16)[1].tobytes() for suffix in (".png", ".tif")),
        dicom(small.shape, small.tobytes()),
        dicom(small.shape, jpeg, "YBR_FULL_422", syntax=pydicom.uid.JPEGBaseline8Bit),
    ]


OPENINGS = (b"", b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"II*\0", b"BM", b"\x08\0", bytes(128) + b"DICM")


@settings(max_examples=100)
@given(st.sampled_from(OPENINGS), st.binary(max_size=300), VIEWS)
def test_arbitrary_bytes_give_a_view_or_our_error(scratch, opening, rest, view):
    a_view_or_our_error(scratch, opening + rest, view)


@settings(max_examples=150)
@given(st.data(), VIEWS)
def test_a_mutated_photograph_gives_a_view_or_our_error(scratch, sound_files, data, view):
    content = bytearray(sound_files[data.draw(st.integers(0, len(sound_files) - 1))])
    for _ in range(data.draw(st.integers(1, 4))):
        start = data.draw(st.integers(0, len(content) - 1))
        content[start : start + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=2))
    a_view_or_our_error(scratch, bytes(content), view)


SIDES = st.sampled_from([1, 2, 3, 7, 40, 700])


@settings(max_examples=60)
@given(arrays(np.uint8, (3, 3, 3)), SIDES, SIDES, VIEWS)
def test_a_picture_of_any_shape_gives_a_view_unless_it_is_a_thin_strip(
    scratch, encoded, patches, width, height, view
):
    pixels = cv2.resize(patches, (width, height), interpolation=cv2.INTER_NEAREST)
    is_strip = max(width, height) > 50 * min(width, height)
    assert a_view_or_our_error(scratch, encoded(pixels, "BMP"), view) != is_strip


UNDER_CAPS = """
import resource, sys
from retinacast.data.photographs.inspection import inspect_photographs

resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
in_use = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (in_use + 150 * 2**20,) * 2)
for path in sys.argv[1:]:
    print(inspect_photographs([path])[0].problem)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_photograph_past_a_limit_is_refused_before_it_is_decoded(eye, encoded, dicom, save):
    def png_of(side):
        header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
        small = encoded(eye[:8, :8], "PNG")
        return small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]

    def deflated(shape, megabytes):
        content = dicom(shape, bytes(64), syntax=pydicom.uid.DeflatedExplicitVRLittleEndian)
        start = 144 + int.from_bytes(content[140:144], "little")
        packer = zlib.compressobj(wbits=-15)
        tags, zeros = (
            packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
            for part in (zlib.decompress(content[start:], -15), bytes(10**6))
        )
        return content[:start] + tags + zeros * megabytes + packer.flush()

    # Decoded, each of these would take at least 243 MB.
    jpeg = bytearray(encoded(eye[:8, :8], "JPEG"))
    size_at = jpeg.index(b"\xff\xc0") + 5
    jpeg[size_at : size_at + 4] = struct.pack(">HH", 9000, 9000)
    contents = {
        "just-over.png": png_of(9000),
        "huge.png": png_of(60_000),
        "over.tif": encoded(eye[:8, :8], "TIFF").replace(b"\1\0\0\0\x08\0", b"\1\0\0\0\x28\x23", 2),
        "over.jpg": bytes(jpeg),
        "over.dcm": dicom((9000, 9000, 3), bytes(64)),
        "understated.dcm": dicom((8, 8, 3), bytes(jpeg), syntax=pydicom.uid.JPEGBaseline8Bit),
        "deflated.dcm": deflated((9000, 9000, 3), 243),
        "understated-deflated.dcm": deflated((8, 8, 3), 501),
        "long.jpg": b"",
    }
    paths = [save(name, content) for name, content in contents.items()]
    with paths[-1].open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    done = subprocess.run([sys.executable, "-c", UNDER_CAPS, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [line.split(",")[0] for line in done.stdout.splitlines()] == [
        *["is too large: the limit is 80 megapixels"] * 7,
        *["is too large: the limit is 500 MB"] * 2,
    ]
