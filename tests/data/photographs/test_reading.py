import io

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image

from retinacast.data.photographs.reading import Unreadable, decode, read_photograph


@pytest.fixture(scope="module")
def picture(eye):
    """Not square, and with no symmetry, so that any turn or flip shows."""
    return np.ascontiguousarray(eye[100:388:3, 64::3])


def difference(first, second):
    assert first.shape == second.shape
    assert first.dtype == np.uint8
    return np.abs(first.astype(int) - second).mean()


def twelve_bits(pixels):
    return np.rint(pixels / 255 * 4095).astype(np.uint16)


# What a camera stores for an upright scene, by EXIF orientation.
STORED = {
    2: np.fliplr,
    3: lambda pixels: np.rot90(pixels, 2),
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: np.rot90,
    8: lambda pixels: np.rot90(pixels, -1),
}


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_a_turned_photograph_reads_as_the_upright_copy(picture, encoded, orientation, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    options = {"quality": 98, "subsampling": 0} if kind == "JPEG" else {}
    decoded = decode(encoded(STORED[orientation](picture), kind, exif=exif, **options))
    assert (decoded.width, decoded.height) == (128, 96)
    assert difference(decoded.pixels, picture) <= (1.5 if kind == "JPEG" else 0)


def test_a_jpeg_decoded_small_keeps_the_size_of_the_upright_original(picture, encoded):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    decoded = decode(encoded(np.rot90(picture), "JPEG", exif=exif), side_needed=30)
    assert decoded.pixels.shape == (24, 32, 3)
    assert (decoded.width, decoded.height) == (128, 96)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("bits", [10, 12, 14, 16])
@pytest.mark.parametrize("grey", [False, True])
def test_any_depth_in_sixteen_bits_gives_the_same_picture(picture, suffix, bits, grey):
    expected = picture[..., [0, 0, 0]] if grey else picture
    samples = np.rint(expected / 255 * (2**bits - 1)).astype(np.uint16)
    content = cv2.imencode(suffix, samples[..., 0] if grey else samples[..., ::-1])[1].tobytes()
    assert difference(decode(content).pixels, expected) == 0


@pytest.mark.parametrize(
    ("mode", "kind", "tolerance"),
    [
        *(("RGBA", "PNG", 0), ("RGBA", "TIFF", 0), ("CMYK", "TIFF", 0), ("CMYK", "JPEG", 3)),
        *(("P", "PNG", 2), ("P", "TIFF", 2), ("RGB", "BMP", 0), ("RGB", "WEBP", 3)),
    ],
)
def test_any_colour_model_gives_the_same_picture(picture, encoded, mode, kind, tolerance):
    image = Image.fromarray(picture).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert difference(decode(encoded(image, kind)).pixels, picture) <= tolerance


def test_grey_and_floating_point_fill_all_three_channels(picture, encoded):
    green = picture[..., 1]
    for content in (encoded(green, "PNG"), encoded((green / 255).astype(np.float32), "TIFF")):
        assert difference(decode(content).pixels, picture[..., [1, 1, 1]]) == 0


def test_what_is_transparent_is_black(picture, encoded):
    alpha = np.full(picture.shape[:2], 255, np.uint8)
    alpha[:40] = 0
    pixels = decode(encoded(np.dstack([picture, alpha]), "PNG")).pixels
    assert not pixels[:40].any()
    assert difference(pixels[40:], picture[40:]) == 0


def test_the_format_is_told_from_the_bytes_whatever_the_name(picture, encoded, save):
    assert difference(read_photograph(save("Müller/眼.jpg", encoded(picture, "PNG"))), picture) == 0


@pytest.mark.parametrize(
    "form", ["RGB", "planar", "12 bits", "YBR_FULL", "YBR_FULL_422", "JPEG", "JPEG 2000"]
)
def test_dicom_has_true_colours(picture, dicom, encoded, form):
    ybr = np.array(Image.fromarray(picture).convert("YCbCr"))
    pairs = np.dstack([ybr[:, ::2, 0], ybr[:, 1::2, 0], ybr[:, ::2, 1], ybr[:, ::2, 2]])
    jpeg = encoded(picture, "JPEG", quality=95, subsampling=1)
    data, tags = {
        "RGB": (picture.tobytes(), {}),
        "planar": (picture.transpose(2, 0, 1).tobytes(), {"PlanarConfiguration": 1}),
        "12 bits": (twelve_bits(picture).tobytes(), {"bits": 12}),
        "YBR_FULL": (ybr.tobytes(), {"colour_model": "YBR_FULL"}),
        "YBR_FULL_422": (pairs.tobytes(), {"colour_model": "YBR_FULL_422"}),
        "JPEG": (jpeg, {"colour_model": "YBR_FULL_422", "syntax": pydicom.uid.JPEGBaseline8Bit}),
        "JPEG 2000": (
            encoded(picture, "JPEG2000", no_jp2=True, mct=1),
            {"colour_model": "YBR_RCT", "syntax": pydicom.uid.JPEG2000Lossless},
        ),
    }[form]
    # Converting twice, or not at all, is out by more than 40.
    assert difference(decode(dicom(picture.shape, data, **tags)).pixels, picture) < 2.5


@pytest.mark.filterwarnings("ignore:.*JFIF")
def test_a_dicom_jpeg_mislabelled_as_rgb_has_true_colours(picture, dicom, encoded):
    content = dicom(picture.shape, encoded(picture, "JPEG", quality=95), syntax=pydicom.uid.JPEGBaseline8Bit)
    assert difference(decode(content).pixels, picture) < 3


@pytest.mark.parametrize("bits", [8, 12])
def test_monochrome1_is_turned_back_into_monochrome2(picture, dicom, bits):
    green = picture[..., 1] if bits == 8 else twelve_bits(picture[..., 1])
    for colour_model, samples in (("MONOCHROME2", green), ("MONOCHROME1", 2**bits - 1 - green)):
        pixels = decode(dicom(green.shape, samples.tobytes(), colour_model, bits)).pixels
        assert difference(pixels, picture[..., [1, 1, 1]]) == 0


@pytest.mark.parametrize("implicit", [True, False])
def test_dicom_with_no_preamble_is_read(picture, dicom, implicit):
    dataset = pydicom.Dataset(pydicom.dcmread(io.BytesIO(dicom(picture.shape, picture.tobytes()))))
    bare = io.BytesIO()
    pydicom.dcmwrite(bare, dataset, implicit_vr=implicit, little_endian=True)
    assert b"DICM" not in bare.getvalue()[:132]
    assert difference(decode(bare.getvalue()).pixels, picture) == 0


@pytest.mark.parametrize("compression", [None, "lzw", "zstd"])
@pytest.mark.parametrize("layout", ["interleaved", "planar", "tiled", "big-endian", "a page for each colour"])
def test_a_deep_tiff_in_any_layout_has_true_colours(picture, layout, compression):
    samples, file = twelve_bits(picture), io.BytesIO()
    planes = samples.transpose(2, 0, 1)
    stored, options = {
        "interleaved": (samples, {"bigtiff": True}),
        "planar": (planes, {"photometric": "rgb", "planarconfig": "separate"}),
        "tiled": (samples, {"tile": (32, 32)}),
        "big-endian": (samples, {"byteorder": ">"}),
        "a page for each colour": (planes, {"imagej": True, "metadata": {"axes": "CYX"}}),
    }[layout]
    tifffile.imwrite(file, stored, compression=compression, **options)
    assert difference(decode(file.getvalue()).pixels, picture) == 0


def test_a_tiff_in_which_zero_is_white_or_with_transparency(picture, encoded):
    file, green = io.BytesIO(), picture[..., 1]
    tifffile.imwrite(file, 4095 - twelve_bits(green), photometric="miniswhite")
    assert difference(decode(file.getvalue()).pixels, picture[..., [1, 1, 1]]) == 0
    clear = np.dstack([picture, np.zeros_like(green)])
    assert not decode(encoded(clear, "TIFF")).pixels.any()


def with_markers(jpeg, adobe_transform=None):
    """A JPEG from Pillow, without its JFIF or Adobe segment, and with a new Adobe one if asked."""
    adobe = (
        b"" if adobe_transform is None else b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0" + bytes([adobe_transform])
    )
    return jpeg[:2] + adobe + jpeg[4 + int.from_bytes(jpeg[4:6]) :]


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "MONOCHROME2"])
def test_a_compressed_frame_s_own_stream_says_how_it_is_coded(picture, dicom, encoded, tag):
    full, halved = (encoded(picture, "JPEG", quality=95, subsampling=kind) for kind in (0, 1))
    rgb = encoded(picture, "JPEG", quality=95, keep_rgb=True)
    jpegs = [full, with_markers(full), with_markers(halved), with_markers(full, 1), rgb, with_markers(rgb)]
    deep = picture.astype(np.uint16) * 257
    streams = [
        *((jpeg, pydicom.uid.JPEGBaseline8Bit, 8) for jpeg in jpegs),
        (
            imagecodecs.jpeg8_encode(twelve_bits(picture), 95, bitspersample=12),
            pydicom.uid.JPEGExtended12Bit,
            12,
        ),
        (encoded(picture, "JPEG2000", no_jp2=True, mct=1), pydicom.uid.JPEG2000Lossless, 8),
        (imagecodecs.jpeg2k_encode(deep, codecformat="j2k", mct=True), pydicom.uid.JPEG2000Lossless, 16),
        (imagecodecs.htj2k_encode(picture, rgb=True, reversible=True), pydicom.uid.HTJ2KLossless, 8),
    ]
    for stream, syntax, bits in streams:
        content = dicom(picture.shape, stream, tag, bits, syntax, PlanarConfiguration=None)
        assert difference(decode(content).pixels, picture) < 2.5


@pytest.mark.parametrize("tag", ["RGB", "YBR_FULL"])
def test_where_the_stream_is_silent_the_tag_counts(picture, dicom, encoded, tag):
    stored = picture if tag == "RGB" else np.array(Image.fromarray(picture).convert("YCbCr"))
    unnamed = with_markers(encoded(stored, "JPEG", quality=98, keep_rgb=True))
    unnamed = unnamed.replace(b"R\x11\0G\x11\0B", b"\1\x11\0\2\x11\0\3").replace(b"R\0G\0B", b"\1\0\2\0\3", 1)
    for stream, syntax in [
        (unnamed, pydicom.uid.JPEGBaseline8Bit),
        (imagecodecs.jpeg8_encode(stored, lossless=True), pydicom.uid.JPEGLosslessSV1),
        (imagecodecs.jpegls_encode(stored), pydicom.uid.JPEGLSLossless),
        (encoded(stored, "JPEG2000", no_jp2=True, mct=0), pydicom.uid.JPEG2000Lossless),
    ]:
        assert difference(decode(dicom(picture.shape, stream, tag, syntax=syntax)).pixels, picture) < 2.5


def test_run_length_encoded_dicom_is_read(picture, dicom):
    dataset, file = pydicom.dcmread(io.BytesIO(dicom(picture.shape, picture.tobytes()))), io.BytesIO()
    dataset.compress(pydicom.uid.RLELossless, encoding_plugin="pydicom")
    dataset.save_as(file)
    assert difference(decode(file.getvalue()).pixels, picture) == 0


def test_colour_samples_under_a_grey_header_are_read_or_refused_with_the_cause(picture, dicom):
    shape, samples = picture.shape[:2], picture.astype(np.uint16).tobytes()
    assert difference(decode(dicom(shape, samples, "RGB", 16)).pixels, picture) == 0
    for content, cause in [
        (dicom(shape, samples, "MONOCHROME2", 16), "three samples for each pixel"),
        (dicom(shape, samples, ""), "lacks the DICOM tag PhotometricInterpretation"),
        (dicom(shape, samples, syntax=pydicom.uid.MPEG2MPML), "compressed as MPEG2"),
    ]:
        with pytest.raises(Unreadable, match=cause):
            decode(content)


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("marker", [b"", b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"], ids=["bare", "JFIF"])
@pytest.mark.parametrize("grey", [False, True])
def test_a_lossless_jpeg_is_read_as_stored_whatever_its_markers(picture, dicom, bits, marker, grey):
    expected = picture[..., [0, 0, 0]] if grey else picture
    samples = expected if bits == 8 else twelve_bits(expected)
    samples = samples[..., 0].copy() if grey else samples
    stream = with_markers(imagecodecs.jpeg8_encode(samples, lossless=True, bitspersample=bits))
    stream, tag = stream[:2] + marker + stream[2:], "MONOCHROME2" if grey else "RGB"
    content = dicom(samples.shape, stream, tag, bits, pydicom.uid.JPEGLosslessSV1)
    assert difference(decode(content).pixels, expected) == 0


@pytest.mark.parametrize("thumbnail", [{"subfiletype": 1}, {}, {"subfiletype": 1, "subifds": 1}])
def test_a_tiff_s_thumbnail_is_passed_over(picture, thumbnail):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(picture[::4, ::4], **thumbnail)
        writer.write(picture)
        writer.write(255 - picture)
    assert difference(decode(file.getvalue()).pixels, picture) == 0


def test_a_cmyk_tiff_s_thumbnail_is_passed_over(picture, encoded):
    small, large = (Image.fromarray(each).convert("CMYK") for each in (picture[::4, ::4], picture))
    assert (
        difference(decode(encoded(small, "TIFF", save_all=True, append_images=[large])).pixels, picture) == 0
    )
