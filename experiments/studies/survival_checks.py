"""What only a simulation can show: are the risks of converting true, and what does their interval cover?

The model reads each visit's cup-to-disc ratio, with noise, and no photograph. So many cohorts are affordable.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from retinacast.console import Assignments, print_table, run_script
from retinacast.data.clips import Question, cut
from retinacast.data.objectives import CLINICS_MONTHS
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.simulation import CohortTruth, simulate_truth
from retinacast.data.simulation.cohort import with_measured_cups
from retinacast.data.splits import assign_splits
from retinacast.forecasting.calibration import pooled
from retinacast.forecasting.evaluate import risk_groups
from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.training import ForecastDatasets, fitted_forecaster
from retinacast.settings import ForecasterSettings, parse_assignments, resolve
from retinacast.training.fit import fit_new_model

LOST_SHARE = 0.4
_CONVERSION_RATE = 0.4
_MANY_EYES, _CLINICS_EYES, _COHORTS, _MEMBERS, _TEST_SEED = 4000, 300, 6, 5, 1000


def measured_cohort(eyes: int, seed: int) -> tuple[CohortTruth, list[EyeHistory]]:
    """Simulated eyes, some lost to follow-up, with the covariate `cup`."""
    truth = simulate_truth(eyes=eyes, conversion_rate=_CONVERSION_RATE, seed=seed, lost_share=LOST_SHARE)
    return truth, with_measured_cups(truth, seed)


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
    model, _ = fit_new_model(data := ForecastDatasets(split, settings))
    return fitted_forecaster(model, data, settings)


def risks_and_truth(
    forecaster: Forecaster, truth: CohortTruth, eyes: Sequence[EyeHistory]
) -> tuple[np.ndarray, np.ndarray]:
    """At every visit at risk: (visits, horizons, risk and interval), and the true (visits, horizons)."""
    questions = [
        Question(clip, visit, months)
        for clip in (cut(eye, forecaster.settings) for eye in eyes)
        for visit in clip.shown
        if forecaster.objective.covers(clip.eye.visits[: visit + 1])
        for months in CLINICS_MONTHS
    ]
    true = [
        truth.best_risk(clip.eye.patient_id, clip.eye.eye, visit, ahead) for clip, visit, ahead in questions
    ]
    shape = (-1, len(CLINICS_MONTHS))
    return forecaster.predict(questions).to_numpy().reshape(*shape, 3), np.reshape(true, shape)


def by_fifths(risks: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(5, 2): the mean of the risks given, and of the true ones, in each fifth of the former."""
    return np.array([(risks[rows].mean(), true[rows].mean()) for rows in risk_groups(risks, 5)])


def gaps_from_truth(count: int, overrides: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """`by_fifths` for each horizon, with censoring allowed for and ignored, from `count` training eyes."""
    (_, eyes), test, results = measured_cohort(count, 0), measured_cohort(count, _TEST_SEED), {}
    for name, some in (("allowed for", eyes), ("ignored", [ignoring_censoring(eye) for eye in eyes])):
        risks, true = risks_and_truth(trained_on(some, overrides), *test)
        results[name] = np.array([by_fifths(*pair) for pair in zip(risks[..., 0].T, true.T, strict=True)])
    return results


def coverage(intervals: np.ndarray, true: np.ndarray) -> np.ndarray:
    """For each horizon: how often an interval holds the other cohorts' mean risk, and the truth; its width.

    `intervals` is (cohorts, visits, horizons, risk and interval).
    """
    risks, low, high = np.moveaxis(intervals, -1, 0)
    others = [pooled(np.moveaxis(np.delete(risks, n, axis=0), 0, -1)) for n in range(len(risks))]
    covered = [(low <= aim) & (aim <= high) for aim in (np.array(others), true)]
    return np.mean([*covered, high - low], axis=(1, 2)).T


def report_truth(overrides: Mapping[str, Any]) -> None:
    rows = [
        [
            name,
            f"{months:g}",
            *(f"{a:.3f} / {b:.3f}" for a, b in fifths),
            f"{np.abs(np.diff(fifths)).max():.3f}",
        ]
        for name, own in gaps_from_truth(_MANY_EYES, overrides).items()
        for months, fifths in zip(CLINICS_MONTHS, own, strict=True)
    ]
    title = f"Risk given / true risk, by fifths: {_MANY_EYES} simulated eyes, {LOST_SHARE:.0%} of them lost"
    print_table(title, ("censoring", "months", *"12345", "largest gap"), rows)


def report_coverage(overrides: Mapping[str, Any]) -> None:
    test, settings = measured_cohort(_CLINICS_EYES, _TEST_SEED), {"members": _MEMBERS, **overrides}
    cohorts = (
        (measured_cohort(_CLINICS_EYES, seed)[1], settings | {"seed": seed}) for seed in range(_COHORTS)
    )
    intervals, true = zip(*(risks_and_truth(trained_on(*cohort), *test) for cohort in cohorts), strict=True)
    shares = coverage(np.array(intervals), true[0])
    rows = [
        [f"{months:g}", f"{others:.0%}", f"{truth:.0%}", f"{width:.3f}"]
        for months, (others, truth, width) in zip(CLINICS_MONTHS, shares, strict=True)
    ]
    title = f"What the 95% interval covers, over {_COHORTS} simulated cohorts of {_CLINICS_EYES} eyes"
    header = ("months", "the other cohorts' mean risk", "the simulator's truth", "mean width")
    print_table(title, header, rows)


def main(assignments: Assignments = None) -> None:
    """Compare glim-survival's risks and intervals with a simulator's truth."""
    overrides = parse_assignments(assignments or ())
    report_truth(overrides)
    report_coverage(overrides)


if __name__ == "__main__":
    run_script(main)
