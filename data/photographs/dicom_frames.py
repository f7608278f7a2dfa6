"""A compressed DICOM frame, by decoders of our choice, so that no other package can change its colours.

Tags are often wrong about a compressed frame. Its own stream gives its size and says how it is coded, and
the tags count only where the stream is silent.
"""

import io
import struct

import numpy as np
from PIL import Image, JpegImagePlugin
from pydicom import uid
from pydicom.pixels import convert_color_space

from retinacast.data.photographs.jpeg import load_whole
from retinacast.data.photographs.limits import check_size

SYNTAXES = frozenset([*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes])
# The markers that start a frame.
_LOSSY, _LOSSLESS, _JPEG_LS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), 0xC3, 0xF7


def decode_frame(stream: bytes, colour_model: str) -> np.ndarray:
    """Grey or RGB samples, at the stream's own depth. `colour_model` is the PhotometricInterpretation tag."""
    import imagecodecs  # Slow to import.

    is_ybr = colour_model.startswith(("YBR_FULL", "YBR_PARTIAL"))
    if stream.startswith(b"\xff\xd8"):
        marker, bits, height, width = _frame_header(stream)
        check_size(width, height)
        if marker in _LOSSY:
            return _decode_usual_jpeg(stream, is_ybr) if bits == 8 else imagecodecs.jpeg_decode(stream)
        samples = (imagecodecs.jpegls_decode if marker == _JPEG_LS else imagecodecs.jpeg_decode)(stream)
    else:
        with Image.open(io.BytesIO(stream), formats=("JPEG2000",)) as image:
            check_size(*image.size)
        samples = imagecodecs.jpeg2k_decode(stream)
        is_ybr = is_ybr and not _has_colour_transform(stream)
    if samples.ndim == 3 and len(samples) == 3 and samples.shape[2] > 4:
        samples = np.moveaxis(samples, 0, 2)
    return _from_ybr(samples) if is_ybr and samples.ndim == 3 else samples


def _frame_header(stream: bytes) -> tuple[int, ...]:
    """(marker, bits, height, width). Pillow reads this only from the usual kind of JPEG."""
    at = 2
    while (marker := stream[at + 1]) not in (*_LOSSY, _LOSSLESS, _JPEG_LS):
        at += 1 if marker == 0xFF else 2 + int.from_bytes(stream[at + 2 : at + 4])
    return marker, *struct.unpack_from(">BHH", stream, at + 4)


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
    return _from_ybr(samples) if is_ybr else samples


def _from_ybr(samples: np.ndarray) -> np.ndarray:
    return convert_color_space(samples, "YBR_FULL", "RGB")
