"""What this machine has, found without starting TensorFlow."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

_WSL_PROGRAMS = "/usr/lib/wsl/lib"  # It is not always on WSL2's PATH.
_CPU_INFO = Path("/proc/cpuinfo")


def has_fast_bfloat16() -> bool:
    """Whether the processor has AVX512-BF16 or AMX, and oneDNN is on to use it. Only Linux is asked."""
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() in ("0", "false"):
        return False
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_CPU_INFO.read_text().split())
    return False


def nvidia_gpus() -> int:
    """How many GPUs NVIDIA's driver lists, or 0 if CUDA_VISIBLE_DEVICES hides them all."""
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_PROGRAMS)
    if program and os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() not in ("", "-1", "NoDevFiles"):
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.run([program, "-L"], capture_output=True, timeout=30).stdout
            return sum(line.startswith(b"GPU ") for line in listed.splitlines())
    return 0
