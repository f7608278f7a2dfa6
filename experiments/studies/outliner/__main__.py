"""Fit the outliner and score it: `python -m retinacast.experiments.studies.outliner FOLDER --out DIR`."""

from pathlib import Path
from typing import Annotated

import typer

from retinacast.console import run_script, say
from retinacast.errors import InputError
from retinacast.experiments.studies.outliner.outlines import read_outlines, split_by_patient
from retinacast.files import write_json
from retinacast.measuring.results import FINDER_WEIGHTS
from retinacast.outputs import Outputs

WEIGHTS, SCORES = "outliner.keras", "scores.json"


def main(
    folder: Annotated[Path, typer.Argument(help="GRAPE's folder, or one with images/ and masks/.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help=f"The folder for {WEIGHTS} and {SCORES}.")],
    second_clinic: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Another such folder, scored by cross-validation.")
    ] = None,
    offset: Annotated[
        float, typer.Option(min=-0.3, max=0.3, help="How much larger its readers draw the ratio.")
    ] = 0.0,
    folds: Annotated[int, typer.Option(min=2, help="Of the second clinic. Each adds a tracer.")] = 5,
    validate: Annotated[
        bool,
        typer.Option("--validate", help="To compare settings: score validation patients, not the test ones."),
    ] = False,
    views: Annotated[int, typer.Option(min=1, help="Augmented views of each photograph.")] = 10,
    steps: Annotated[int, typer.Option(min=1, help="Training steps of each tracer.")] = 1500,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace files that this did not write.")
    ] = False,
) -> None:
    """Fit the model that outlines disc and cup, and score it on held-out patients."""
    outputs = Outputs(out, "outliner", filter(None, [folder, second_clinic]), overwrite)
    outputs.add(WEIGHTS, SCORES)
    parts = split_by_patient(read_outlines(folder))
    second = read_outlines(second_clinic) if second_clinic else []
    if second and len({eye.patient for eye in second}) < folds:
        raise InputError(f"{second_clinic} has fewer patients than the {folds} folds. Lower --folds.")

    from retinacast.experiments.studies.outliner import fitting, scoring
    from retinacast.measuring.outliner import Outliner

    finder = Outliner(FINDER_WEIGHTS)
    fitted = fitting.fit_outliner(
        finder,
        parts["train"],
        parts["validation"],
        second,
        offset=offset,
        folds=folds,
        views=views,
        steps=steps,
    )
    split, eyes = ("validation", parts["validation"]) if validate else ("test", parts["test"])
    scores = scoring.score(finder.with_tracer(fitted.model), eyes)
    if second:
        found = [
            each
            for member, fold in zip(fitted.members, fitted.folds, strict=True)
            for each in scoring.measure_all(finder.with_tracer(member), fold)
        ]
        scores["second_clinic"] = scoring.accuracy([eye for fold in fitted.folds for eye in fold], found)
    with outputs.writing(last=SCORES) as staging:
        fitted.model.save(staging / WEIGHTS)
        patients = list(dict.fromkeys(eye.patient for eye in eyes))
        write_json(staging / SCORES, {"scored_on": split, "patients": patients, **scores})
    scoring.print_scores(f"{folder.resolve().name}, {split} patients", scores)
    say(f"\nUse it with: retinacast measure PHOTOGRAPHS --out DIR --weights {out / WEIGHTS}")


if __name__ == "__main__":
    run_script(main)
