"""DINOv2-small at 224 px on simulated photographs, in each precision that the processor has."""

from pathlib import Path

import numpy as np

from retinacast.data.simulation import simulate
from retinacast.experiments.benchmarks.measuring import Figure, in_checkout
from retinacast.hardware import has_fast_bfloat16


def measure(scratch: Path, against: Path | None = None) -> list[Figure]:
    images = simulate(scratch / "encoder", eyes=4).visits.with_name("images")
    plain = in_checkout(None, "timed_encoder", scratch, images, "float32")
    figures, base = [Figure("Photographs embedded a second", f"{plain['rate']:.1f}")], plain
    if against is not None:
        base = in_checkout(against, "timed_encoder", scratch, images, "float32")
        figures.append(Figure(f"The same in {against}", f"{base['rate']:.1f}"))
    if has_fast_bfloat16():
        fast = in_checkout(None, "timed_encoder", scratch, images, "bfloat16")
        a, b = (np.array(each["features"]) for each in (plain, fast))
        cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        rate = f"{fast['rate']:.1f}, or {fast['rate'] / base['rate']:.2f} times the line above"
        figures += [
            Figure("In bfloat16", rate, "1.6 times"),
            Figure("Its features' lowest cosine with float32's", f"{cosines.min():.4f}"),
        ]
    return figures
