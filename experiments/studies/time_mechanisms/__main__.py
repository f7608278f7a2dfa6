"""`python -m retinacast.experiments.studies.time_mechanisms [RUN_OR_TABLE] --out DIR`"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from retinacast.console import print_table, run_script, say
from retinacast.data.records import EyeHistory
from retinacast.data.simulation import simulate_truth
from retinacast.data.splits import assign_splits
from retinacast.errors import InputError
from retinacast.experiments.studies.measured_cohort import measured
from retinacast.experiments.studies.time_mechanisms.ablation import METRICS, ablate, thinned
from retinacast.experiments.studies.time_mechanisms.figure import draw
from retinacast.files import digest_of, write_json
from retinacast.forecasting.forecaster import Forecaster
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import Estimate
from retinacast.runs import Run
from retinacast.runs.provenance import is_simulated, read_for
from retinacast.runs.run import MANIFEST
from retinacast.settings import ForecasterSettings, combine, parse_assignments

_FOLDS, _PICTURE = 5, "time-matrix.png"
_SIMULATED_EYES = 4000
_FOR_SIMULATED = {
    "preset": "small",
    "image_encoder": "none",
    "covariates": ["cup"],
    "test_share": 0.4,
    "batch_size": 32,
    "learning_rate": 6e-3,
    "epochs": 20,
    "weight_decay": 0.3,
}


def main(
    out: Annotated[Path, typer.Option(help="The folder for the results. Its picture shows all that it has.")],
    source: Annotated[
        Path | None,
        typer.Argument(
            help="A run, whose split and frozen embedding serve; or a table, in five folds. "
            "With neither, the simulated cohort in which history matters."
        ),
    ] = None,
    title: Annotated[str, typer.Option(help="The cohort's name in the table and the picture.")] = "",
    drop: Annotated[float, typer.Option(min=0, max=0.9, help="The share of visits to drop at random.")] = 0,
    seeds: Annotated[int, typer.Option(min=1, help="Trainings of each row, on the same split.")] = 1,
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
) -> None:
    """Train GLIM-Net without TPE, without TMSA and with neither, and plot its learned time matrix."""
    run = Run.open(source) if source and (source / MANIFEST).is_file() else None
    chosen = ({} if source else _FOR_SIMULATED) | parse_assignments(assignments or ())
    settings = combine(None, None, None, chosen, run.settings if run else None)
    if not isinstance(settings, ForecasterSettings) or settings.model not in ("glim", "c-glim"):
        raise InputError(f"Table IV is for glim or c-glim, and the model is {settings.model}.")
    if settings.embeds_change or settings.members > 1:
        raise InputError(
            "Table IV needs one member, and not the embedding of change, which reads dates itself."
        )
    if settings.sees_future:
        raise InputError("Table IV scores forecasts, and a model with sees_future makes none.")
    cohort = source.name if source else "History cohort"
    title = title or cohort + f", {drop:.0%} of visits dropped" * bool(drop)
    outputs = Outputs(out, "time-mechanisms", [source] if source else [], private=False)
    outputs.add(name := f"study-{digest_of(title)[:8]}.json", _PICTURE)

    eyes: Sequence[EyeHistory]
    if run:
        eyes, folds = run.training_records(), 0
    elif source:
        eyes, folds = read_for(settings, source, None).records, _FOLDS
    else:
        eyes, folds = _history_cohort(settings), 0
    eyes = thinned(eyes, drop)
    if (not source or is_simulated(eyes)) and "simulated" not in title.lower():
        title += " (simulated)"
    frozen = Forecaster.from_run(run).visuals if run else None
    study = {
        "title": title,
        "settings": settings.model_dump(mode="json"),
        **ablate(eyes, settings, seeds, folds, frozen),
    }
    earlier = (each for each in outputs.digests if each != _PICTURE and outputs.is_ours(each))
    studies = {each: json.loads((out / each).read_bytes()) for each in earlier} | {name: study}
    with outputs.writing() as staging:
        for each, content in studies.items():
            write_json(staging / each, content)
        draw(sorted(studies.values(), key=lambda each: each["title"]), staging / _PICTURE)
    _show(study, seeds)
    say(f"The learned time matrix: {out / _PICTURE}")


def _history_cohort(settings: ForecasterSettings) -> Sequence[EyeHistory]:
    truth = simulate_truth(eyes=_SIMULATED_EYES, conversion_rate=0.5, scenario="history")
    return assign_splits(measured(truth), settings.validation_share, settings.test_share, settings.seed)


def _show(study: dict[str, Any], seeds: int) -> None:
    header = ["", *(heading for metric in METRICS.values() for heading in (metric, "lead"))]
    rows = [
        [name, *(str(Estimate(**row[m][part])) for m in METRICS.values() for part in ("score", "lead"))]
        for name, row in study["rows"].items()
    ]
    print_table(f"Table IV on {study['title']}", header, rows)
    settings = study["settings"]
    say(
        f"{study['forecasts']:,} test forecasts at visits not known to be positive, with {study['events']:,} "
        f"events. Preset: {settings['preset']}. Encoder: {settings['image_encoder']}. Seeds: {seeds}. "
        "A lead is GLIM-Net's over the row. Intervals are 95%, over patients. "
        "ACC is at an uncalibrated risk of a half."
    )


if __name__ == "__main__":
    run_script(main)
