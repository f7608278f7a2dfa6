"""Many small pictures in one .npy file, mapped into memory and read only where needed."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from retinacast.errors import InputError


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
