"""Two things that only simulated eyes can show: does a captioner look at the lesions, and name a new one?

It trains on a cohort from which every eye with hard exudates has been removed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Annotated, Any, NamedTuple

import cv2
import numpy as np
import typer

from retinacast.captioning.captioner import Captioner
from retinacast.captioning.evaluate import finding_places
from retinacast.commands.train import train
from retinacast.console import Assignments, print_table, run_script
from retinacast.data.photographs.preparation import to_original
from retinacast.data.records import CaptionExample, Photograph
from retinacast.data.simulation import simulate
from retinacast.data.simulation.drawing import Retina, photograph
from retinacast.errors import InputError
from retinacast.files import read_csv, write_csv
from retinacast.settings import parse_assignments

_EYES, _NEW_EYES_OF_A_KIND, _PIXELS = 200, 30, 256
_NEAR_PIXELS = 10
_HELD_OUT = "hard exudates"
_KEYWORDS = {"drusen": "drusen", "haemorrhages": "retinal haemorrhages", "exudates": _HELD_OUT}
_OTHER_KEYWORDS = ("drusen, retinal detachment", "drusen, no haemorrhage", "RAPD +")


class Named(NamedTuple):
    """The `share` of drafts that hold their keywords word for word, and their mean confidence."""

    share: float
    confidence: float
    first_draft: str


def eyes_with_lesions(finding: str, folder: Path) -> tuple[list[CaptionExample], list[np.ndarray]]:
    """New photographs, and for each the pixels of its lesions."""
    examples, masks = [], []
    for number in range(_NEW_EYES_OF_A_KIND):
        seed = [number, *finding.encode()]
        retina = Retina(finding, bool(number % 2), _PIXELS, np.random.default_rng(seed))
        pixels, mask = (  # The same random numbers frame both alike.
            photograph(canvas, "OD", "camera-A", _PIXELS, np.random.default_rng(seed)).pixels
            for canvas in (retina.with_cup(0.45), np.dstack([retina.lesions] * 3))
        )
        cv2.imwrite(str(path := folder / f"{finding}-{number}.png"), pixels[..., ::-1])
        examples.append(CaptionExample(Photograph(path), _KEYWORDS[finding]))
        masks.append(mask[..., 0] > 64)
    return examples, masks


def shares_on_lesions(
    captioner: Captioner, examples: Sequence[CaptionExample], masks: Sequence[np.ndarray]
) -> np.ndarray:
    """The mean share of the gallery's map on the lesions and near them, each beside that of an even map."""
    if (attention := captioner.attention(examples)) is None:
        raise InputError("This model attends to no regions. It needs decoder=attention and an image encoder.")
    shares = []
    for (words, maps), view, mask in zip(attention, captioner.prepared(examples), masks, strict=True):
        if not words:  # The draft is the keywords alone.
            continue
        heat = maps[finding_places(words, _KEYWORDS)[0]].mean(axis=0)
        near = cv2.distanceTransform((~mask).astype("uint8"), cv2.DIST_L2, 3) <= _NEAR_PIXELS
        both = [to_original(each, view, mask.shape) for each in (heat, np.ones_like(heat))]
        shares.append([each[where].sum() / each.sum() for where in (mask, near) for each in both])
    if not shares:
        raise InputError(
            f"The model wrote nothing for “{examples[0].keywords}”, so it has no map to measure."
        )
    return np.mean(shares, axis=0)


def report(out: Path, overrides: Mapping[str, Any]) -> tuple[dict[str, np.ndarray], dict[str, Named]]:
    """Prints two tables, and returns their rows: `shares_on_lesions` by finding, and `Named` by keywords."""
    whole = simulate(out / "simulated", eyes=_EYES, overwrite=True).captions
    rows = [row for row in read_csv(whole) if row["keywords"] != _HELD_OUT]
    write_csv(table := whole.with_name("captions-without-exudates.csv"), list(rows[0]), rows)
    run = train(table, out / "run", model="captioner", overwrite=True, **overrides)
    captioner, about = Captioner.from_run(run), f"{run.settings.preset} preset, new simulated eyes"

    with TemporaryDirectory() as folder:
        eyes = {finding: eyes_with_lesions(finding, Path(folder)) for finding in _KEYWORDS}
        # For the finding that it never learnt the decoder writes nothing, so it looks nowhere.
        attention = {name: shares_on_lesions(captioner, *eyes[name]) for name in ("drusen", "haemorrhages")}
        groups = [examples for examples, _ in eyes.values()]
        groups += [[replace(example, keywords=text) for example in groups[0]] for text in _OTHER_KEYWORDS]
        named = {examples[0].keywords: _named(captioner, examples) for examples in groups}
    print_table(
        f"Attention while a finding is written: {about}",
        ("finding", "on lesions", "an even map", f"within {_NEAR_PIXELS} px", "an even map"),
        ([name, *(f"{share:.1%}" for share in shares)] for name, shares in attention.items()),
    )
    print_table(
        f"Keywords, of which training showed the first two: {about}",
        ("keywords", "named word for word", "mean confidence", "the first draft"),
        ([text, f"{row.share:.0%}", f"{row.confidence:.2f}", row.first_draft] for text, row in named.items()),
    )
    return attention, named


def _named(captioner: Captioner, examples: Sequence[CaptionExample]) -> Named:
    drafts, keywords = captioner.describe(examples), examples[0].keywords.split(", ")
    share = fmean(all(keyword in draft.text for keyword in keywords) for draft in drafts)
    return Named(share, fmean(draft.confidence or 0 for draft in drafts), drafts[0].text)


def main(
    out: Annotated[Path, typer.Option(help="The folder for the cohort and the run.")],
    assignments: Assignments = None,
) -> None:
    """Measure a captioner's attention, and its use of new keywords, on simulated eyes."""
    report(out, parse_assignments(assignments or ()))


if __name__ == "__main__":
    run_script(main)
