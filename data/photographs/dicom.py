"""The pixels of a DICOM file. No message quotes a tag that could name a patient.

Compressed frames go to decoders of our choice, so that no other package can change their colours. Tags are
often wrong about such a frame, so they count only where its own stream is silent.
"""

import io
import struct
import warnings
import zlib
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image, JpegImagePlugin
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import apply_color_lut, convert_color_space, pixel_array
from pydicom.pixels.utils import get_expected_length

from retinacast.data.photographs.reading import (
    MAX_FILE_BYTES,
    Unreadable,
    check_size,
    load_whole,
    to_eight_bits,
)

# pydicom's warnings about irregular tags quote their values.
warnings.filterwarnings("ignore", module=r"pydicom\.")

_SYNTAXES = frozenset([*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes])
# The markers that start a frame.
_LOSSY, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), 0xC3, 0xF7
_PIECE_BYTES = 2**20
_COLOUR_MODELS = (
    "MONOCHROME1",
    "MONOCHROME2",
    "PALETTE COLOR",
    "RGB",
    "YBR_FULL",
    "YBR_FULL_422",
    "YBR_ICT",
    "YBR_RCT",
)


def open_dicom(file: BinaryIO, **options: Any) -> pydicom.Dataset:
    """`pydicom.dcmread`, which would inflate a deflated file whole before any limit could be checked."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
        _check_inflated_size(file)
    file.seek(0)
    return pydicom.dcmread(file, force=True, **options)


def _check_inflated_size(file: BinaryIO) -> None:
    inflater, total = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not inflater.eof and (packed := inflater.unconsumed_tail or file.read(_PIECE_BYTES)):
        piece = inflater.decompress(packed, _PIECE_BYTES)
        if total == 0:
            check_size(*_stated_size(piece))
        total += len(piece)
        if total > MAX_FILE_BYTES:
            raise Unreadable(f"is too large: the limit is {MAX_FILE_BYTES // 10**6} MB, once inflated")


def _stated_size(start: bytes) -> tuple[int, int]:
    """Columns and rows, or zeros if the start of a data set does not reach them."""
    with suppress(Exception):  # A data set cut short fails with errors of every type.
        tags = read_dataset(io.BytesIO(start), False, True, stop_when=lambda tag, *_: tag.group > 0x28)
        return int(tags.Columns), int(tags.Rows)
    return 0, 0


def decode_dicom(content: bytes) -> np.ndarray:
    """The first frame as uint8 RGB (rows, columns, 3)."""
    dataset = open_dicom(io.BytesIO(content))
    if "PixelData" not in dataset:
        raise Unreadable("is a DICOM file with no picture in it, or is truncated")
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    colour_model = str(dataset.get("PhotometricInterpretation") or "")
    check_size(dataset.get("Columns") or 0, dataset.get("Rows") or 0)
    if syntax in _SYNTAXES:
        stream = get_frame(dataset.PixelData, 0, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
        samples = _decode_frame(stream, colour_model)
    elif syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        samples = _plain_samples(dataset, colour_model)
    else:
        raise Unreadable(
            f"is compressed as {syntax.name}, which can't be read: export it as JPEG or uncompressed"
        )

    bits = dataset.get("BitsStored") or 8 * samples.itemsize
    if samples.ndim == 3:
        return to_eight_bits(samples[..., :3], max(8, bits))
    if colour_model == "PALETTE COLOR":
        return to_eight_bits(apply_color_lut(samples, dataset)[..., :3])
    if colour_model == "MONOCHROME1":
        samples = 2 ** (bits - (dataset.get("PixelRepresentation") or 0)) - 1 - samples.astype(np.int64)
    return np.dstack([to_eight_bits(samples, max(8, bits))] * 3)


def _plain_samples(dataset: pydicom.Dataset, colour_model: str) -> np.ndarray:
    """Grey or RGB samples, where only the tags say how they are stored. pydicom turns YBR into RGB."""
    needed = ("Rows", "Columns", "BitsAllocated", "SamplesPerPixel", "PhotometricInterpretation")
    if missing := [tag for tag in needed if not dataset.get(tag)]:
        raise Unreadable(f"lacks the DICOM tag {missing[0]}, so its pixels can't be read")
    if colour_model not in _COLOUR_MODELS:
        raise Unreadable("has a PhotometricInterpretation that can't be read: export it as RGB")
    defaults = {"PlanarConfiguration": 0, "PixelRepresentation": 0, "BitsStored": dataset.BitsAllocated}
    for tag, usual in defaults.items():
        if dataset.get(tag) is None:
            setattr(dataset, tag, usual)
    is_packed = dataset.file_meta.TransferSyntaxUID == uid.RLELossless
    is_plain_grey = not is_packed and dataset.SamplesPerPixel == 1
    if is_plain_grey and len(dataset.PixelData) // get_expected_length(dataset) == 3:
        if colour_model != "RGB":
            raise Unreadable(
                "has three samples for each pixel, as in colour, but its DICOM tags say it has one"
            )
        dataset.SamplesPerPixel = 3
    return pixel_array(dataset, index=0, decoding_plugin="pydicom" if is_packed else "")


def _decode_frame(stream: bytes, colour_model: str) -> np.ndarray:
    """Grey or RGB samples, at the stream's own depth. `colour_model` is the PhotometricInterpretation tag."""
    import imagecodecs  # Slow to import.

    is_ybr = colour_model.startswith(("YBR_FULL", "YBR_PARTIAL"))
    if stream.startswith(b"\xff\xd8"):
        marker, bits, height, width, channels = _frame_header(stream)
        check_size(width, height)
        if marker in _LOSSY:
            return _decode_usual_jpeg(stream, is_ybr) if bits == 8 else imagecodecs.jpeg8_decode(stream)
        if marker == _JPEG_LS:
            samples = imagecodecs.jpegls_decode(stream)
        else:
            # The samples as they are stored. A JFIF marker would ask for a conversion that libjpeg refuses.
            space = "RGB" if channels == 3 else None
            samples = imagecodecs.jpeg8_decode(stream, colorspace=space, outcolorspace=space)
    else:
        with Image.open(io.BytesIO(stream), formats=("JPEG2000",)) as image:
            check_size(*image.size)
        samples = imagecodecs.jpeg2k_decode(stream)
        is_ybr = is_ybr and not _has_colour_transform(stream)
    if samples.ndim == 3 and len(samples) == 3 and samples.shape[2] > 4:
        samples = np.moveaxis(samples, 0, 2)
    return convert_color_space(samples, "YBR_FULL", "RGB") if is_ybr and samples.ndim == 3 else samples


def _frame_header(stream: bytes) -> tuple[int, ...]:
    """(marker, bits, height, width, channels). Pillow reads this only from the usual kind of JPEG."""
    at = 2
    while (marker := stream[at + 1]) not in (*_LOSSY, _LOSSLESS, _JPEG_LS):
        at += 1 if marker == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4])
    return marker, *struct.unpack_from(">BHHB", stream, at + 4)


def _has_colour_transform(stream: bytes) -> bool:
    """Whether a JPEG 2000 stream's coding style has one. The decoder undoes it, and gives RGB."""
    at = stream.index(b"\xff\x4f\xff\x51") + 2
    while stream[at + 1] != 0x52:
        at += 2 + int.from_bytes(stream[at + 2 : at + 4])
    return stream[at + 8] != 0


def _decode_usual_jpeg(stream: bytes, is_tagged_ybr: bool) -> np.ndarray:
    with JpegImagePlugin.JpegImageFile(io.BytesIO(stream)) as image:
        transform, is_jfif = image.info.get("adobe_transform"), "jfif" in image.info
        is_named_rgb = bytes(layer[0] for layer in image.layer) == b"RGB"
        is_rgb = transform == 0 or (is_named_rgb and transform is None)
        if is_jfif or not is_rgb:
            image.draft("YCbCr", None)  # The samples as they are stored.
        load_whole(image)
        samples, is_subsampled = np.asarray(image), len({layer[1:3] for layer in image.layer}) > 1
    if samples.ndim == 2 or is_rgb:
        return samples
    # Where only the tag says RGB, look: no retina is blue, as it would be with these means.
    _, second, third = samples.mean(axis=(0, 1))
    is_ybr = is_jfif or transform or is_subsampled or is_tagged_ybr or second - 1 <= 128 <= third + 1
    return convert_color_space(samples, "YBR_FULL", "RGB") if is_ybr else samples
