"""The pixels of a DICOM file. No message quotes a tag that could name a patient."""

import io
import warnings
import zlib
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import get_frame
from pydicom.filereader import read_dataset, read_preamble
from pydicom.pixels import apply_color_lut, get_decoder, pixel_array

from retinacast.data.photographs.depth import to_eight_bits
from retinacast.data.photographs.jpeg import load_whole
from retinacast.data.photographs.limits import MAX_FILE_BYTES, Unreadable, check_size

# pydicom's warnings about irregular tags quote their values.
warnings.filterwarnings("ignore", module=r"pydicom\.")

_PIECE_BYTES = 2**20


def open_dicom(file: BinaryIO, **options: Any) -> pydicom.Dataset:
    """`pydicom.dcmread`, which would inflate a deflated file whole before any limit could be checked."""
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") == pydicom.uid.DeflatedExplicitVRLittleEndian:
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
    check_size(dataset.Columns, dataset.Rows)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    _check_compression(dataset)

    # pydicom turns YBR into RGB here, so it must not be converted again.
    samples = pixel_array(dataset, index=0)
    colour_model = dataset.PhotometricInterpretation
    if colour_model == "PALETTE COLOR":
        return to_eight_bits(apply_color_lut(samples, dataset)[..., :3])
    if colour_model == "MONOCHROME1":
        samples = 2 ** (dataset.BitsStored - dataset.PixelRepresentation) - 1 - samples.astype(np.int64)
    pixels = to_eight_bits(samples, max(8, dataset.BitsStored))
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def _check_compression(dataset: pydicom.Dataset) -> None:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise Unreadable(f"is compressed as {syntax.name}, which can't be read") from error
    if not decoder.is_available:
        raise Unreadable(f"is compressed as {syntax.name}: run `pip install python-gdcm` to read it")
    if syntax in (pydicom.uid.JPEGBaseline8Bit, *pydicom.uid.JPEG2000TransferSyntaxes):
        # The compressed frame states its own size, which need not be that of the tags.
        frame = get_frame(dataset.PixelData, 0, number_of_frames=int(dataset.get("NumberOfFrames") or 1))
        with Image.open(io.BytesIO(frame), formats=("JPEG", "JPEG2000")) as image:
            check_size(*image.size)
            if image.format == "JPEG":
                image.draft(None, (1, 1))
                load_whole(image)
