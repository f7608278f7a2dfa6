"""Fit the outliner and score it: `python -m retinacast.experiments.studies.outliner FOLDER --out DIR`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.console import run_script, say
from retinacast.experiments.studies.outliner.outlines import read_outlines, split_by_patient
from retinacast.files import write_json
from retinacast.outputs import Outputs

WEIGHTS, SCORES = "outliner.keras", "scores.json"


def main(
    folder: Annotated[Path, typer.Argument(help="GRAPE's folder, or one with images/ and masks/.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help=f"The folder for {WEIGHTS} and {SCORES}.")],
    validate: Annotated[
        bool,
        typer.Option("--validate", help="To compare settings: score validation patients, not the test ones."),
    ] = False,
    rounds: Annotated[int, typer.Option(min=1, help="Each gives four augmented views of a photograph.")] = 4,
    finder_epochs: Annotated[int, typer.Option(min=1)] = 10,
    tracer_epochs: Annotated[int, typer.Option(min=1)] = 8,
    cache: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Keep the encoded views here: 6 MB for each photograph."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that this did not write.")
    ] = False,
) -> None:
    """Fit the model that outlines disc and cup, and score it on held-out patients."""
    outputs = Outputs(out, "outliner", [folder], overwrite)
    outputs.add(WEIGHTS, SCORES)
    parts = split_by_patient(read_outlines(folder))

    from retinacast.experiments.studies.outliner import fitting, scoring
    from retinacast.measuring.outliner import Outliner
    from retinacast.models.outliner import build_patch_encoder

    encoder = build_patch_encoder()
    heads = fitting.fit_outliner(encoder, parts["train"], rounds, finder_epochs, tracer_epochs, cache)
    split, eyes = ("validation", parts["validation"]) if validate else ("test", parts["test"])
    scores = scoring.score(Outliner(encoder, heads), eyes)
    with outputs.writing(last=SCORES) as staging:
        heads.save(staging / WEIGHTS)
        patients = list(dict.fromkeys(eye.patient for eye in eyes))
        write_json(staging / SCORES, {"scored_on": split, "patients": patients, **scores})
    scoring.print_scores(f"{folder.resolve().name}, {split} patients", scores)
    say(f"\nUse it with: retinacast measure PHOTOGRAPHS --out DIR --weights {out / WEIGHTS}")


if __name__ == "__main__":
    run_script(main)
