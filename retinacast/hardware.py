"""What this machine has, found without starting TensorFlow."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

# WSL2 has no /dev/nvidia* and no NVIDIA device on its PCI bus, and this folder is not always on its PATH.
_WSL_PROGRAMS = "/usr/lib/wsl/lib"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
_WITHOUT_BFLOAT16 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2", "AVX512_CORE", "AVX512_CORE_VNNI")
_CPU_INFO = Path("/proc/cpuinfo")


def has_fast_bfloat16() -> bool:
    """Whether the processor has AVX512-BF16 or AMX, and oneDNN may use it. Only Linux is asked."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() in ("0", "false") or limit in _WITHOUT_BFLOAT16:
        return False
    with suppress(OSError):
        return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_CPU_INFO.read_text().split())
    return False


def nvidia_gpus() -> int:
    """How many GPUs NVIDIA's driver lists, or 0 if CUDA_VISIBLE_DEVICES hides them all."""
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=_WSL_PROGRAMS)
    if program and not _gpus_hidden():
        with suppress(OSError, subprocess.SubprocessError):
            listed = subprocess.run([program, "-L"], capture_output=True, timeout=30).stdout
            return sum(line.startswith(b"GPU ") for line in listed.splitlines())
    return 0


def has_nvidia_card() -> bool:
    """Whether there is a card that the user has not hidden, even one without a driver."""
    with suppress(OSError):
        for device in () if _gpus_hidden() else _PCI_DEVICES.iterdir():
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == _NVIDIA and kind.startswith(_DISPLAY_CLASS):
                return True
    return False


def _gpus_hidden() -> bool:
    return os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
