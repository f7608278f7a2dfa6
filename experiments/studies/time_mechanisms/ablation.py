"""Training the four rows on the same eyes, and scoring them with paired intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retinacast.console import remark
from retinacast.data.forecast_examples import ForecastExamples
from retinacast.data.records import EyeHistory, Split
from retinacast.data.splits import cross_validation_splits
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.metrics import WITHIN_FOLDS, score_forecasts
from retinacast.forecasting.predictions import predictions
from retinacast.forecasting.training import ForecastDatasets
from retinacast.forecasting.visuals import Visuals
from retinacast.models.inspection import time_parameters
from retinacast.models.visits import from_features
from retinacast.reporting.bootstrap import summarise
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings
from retinacast.training.fit import fit_new_model

# Whether each has the time positional encoding, and the time-sensitive attention.
ROWS = {
    "GLIM-Net": (True, True),
    "w/o TPE": (False, True),
    "w/o TMSA": (True, False),
    "neither": (False, False),
}
METRICS = {WITHIN_FOLDS: "AUC", "accuracy": "ACC"}


def thinned(eyes: Sequence[EyeHistory], share: float, seed: int = 0) -> list[EyeHistory]:
    """Each visit is dropped with probability `share`, and an eye with it if none is left."""
    rng = np.random.default_rng(seed)
    kept = (replace(eye, visits=tuple(v for v in eye.visits if rng.random() >= share)) for eye in eyes)
    return [eye for eye in kept if eye.visits]


def ablate(
    eyes: Sequence[EyeHistory], settings: ForecasterSettings, seeds: int, folds: int, frozen: Visuals | None
) -> dict[str, Any]:
    """Each row's scores at visits not known to be positive, and how far the first row leads it.

    With no `folds`, the eyes have their split. `frozen` gives features in place of the model's own embedding.
    """
    splits = (
        cross_validation_splits(eyes, folds, settings.validation_share, settings.seed) if folds else [eyes]
    )
    draws, learned, rows = {}, [], {}
    for name, (encoding, attention) in ROWS.items():
        by_seed = []
        for seed in range(seeds):
            # The covariates' shortcut has means that decay with time, and so would tell every row the dates.
            own = {"time_encoding": encoding, "time_attention": attention, "covariate_shortcut": False}
            forecasts = []
            for fold, (forecaster, test) in enumerate(
                _trained(splits, settings, own | {"seed": seed}, frozen)
            ):
                outcomes = (o for o in predictions(forecaster, test).itertuples() if o.current_label != 1)
                forecasts += [(o.label, o.risk, o.patient_id, fold) for o in outcomes]
                learned += [time_parameters(forecaster.model)] * (encoding and attention)
            labels, risks, patients, fold_of = zip(*forecasts, strict=True)
            scores = score_forecasts(labels, risks, patients, folds=fold_of)
            by_seed.append([scores.draws[metric] for metric in METRICS])
        draws[name] = np.mean(by_seed, axis=0)
        rows[name] = {
            heading: {
                "score": summarise(draws[name][n]).as_json(),
                "lead": summarise(draws["GLIM-Net"][n] - draws[name][n]).as_json(),
                "seeds": [float(each[n][0]) for each in by_seed],
            }
            for n, heading in enumerate(METRICS.values())
        }
        remark(f"{name}: AUC {summarise(draws[name][0])}")
    spans = [eye.visits[-1].months - eye.visits[0].months for eye in eyes]
    counts = {"forecasts": len(labels), "events": sum(labels)}
    return {"rows": rows, "learned": learned, "longest_months": float(np.quantile(spans, 0.95)), **counts}


def _trained(
    splits: Sequence[Sequence[EyeHistory]],
    base: ForecasterSettings,
    changes: dict[str, Any],
    frozen: Visuals | None,
) -> Iterator[tuple[Forecaster, list[EyeHistory]]]:
    """An uncalibrated forecaster for each split, with its test eyes."""
    settings = base.model_copy(update=changes)
    for eyes in splits:
        data = _OnFeatures(eyes, settings, frozen) if frozen else ForecastDatasets(eyes, settings)
        model, _ = fit_new_model(data)
        facts = ForecasterFacts(horizon_months=(0, 0), calibration=None)
        yield Forecaster(model, settings, facts, frozen), data.part("test")


class _OnFeatures(ForecastDatasets):
    def __init__(self, eyes: Sequence[EyeHistory], settings: ForecasterSettings, frozen: Visuals) -> None:
        super().__init__(eyes, settings)
        self.frozen = frozen

    def after_frozen_encoders(self, model: Any) -> Any:
        return from_features(model)

    def examples(self, split: Split, model: Any = None) -> ForecastExamples:
        self.frozen.embed(clips := self.clips(split))
        images = self.frozen.input_for(from_features(model))
        return ForecastExamples(clips, images, self.settings)
