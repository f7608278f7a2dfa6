"""Samples of any depth as 8 bits."""

import numpy as np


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
