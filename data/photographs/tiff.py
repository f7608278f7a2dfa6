"""Grey and RGB TIFF files, of any depth and layout."""

import io
import logging

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from retinacast.data.photographs.depth import to_eight_bits
from retinacast.data.photographs.limits import TRUNCATED, Unreadable, check_size

# tifffile logs each oddity in a file's tags, without the file's name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(content: bytes) -> Image.Image | None:
    """The first picture in 8 bits, with its orientation. None for palette, CMYK and the like: Pillow's."""
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        kinds = (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        if page.photometric not in kinds or page.bitspersample in (1, 2, 4):
            return None
        check_size(page.imagewidth, page.imagelength * page.imagedepth * -(-page.samplesperpixel // 4))
        if max(np.add(page.dataoffsets, page.databytecounts)) > len(content):
            raise Unreadable(TRUNCATED)
        # ImageJ and OME keep each colour on a page of its own.
        is_split = file.series[0].axes == "CYX" and file.series[0].shape[0] == 3
        source = file.series[0] if is_split else page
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
