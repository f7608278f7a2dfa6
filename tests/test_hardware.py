"""Made-up machines: a script stands in for nvidia-smi, and a file for /proc/cpuinfo."""

import pytest
import tensorflow as tf

from retinacast import hardware
from retinacast.settings import resolve
from retinacast.training.devices import announce_device

LISTED = (
    "GPU 0: NVIDIA A100 (UUID: GPU-1)\n  MIG 1g.5gb Device 0: (UUID: MIG-2)\nGPU 1: NVIDIA A100 (UUID: GPU-3)"
)


@pytest.fixture(autouse=True)
def _bare_machine(tmp_path, monkeypatch):
    for name in ("bin", "wsl"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "_WSL_PROGRAMS", str(tmp_path / "wsl"))
    monkeypatch.setattr(hardware, "_CPU_INFO", tmp_path / "cpuinfo")
    with_tensorflow_gpus(0, monkeypatch)


def with_driver(folder, answer=LISTED):
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{answer}'\n")
    (folder / "nvidia-smi").chmod(0o755)


def with_tensorflow_gpus(count, monkeypatch, capability=(8, 0)):
    gpus = [tf.config.PhysicalDevice(f"/physical_device:GPU:{n}", "GPU") for n in range(count)]
    details = {"device_name": "NVIDIA X", "compute_capability": capability}
    for name in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(tf.config, name, lambda kind: gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: details)


@pytest.fixture
def announced(capsys):
    def announce(**settings):
        announce_device(resolve("glim", "paper", **settings))
        return capsys.readouterr().err

    return announce


@pytest.mark.parametrize("place", ["bin", "wsl"])
def test_gpus_are_counted(place, tmp_path, monkeypatch):
    with_driver(tmp_path / place, "NVIDIA-SMI has failed because it could not communicate with the driver.")
    assert hardware.nvidia_gpus() == 0
    with_driver(tmp_path / place)
    assert hardware.nvidia_gpus() == 2
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert hardware.nvidia_gpus() == 0


def test_a_gpu_that_tensorflow_cannot_use_is_mentioned_with_its_remedy(announced, tmp_path, monkeypatch):
    assert announced() == "Device: CPU. Precision: float32.\n"
    with_driver(tmp_path / "bin")
    assert "pip install '.[gpu]'" in announced()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "Note" not in announced()


def test_a_gpu_is_named_with_its_precision(announced, tmp_path, monkeypatch):
    with_driver(tmp_path / "bin")
    with_tensorflow_gpus(1, monkeypatch)
    assert announced() == "Device: GPU (NVIDIA X). Precision: float32 with TF32.\n"
    assert "Note" not in announced(precision="bfloat16")
    with_tensorflow_gpus(2, monkeypatch, capability=(7, 5))
    said = announced(precision="bfloat16")
    assert "Precision: bfloat16 in the encoders, and otherwise float32." in said
    assert "one of 2 GPUs" in said
    assert "no instructions for bfloat16" in said


@pytest.mark.parametrize(
    ("flags", "variables", "fast"),
    [
        ("avx2 avx512f", {}, False),
        ("avx512f avx512_bf16", {}, True),
        ("amx_bf16 amx_tile", {}, True),
        ("avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "0"}, False),
    ],
)
def test_bfloat16_is_fast_where_onednn_has_instructions_for_it(flags, variables, fast, tmp_path, monkeypatch):
    assert not hardware.has_fast_bfloat16()
    (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nflags\t\t: fpu {flags}\n")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert hardware.has_fast_bfloat16() == fast
