"""What only a simulation can settle: are the risks of converting true, and what does their interval cover?

The model reads each visit's cup-to-disc ratio, with noise, and no photograph. So many cohorts are affordable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import typer

from retinacast.console import print_table, run_script
from retinacast.data.clips import cut
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.simulation import CohortTruth, simulate_truth
from retinacast.data.splits import assign_splits
from retinacast.experiments.studies.measured_cohort import measured
from retinacast.forecasting.calibration import pooled
from retinacast.forecasting.evaluation.horizons import risk_groups
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.months import CLINICS_MONTHS
from retinacast.forecasting.training import ForecastDatasets, finish
from retinacast.settings import ForecasterSettings, parse_assignments, resolve
from retinacast.training.fit import fit_new_model

LOST_SHARE = 0.4
_CONVERSION_RATE = 0.4
_MANY_EYES, _CLINICS_EYES, _COHORTS, _MEMBERS, _TEST_SEED = 4000, 300, 6, 5, 1000


def measured_cohort(eyes: int, seed: int) -> tuple[CohortTruth, list[EyeHistory]]:
    """Simulated eyes, some lost to follow-up, with the covariate `cup`."""
    truth = simulate_truth(eyes=eyes, conversion_rate=_CONVERSION_RATE, seed=seed, lost_share=LOST_SHARE)
    return truth, measured(truth, seed)


def ignoring_censoring(eye: EyeHistory) -> EyeHistory:
    """The usual mistake: an eye that was last seen negative counts as negative for years to come."""
    last = eye.visits[-1]
    later = Visit(last.months + max(CLINICS_MONTHS), label=0)
    return eye if last.label else replace(eye, visits=(*eye.visits, later))


def trained_on(eyes: Sequence[EyeHistory], overrides: Mapping[str, Any]) -> Forecaster:
    chosen = {"image_encoder": "none", "covariates": ["cup"], "test_share": 0, **overrides}
    settings = resolve("glim-survival", "default", **chosen)
    assert isinstance(settings, ForecasterSettings)
    split = assign_splits(eyes, settings.validation_share, 0, settings.seed)
    model, history = fit_new_model(data := ForecastDatasets(split, settings))
    trained = finish(model, data, history)
    return Forecaster(trained.model, settings, trained.facts)


def risks_and_truth(
    forecaster: Forecaster, truth: CohortTruth, eyes: Sequence[EyeHistory]
) -> tuple[np.ndarray, np.ndarray]:
    """At every negative visit: (visits, horizons, risk and any interval), and the true (visits, horizons)."""
    clips = [cut(eye, forecaster.settings) for eye in eyes]
    risks = forecaster.risks_with_intervals(
        clips, [np.tile(CLINICS_MONTHS, (len(c.shown), 1)) for c in clips]
    )
    rows = [
        (own[index], [truth.best_risk(eye.patient_id, eye.eye, index, months) for months in CLINICS_MONTHS])
        for eye, own in zip(eyes, risks, strict=True)
        for index, visit in enumerate(eye.visits)
        if visit.label == 0
    ]
    return np.array([given for given, _ in rows]), np.array([true for _, true in rows])


def by_fifths(risks: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(5, 2): the mean of the risks given, and of the true ones, in each fifth of the former."""
    return np.array([(risks[rows].mean(), true[rows].mean()) for rows in risk_groups(risks, 5)])


def report_truth(overrides: Mapping[str, Any]) -> None:
    (_, eyes), test, rows = measured_cohort(_MANY_EYES, 0), measured_cohort(_MANY_EYES, _TEST_SEED), []
    for name, some in (("allowed for", eyes), ("ignored", [ignoring_censoring(eye) for eye in eyes])):
        risks, true = risks_and_truth(trained_on(some, overrides), *test)
        for place, months in enumerate(CLINICS_MONTHS):
            fifths = by_fifths(risks[:, place, 0], true[:, place])
            cells = (f"{given:.3f} / {right:.3f}" for given, right in fifths)
            rows.append([name, f"{months:g}", *cells, f"{np.abs(np.diff(fifths)).max():.3f}"])
    title = f"Risk given / true risk, by fifths: {_MANY_EYES} simulated eyes, {LOST_SHARE:.0%} of them lost"
    print_table(title, ("censoring", "months", *"12345", "largest gap"), rows)


def report_coverage(overrides: Mapping[str, Any]) -> None:
    test, settings = measured_cohort(_CLINICS_EYES, _TEST_SEED), {"members": _MEMBERS, **overrides}
    results = [
        risks_and_truth(
            trained_on(measured_cohort(_CLINICS_EYES, seed)[1], {**settings, "seed": seed}), *test
        )
        for seed in range(_COHORTS)
    ]
    (risks, low, high), true = np.moveaxis(np.array([given for given, _ in results]), -1, 0), results[0][1]
    others = [pooled(np.moveaxis(np.delete(risks, n, axis=0), 0, -1)) for n in range(_COHORTS)]
    shares = [((low <= aim) & (aim <= high)).mean(axis=(0, 1)) for aim in (np.array(others), true)]
    width = (high - low).mean(axis=(0, 1))
    print_table(
        f"What the 95% interval covers, over {_COHORTS} simulated cohorts of {_CLINICS_EYES} eyes",
        ("months", "the other cohorts' mean risk", "the simulator's truth", "mean width"),
        (
            [f"{m:g}", f"{a:.0%}", f"{b:.0%}", f"{w:.3f}"]
            for m, a, b, w in zip(CLINICS_MONTHS, *shares, width, strict=True)
        ),
    )


def main(
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Repeatable.")
    ] = None,
) -> None:
    """Hold glim-survival's risks and intervals to a simulator's truth."""
    overrides = parse_assignments(assignments or ())
    report_truth(overrides)
    report_coverage(overrides)


if __name__ == "__main__":
    run_script(main)
