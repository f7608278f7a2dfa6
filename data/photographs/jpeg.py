"""The damage to a JPEG that its decoder passes over."""

import numpy as np
from PIL import Image

from retinacast.data.photographs.limits import TRUNCATED, Unreadable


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
