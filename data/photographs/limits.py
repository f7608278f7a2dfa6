"""The largest photograph that is read, and the thinnest. Sizes are checked before any pixel is decoded."""

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000
MAX_ELONGATION = 50
TOO_MANY_PIXELS = f"is too large: the limit is {MAX_PIXELS // 10**6} megapixels"
TRUNCATED = "is truncated or damaged"


class Unreadable(Exception):
    """Why a file is no photograph, in words that follow its name: "is empty"."""


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{TOO_MANY_PIXELS}, and it has {width} x {height} pixels")


def check_shape(width: int, height: int) -> None:
    if max(width, height) > MAX_ELONGATION * min(width, height):
        raise Unreadable(f"is too thin to be a photograph: it has {width} x {height} pixels")
