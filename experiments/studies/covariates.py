"""Does a useless covariate cost the photographs anything, and do photographs add to the visual field?

Each model is cross-validated on GRAPE, and scored within folds at the photographed visits.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer

from retinacast.console import print_table, remark, run_script
from retinacast.data.records import EyeHistory
from retinacast.data.sources import read_visits
from retinacast.data.splits import cross_validation_splits
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.metrics import WITHIN_FOLDS, score_forecasts
from retinacast.forecasting.predictions import predictions
from retinacast.forecasting.training import ForecastDatasets
from retinacast.reporting.bootstrap import summarise
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings, parse_assignments, resolve
from retinacast.training.fit import fit_new_model

_FOLDS = 5
_FIELD = {"covariates": ["iop", "mean_sensitivity"]}
# A name, its settings, and the model that it is compared with.
_MODELS: list[tuple[str, dict[str, Any], str]] = [
    ("photographs", {}, ""),
    ("photographs and noise", {"covariates": ["noise"]}, "photographs"),
    ("photographs and iop", {"covariates": ["iop"]}, "photographs"),
    ("iop and field", {**_FIELD, "image_encoder": "none"}, ""),
    ("photographs, iop and field", _FIELD, "iop and field"),
]
_SCORES = ("all eyes, labels withheld", "all eyes", "eyes negative now")


def with_noise(eyes: Sequence[EyeHistory], seed: int) -> list[EyeHistory]:
    rng = np.random.default_rng(seed)
    return [
        replace(
            eye,
            visits=tuple(replace(v, covariates={**v.covariates, "noise": rng.normal()}) for v in eye.visits),
        )
        for eye in eyes
    ]


def auc_draws(eyes: Sequence[EyeHistory], overrides: Mapping[str, Any]) -> np.ndarray:
    """For each of `_SCORES`, the AUC within folds on the data and on each resample of its patients."""
    settings = resolve("glim", "default", **overrides)
    assert isinstance(settings, ForecasterSettings)
    tables = []
    for fold, split in enumerate(
        cross_validation_splits(eyes, _FOLDS, settings.validation_share, settings.seed)
    ):
        data = ForecastDatasets(split, settings)
        model, _ = fit_new_model(data)
        forecaster = Forecaster(model, settings, ForecasterFacts(horizon_months=(0, 0), calibration=None))
        test = {(eye.patient_id, eye.eye): eye for eye in data.part("test")}
        table = predictions(forecaster, list(test.values())).assign(fold=fold)
        tables.append(
            table[[bool(test[r.patient_id, r.eye].visits[r.visit].photograph) for r in table.itertuples()]]
        )
    rows = pd.concat(tables)
    scored = (rows, "risk_labels_withheld"), (rows, "risk"), (rows[rows.at_risk], "risk")
    return np.array(
        [
            score_forecasts(own.label, own[name], own.patient_id, folds=own.fold).draws[WITHIN_FOLDS]
            for own, name in scored
        ]
    )


def main(
    table: Annotated[Path, typer.Argument(help="GRAPE's visit table, with iop and mean_sensitivity.")],
    seeds: Annotated[int, typer.Option(min=1, help="Each has its own folds, weights and noise.")] = 3,
    assignments: Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE")] = None,
) -> None:
    """Measure what covariates and photographs add to each other."""
    eyes, overrides = (
        read_visits(table, covariates=_FIELD["covariates"]).records,
        parse_assignments(assignments or ()),
    )
    draws, rows = {}, []
    for name, settings, other in _MODELS:
        by_seed = [
            auc_draws(with_noise(eyes, seed), {**settings, **overrides, "seed": seed})
            for seed in range(seeds)
        ]
        draws[name] = np.mean(by_seed, axis=0)
        rows.append([name, *map(summarise, draws[name])])
        remark(f"With {name}: {rows[-1][1]} on {_SCORES[0]}")
        if other:
            rows.append(
                [f"  less {other}", *(f"{summarise(lead):+.3f}" for lead in draws[name] - draws[other])]
            )
    print_table(f"AUC within folds on {table}, the mean of {seeds} seeds", ("inputs", *_SCORES), rows)


if __name__ == "__main__":
    run_script(main)
