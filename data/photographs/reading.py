"""Any photograph as upright 8-bit RGB. The format is told from the bytes, never from the name.

Sizes are checked before any pixel is decoded.
"""

import io
import logging
import stat
import warnings
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from retinacast.errors import InputError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
MAX_ELONGATION = 50
TOO_MANY_PIXELS = f"is too large: the limit is {MAX_PIXELS // 10**6} megapixels"
TRUNCATED = "is truncated or damaged"


SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm", ".dicom"})
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_JPEG_OR_PNG = (b"\xff\xd8\xff", b"\x89PNG")
_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_DEPTH_OFFSET = 24
_MOST_TIFF_PAGES = 16
# Older exports have no preamble, and open with a tag of group 2 or 8.
_BARE_DICOM = (b"\x02\x00", b"\x08\x00")

# Pillow warns of oddities in metadata that do no harm, and of sizes that `check_size` refuses anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")
# tifffile logs each oddity in a file's tags, without the file's name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class Unreadable(Exception):
    """Why a file is no photograph, in words that follow its name: "is empty"."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{TOO_MANY_PIXELS}, and it has {width} x {height} pixels")


@dataclass(frozen=True)
class Decoded:
    """Upright RGB pixels, perhaps reduced, and the size of the upright original."""

    pixels: np.ndarray
    width: int
    height: int

    def preview(self, side_needed: int) -> "Decoded":
        """Halved as often as keeps `side_needed`, much as a JPEG's decoder would have done."""
        pixels = self.pixels
        while max(pixels.shape[:2]) >= 2 * side_needed and min(pixels.shape[:2]) >= 2:
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        return Decoded(pixels, self.width, self.height)


def read_photograph(path: Path, max_side: int | None = None) -> np.ndarray:
    """The photograph as upright uint8 RGB (height, width, 3), reduced to `max_side` if it is larger."""
    try:
        pixels = decode(read_content(Path(path)), max_side).pixels
    except Unreadable as problem:
        raise InputError(f"{path} {problem}.") from problem
    return pixels if max_side is None else reduced(pixels, max_side)


def reduced(pixels: np.ndarray, max_side: int) -> np.ndarray:
    """The picture with no side over `max_side`, averaged so that nothing aliases."""
    height, width = pixels.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return pixels
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def read_content(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("is not a file")
        if status.st_size > MAX_FILE_BYTES:
            raise Unreadable(f"is too large: the limit is {MAX_FILE_BYTES // 10**6} MB")
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise Unreadable("is missing") from error
    except OSError as error:
        raise Unreadable(f"could not be read: {error.strerror}") from error
    if not content:
        raise Unreadable("is empty")
    return content


def is_picture(path: Path) -> bool:
    """Whether a file is named as a photograph, or starts as one. DICOM is told apart by its tags."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(4)
            # Cameras' raw files start as TIFF does.
            if start.startswith(_TIFF):
                return not path.suffix[1:2].isalpha()
            return start.startswith(_JPEG_OR_PNG) or bool(Image.open(file, formats=("BMP", "WEBP")))
    except (OSError, ValueError, Image.DecompressionBombError):
        return False


def decode(content: bytes, side_needed: int | None = None) -> Decoded:
    """Decode a file's bytes. A JPEG is decoded at 1/2, 1/4 or 1/8 if its longer side keeps `side_needed`."""
    try:
        picture = _decode(content, side_needed)
    except Unreadable:
        raise
    except Image.DecompressionBombError as error:
        raise Unreadable(TOO_MANY_PIXELS) from error
    except UnidentifiedImageError as error:
        raise Unreadable(_what_else(content)) from error
    except MemoryError as error:
        raise Unreadable("is too large for the memory that is free") from error
    except Exception as error:  # Decoders report damage with errors of every type.
        raise Unreadable(TRUNCATED) from error
    if max(picture.width, picture.height) > MAX_ELONGATION * min(picture.width, picture.height):
        raise Unreadable(f"is too thin to be a photograph: it has {picture.width} x {picture.height} pixels")
    return picture


def _decode(content: bytes, side_needed: int | None) -> Decoded:
    if content[128:132] == b"DICM" or content.startswith(_BARE_DICOM):
        from retinacast.data.photographs.dicom import decode_dicom  # pydicom is slow to import.

        pixels = decode_dicom(content)
        return Decoded(pixels, pixels.shape[1], pixels.shape[0])
    is_tiff = content.startswith(_TIFF)
    with _open_tiff(content) if is_tiff else Image.open(io.BytesIO(content), formats=_FORMATS) as image:
        return _decode_image(image, content, side_needed)


def _what_else(content: bytes) -> str:
    if content.startswith(_JPEG_OR_PNG):
        return TRUNCATED
    if content.startswith(_TIFF):
        return f"{TRUNCATED}, or is a kind of TIFF that can't be read"
    if content.startswith(b"%PDF"):
        return "is a PDF, not an image"
    return "is not an image in a known format (JPEG, PNG, TIFF, BMP, WebP or DICOM)"


def _decode_image(image: Image.Image, content: bytes, side_needed: int | None) -> Decoded:
    width, height = image.size
    check_size(width, height)
    # Of a PNG in 16-bit colour, Pillow would keep only the high byte.
    if image.mode in ("RGB", "RGBA") and image.format == "PNG" and content[_PNG_DEPTH_OFFSET] > 8:
        samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
        if samples is None:
            raise Unreadable(TRUNCATED)
        return Decoded(to_eight_bits(samples[..., ::-1]), *samples.shape[1::-1])

    is_jpeg = image.format in ("JPEG", "MPO")
    if is_jpeg:
        if side_needed:
            scale = side_needed / max(width, height)
            image.draft(None, (max(1, round(width * scale)), max(1, round(height * scale))))
        load_whole(image)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
        width, height = height, width
    ImageOps.exif_transpose(image, in_place=True)
    return Decoded(_to_rgb(image), *((width, height) if is_jpeg else image.size))


def _to_rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        return cv2.cvtColor(to_eight_bits(np.asarray(image)), cv2.COLOR_GRAY2RGB)
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, (0, 0, 0, 255))
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _open_tiff(content: bytes) -> Image.Image:
    """The first picture that is no thumbnail, in 8 bits and with its orientation."""
    import tifffile  # Slow to import.
    from tifffile import EXTRASAMPLE, PHOTOMETRIC

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        first = file.pages.first
        # A thumbnail is not always marked as one. The photograph follows it, or is in a sub-directory.
        others = *islice(first.pages or (), _MOST_TIFF_PAGES), *islice(file.pages, 1, _MOST_TIFF_PAGES)
        pages = [each.aspage() for each in (first, *others)]
        areas = [page.imagewidth * page.imagelength for page in pages]
        page = next(each for each, area in zip(pages, areas, strict=True) if 2 * area > max(areas))
        kinds = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        if page.photometric not in kinds or page.bitspersample in (1, 2, 4):
            if page.is_subifd:
                raise Unreadable("is a kind of TIFF that can't be read: export it as RGB")
            other = Image.open(io.BytesIO(content), formats=("TIFF",))  # Palette, CMYK and the like.
            other.seek(page.index)
            return other
        check_size(page.imagewidth, page.imagelength * page.imagedepth * -(-page.samplesperpixel // 4))
        if max(np.add(page.dataoffsets, page.databytecounts)) > len(content):
            raise Unreadable(TRUNCATED)
        # ImageJ and OME keep each colour on a page of its own.
        split = (each for each in file.series if each.axes == "CYX" and each.shape == (3, *page.shape))
        source = next(split, page)
        samples = source.asarray(maxworkers=1)
        orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
    samples = np.atleast_3d(np.moveaxis(samples, 0, 2) if source.axes in ("SYX", "CYX") else samples)
    has_alpha = page.extrasamples[-1:] == (EXTRASAMPLE.UNASSALPHA,)
    colours = to_eight_bits(samples[..., : 3 if samples.shape[2] >= 3 else 1])
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = 255 - colours
    image = Image.fromarray(colours if colours.shape[2] == 3 else colours[..., 0])
    if has_alpha:
        image.putalpha(Image.fromarray(to_eight_bits(samples[..., -1])))
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def load_whole(image: Image.Image) -> None:
    """Decode a JPEG, and refuse one whose data stops early at an end marker.

    libjpeg fills the rest with exactly 128, and Pillow drops its warning.
    """
    image.load()
    if image.mode in ("L", "RGB", "YCbCr"):
        width, height = image.size
        first, last = (np.asarray(image.crop((0, row, width, row + 1))) for row in (0, height - 1))
        if (last == 128).all() and not (first[:, 0] == 128).all():
            raise Unreadable(TRUNCATED)


def to_eight_bits(samples: np.ndarray, max_bits: int = 32) -> np.ndarray:
    """Scale samples to uint8 without clipping.

    Cameras put 10, 12 or 14 bits into 16 without saying so. White is therefore the top of the smallest
    even depth, up to `max_bits`, that holds the brightest sample; or 1 for floating point within 0..1.
    """
    if samples.dtype == np.uint8:
        return np.array(samples, order="C")
    values = np.nan_to_num(samples.astype(np.float32), copy=False, posinf=0, neginf=0)
    values -= min(values.min(), 0)
    brightest = float(values.max())
    if samples.dtype.kind == "f" and brightest <= 1:
        white = 1.0
    else:
        tops = (2.0 ** min(bits, max_bits) - 1 for bits in range(8, 18, 2))
        white = next((top for top in tops if top >= brightest), brightest)
    values *= 255 / white
    return np.rint(values, out=values).astype(np.uint8)


@lru_cache(maxsize=4)
def open_stack(path: Path) -> np.ndarray:
    """uint8 (pictures, size, size, 3). Whoever reads a stack anew calls `open_stack.cache_clear` first."""
    try:
        stack = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is missing, cut short or damaged: {error}.") from None
    if stack.dtype != "uint8" or stack.shape[1:] != (*stack.shape[1:2] * 2, 3):
        raise InputError(f"{path} does not hold square 8-bit RGB pictures.")
    return stack
