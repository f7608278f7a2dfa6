"""Two things that only a simulated cohort can show: are the risks calibrated, and is Grad-CAM on the disc?

It trains a small C-GLIM-Net on a cohort whose validation and test splits are large enough to tell.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from retinacast.commands.train import train
from retinacast.console import Assignments, print_table, run_script
from retinacast.data.clips import cut
from retinacast.data.photographs.preparation import to_original
from retinacast.data.records import EyeHistory
from retinacast.data.simulation import simulate
from retinacast.errors import InputError
from retinacast.files import read_csv
from retinacast.forecasting.explanation import Explainer
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.metrics import calibration_slope
from retinacast.forecasting.predictions import never_positive, predictions
from retinacast.reporting.bootstrap import Resampling
from retinacast.settings import parse_assignments

_EYES, _CONVERSION_RATE, _SEED, _MAPPED_EYES = 1200, 0.4, 2, 300
_SETTINGS = {"model": "c-glim", "preset": "small", "validation_share": 0.25, "test_share": 0.55}


def calibration_row(rows: pd.DataFrame, column: str = "risk") -> list[object]:
    slope = calibration_slope(rows.label, rows[column], Resampling(rows.patient_id))
    return [len(rows), f"{slope:.2f}", f"{rows[column].mean():.3f}", f"{rows.label.mean():.3f}"]


def shares_on_disc(forecaster: Forecaster, eyes: Sequence[EyeHistory], truth: Path) -> np.ndarray:
    """(eyes, 2): the share of each eye's map that lies on its true disc, and that of an even map.

    The first is NaN for an empty map.
    """
    discs = {Path(row["image"]).name: row for row in read_csv(truth)}
    explainer, shares = Explainer(forecaster, 12.0), []
    for eye in eyes:
        heat, photograph = explainer.grad_cam(cut(eye, forecaster.settings)), eye.visits[-1].photograph
        if heat is None or photograph is None:
            raise InputError("This run's image encoder keeps no positions, so it has no Grad-CAM map.")
        view, disc = forecaster.prepared([eye])[photograph], discs[photograph.path.name]
        rows, columns = np.indices((view.height, view.width))
        distances = np.hypot(columns - float(disc["disc_x"]), rows - float(disc["disc_y"]))
        maps = [to_original(each, view, rows.shape) for each in (heat, np.ones_like(heat))]
        on_disc = distances <= float(disc["disc_radius"])
        shares.append([each[on_disc].sum() / each.sum() if each.any() else np.nan for each in maps])
    return np.array(shares)


def report(out: Path, overrides: Mapping[str, Any], count: int = _EYES) -> None:
    cohort = simulate(out / "simulated", eyes=count, conversion_rate=_CONVERSION_RATE, seed=_SEED)
    run = train(cohort.visits, out / "run", overwrite=True, **{**_SETTINGS, **overrides})
    eyes = [eye for eye in run.training_records() if eye.split == "test"]
    forecaster = Forecaster.from_run(run)
    about = f"{run.settings.model}, {run.settings.preset} preset, on {len(eyes)} simulated test eyes"

    rows = []
    for name, calibration in (("raw", None), ("calibrated", run.facts.calibration)):
        forecaster.facts = run.facts.model_copy(update={"calibration": calibration})
        table = predictions(forecaster, eyes)
        rows += [
            [name, "never yet positive", *calibration_row(never_positive(table))],
            [name, "all", *calibration_row(table)],
        ]
        if "risk_labels_withheld" in table:
            rows.append([name, "all, labels withheld", *calibration_row(table, "risk_labels_withheld")])
    print_table(
        f"Calibration: {about}", ("risks", "eyes", "forecasts", "slope", "mean risk", "observed"), rows
    )

    shares = shares_on_disc(forecaster, eyes[:_MAPPED_EYES], cohort.visits.with_name("truth.csv"))
    positive = np.array([eye.visits[-1].label == 1 for eye in eyes[:_MAPPED_EYES]])
    rows = [
        [name, len(some), np.isnan(some[:, 0]).sum(), *(f"{share:.0%}" for share in np.nanmean(some, axis=0))]
        for name, some in (("positive", shares[positive]), ("negative", shares[~positive]), ("all", shares))
    ]
    print_table(
        f"Grad-CAM: {about}", ("latest label", "eyes", "empty maps", "on the disc", "an even map"), rows
    )


def main(
    out: Annotated[Path, typer.Option(help="The folder for the cohort and the run.")],
    assignments: Assignments = None,
) -> None:
    """Measure calibration and Grad-CAM on a new simulated cohort."""
    report(out, parse_assignments(assignments or ()))


if __name__ == "__main__":
    run_script(main)
