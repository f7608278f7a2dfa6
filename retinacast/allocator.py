"""Settings of how the process handles memory. The program and `train` choose them; an import never does."""

import ctypes
import gc
import platform


def collect_garbage_seldom() -> None:
    """Tracing a graph makes many objects that are all kept. Searching them takes a tenth of a small run."""
    gc.set_threshold(100_000, 20, 20)


def reuse_freed_memory() -> None:
    """Have glibc keep the memory of freed tensors, where it would ask the system for fresh pages each step.

    TensorFlow undoes this whenever it starts a data set from a generator.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for option, value in ((trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(option, value)
