"""The files that a forecaster's evaluation adds to those of every evaluation."""

from collections.abc import Sequence

from retinacast.outputs import Outputs

COHORT, HORIZONS, FIGURES = "cohort-by-split.csv", "horizon-predictions.csv", "figures"
CURVES = ("roc", "precision_recall", "calibration", "decision")


def figure_name(*parts: str) -> str:
    return f"{FIGURES}/{'-'.join(parts).replace('_', '-')}.svg"


def declare_files(outputs: Outputs, months: Sequence[float]) -> None:
    """Raises InputError now if one can't go there. Those of an earlier evaluation are replaced or removed."""
    outputs.add(COHORT)
    if months:
        outputs.add(HORIZONS)
    names = [figure_name(curve, rows) for curve in CURVES for rows in ("negative_now", "all")]
    names += [
        figure_name(kind, f"{m:g}", "months") for kind in ("calibration", "kaplan_meier") for m in months
    ]
    outputs.add(*names)
