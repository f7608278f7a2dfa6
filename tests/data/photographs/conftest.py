import io
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate


@pytest.fixture(scope="session")
def eye():
    """A simulated right eye, 448 pixels square."""
    pixels = np.array(Image.open(Path(__file__).with_name("simulated.jpg")))
    pixels.flags.writeable = False
    return pixels


@pytest.fixture(scope="session")
def true_disc():
    """Where the simulator drew that eye's disc, whose radius is 28.5 pixels."""
    return np.array([345.3, 216.6])


@pytest.fixture(scope="session")
def encoded():
    def encode(picture, kind, **options):
        buffer = io.BytesIO()
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
        image.save(buffer, kind, **options)
        return buffer.getvalue()

    return encode


@pytest.fixture
def save(tmp_path):
    """`save(name, bytes or pixels or a Pillow image)` gives the path of the new file."""

    def write(name, picture, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(picture, bytes):
            path.write_bytes(picture)
        else:
            (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
        return path

    return write


@pytest.fixture(scope="session")
def dicom():
    """The bytes of an ophthalmic DICOM file. `data` is stored as given, for a picture of `shape`."""

    def encode(shape, data, colour_model="RGB", bits=8, syntax=pydicom.uid.ExplicitVRLittleEndian, **tags):
        dataset = pydicom.Dataset()
        dataset.file_meta = pydicom.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.SOPClassUID = pydicom.uid.OphthalmicPhotography8BitImageStorage
        dataset.SOPInstanceUID = "1.2.3.4"
        dataset.Rows, dataset.Columns = shape[:2]
        dataset.PhotometricInterpretation = colour_model
        dataset.SamplesPerPixel = 3 if len(shape) == 3 else 1
        dataset.PlanarConfiguration = dataset.PixelRepresentation = 0
        dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 8 if bits == 8 else 16, bits, bits - 1
        dataset.PixelData = encapsulate([data]) if syntax.is_compressed else data
        dataset.update(tags)
        buffer = io.BytesIO()
        dataset.save_as(buffer, enforce_file_format=True)
        return buffer.getvalue()

    return encode
