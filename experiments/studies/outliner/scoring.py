"""How near the outliner comes to held-out outlines, and how far a changed photograph moves its ratio."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from retinacast.console import print_table, track
from retinacast.data.photographs.reading import Decoded, read_photograph
from retinacast.data.records import Photograph
from retinacast.experiments.studies.outliner.outlines import Outlined
from retinacast.measuring.outliner import Outliner
from retinacast.measuring.results import Ellipse, Measurement
from retinacast.reporting.bootstrap import Resampling

CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mirrored": lambda pixels: pixels[:, ::-1].copy(),
    "resized": lambda pixels: cv2.resize(pixels, None, fx=0.6, fy=0.6, interpolation=cv2.INTER_AREA),
    "padded": lambda pixels: np.pad(pixels, ((len(pixels) // 9, 0), (0, len(pixels) // 2), (0, 0))),
    "tinted": lambda pixels: (pixels * (0.85, 1.1, 1.25)).clip(0, 255).astype(np.uint8),
}
_MOST_CHANGED = 45
_LARGE, _READ_LARGE = 0.8, 0.7


def measure_pixels(outliner: Outliner, pixels: np.ndarray) -> Measurement:
    return outliner.measure(Decoded(pixels, *pixels.shape[1::-1]), Photograph(Path()))


def measure_all(outliner: Outliner, eyes: Sequence[Outlined]) -> list[Measurement]:
    return [measure_pixels(outliner, eye.pixels) for eye in track(eyes, "Measuring")]


def dice(outline: np.ndarray, found: Ellipse) -> float:
    """The overlap of an outline (points, 2) and an ellipse, drawn with 200 pixels across the larger."""
    zoom = 200 / max(np.ptp(outline, axis=0).max(), found.diameter)
    one, other = (
        cv2.fillPoly(
            np.zeros((600, 600), np.uint8), [np.rint(300 + zoom * (each - found[:2])).astype(np.int32)], 1
        )
        for each in (outline, found.outline())
    )
    return float(2 * (one & other).sum() / (one.sum() + other.sum()))


def accuracy(eyes: Sequence[Outlined], found: Sequence[Measurement]) -> dict[str, Any]:
    """A photograph without a measurement has Dice 0, and is counted but left out of the ratio's error."""
    pairs = list(zip(eyes, found, strict=True))
    given = [(eye, each) for eye, each in pairs if each.vcdr is not None]
    scores: dict[str, Any] = {
        "photographs": len(eyes),
        "patients": len({eye.patient for eye in eyes}),
        "blank": len(eyes) - len(given),
    }
    for index, part in enumerate(("disc", "cup")):
        overlaps = [dice(e.outlines[index], getattr(m, part)) if m.disc else 0 for e, m in pairs if e.placed]
        scores[f"{part}_dice"] = float(np.mean(overlaps)) if overlaps else None
    if len(given) < 2:
        return scores
    truth, ratios = np.array([(eye.vcdr, each.vcdr) for eye, each in given]).T
    errors = np.abs(ratios - truth)
    means = Resampling([eye.patient for eye, _ in given]).means(errors)
    both_vary = min(np.ptp(truth), np.ptp(ratios)) > 1e-6
    inside = [m.interval[0] <= ratio <= m.interval[1] for e, m in given if m.interval for ratio in e.readings]
    return scores | {
        "ratio_error": float(errors.mean()),
        "ratio_error_interval": np.percentile(means[1:] if len(means) > 1 else means, (2.5, 97.5)).tolist(),
        "ratio_error_of_a_constant": float(np.abs(truth - np.median(truth)).mean()),
        "ratio_bias": float((ratios - truth).mean()),
        "slope": float(np.polyfit(truth, ratios, 1)[0]) if both_vary else None,
        "correlation": float(np.corrcoef(truth, ratios)[0, 1]) if both_vary else None,
        "large_cups": int(np.sum(truth >= _LARGE)),
        "large_cups_read_large": int(np.sum((truth >= _LARGE) & (ratios >= _READ_LARGE))),
        "interval_half_width": given[0][1].half_width,
        "readings_in_the_interval": float(np.mean(inside)) if inside else None,
        "between_visits": _between_visits([eye for eye, _ in given], ratios),
        "between_visits_in_outlines": _between_visits([eye for eye, _ in given], truth),
    }


def _between_visits(eyes: Sequence[Outlined], ratios: np.ndarray) -> dict[str, float] | None:
    """Differences between successive photographs of an eye."""
    by_eye = defaultdict(list)
    for each, ratio in sorted(zip(eyes, ratios, strict=True), key=lambda pair: pair[0].name):
        by_eye[each.eye].append(ratio)
    steps = [abs(after - before) for own in by_eye.values() for before, after in pairwise(own)]
    if not steps:
        return None
    return {"pairs": len(steps), "mean": float(np.mean(steps)), "95%": float(np.percentile(steps, 95))}


def score(outliner: Outliner, eyes: Sequence[Outlined]) -> dict[str, Any]:
    """Scores from whole photographs where there are any, and from the outlined pictures themselves."""
    scores = {}
    wholes = [replace(eye, pixels=read_photograph(eye.whole), placed=False) for eye in eyes if eye.whole]
    for name, some in (("whole", wholes), ("outlined", list(eyes))):
        if not some:
            continue
        found = measure_all(outliner, some)
        scores[name] = accuracy(some, found)
        if "changes" not in scores:
            step = math.ceil(len(some) / _MOST_CHANGED)
            scores["changes"] = _changes(outliner, some[::step], found[::step])
    return scores


def print_scores(title: str, scores: Mapping[str, Any]) -> None:
    def shown(value: Any) -> Any:
        if isinstance(value, dict):
            return ", ".join(f"{name} {shown(each)}" for name, each in value.items())
        if isinstance(value, list):
            return " to ".join(map(shown, value))
        return f"{value:.3f}" if isinstance(value, float) else value

    kinds = [kind for kind in ("whole", "outlined", "second_clinic") if kind in scores]
    rows = [
        [name.replace("_", " "), *(shown(scores[kind].get(name)) for kind in kinds)]
        for name in scores["outlined"]
    ]
    print_table(title, ["", *(kind.replace("_", " ") for kind in kinds)], rows)
    rows = [[name, *map(shown, moves.values())] for name, moves in scores["changes"].items()]
    print_table("The same pictures, changed", ("", "photographs", "blank", "ratio moves by"), rows)


def _changes(outliner: Outliner, eyes: Sequence[Outlined], found: Sequence[Measurement]) -> dict[str, Any]:
    before = {index: each.vcdr for index, each in enumerate(found) if each.vcdr is not None}
    scores = {}
    for name, change in CHANGES.items():
        after = {index: measure_pixels(outliner, change(eyes[index].pixels)).vcdr for index in before}
        moves = [abs(ratio - before[index]) for index, ratio in after.items() if ratio is not None]
        mean = float(np.mean(moves)) if moves else None
        scores[name] = {"photographs": len(before), "blank": len(before) - len(moves), "ratio_moves_by": mean}
    return scores
