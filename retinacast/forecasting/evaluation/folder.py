"""The files that a forecaster's evaluation adds to those of every evaluation."""

from collections.abc import Sequence
from pathlib import Path

from retinacast.forecasting.evaluation.cohort_table import FIRST_COLUMN
from retinacast.outputs import Outputs, containing, csv_header
from retinacast.reporting.figures import FILE_MARK
from retinacast.reporting.outputs import MARKS

COHORT, HORIZONS, FIGURES = "cohort-by-split.csv", "horizon-predictions.csv", "figures"
CURVES = ("roc", "precision_recall", "calibration", "decision")
_IS_FIGURE = containing(FILE_MARK)


def figure_name(*parts: str) -> str:
    return f"{FIGURES}/{'-'.join(parts).replace('_', '-')}.svg"


def declare_files(outputs: Outputs, months: Sequence[float]) -> None:
    """Raises InputError now if one can't go there. Those of an earlier evaluation are replaced or removed."""
    outputs.add(COHORT, _is_cohort_table)
    outputs.remove_earlier([HORIZONS], _is_horizons)
    if months:
        outputs.add(HORIZONS, _is_horizons)
    names = [figure_name(curve, rows) for curve in CURVES for rows in ("negative_now", "all")]
    names += [
        figure_name(kind, f"{m:g}", "months") for kind in ("calibration", "kaplan_meier") for m in months
    ]
    for name in names:
        outputs.add(name, _IS_FIGURE)
    outputs.remove_earlier(
        (f"{FIGURES}/{p.name}" for p in outputs.folder.glob(f"{FIGURES}/*.svg")), _IS_FIGURE
    )


def _is_cohort_table(path: Path) -> bool:
    header = csv_header(path)
    return header[0] == FIRST_COLUMN and header[-1] in ("all", *MARKS)


def _is_horizons(path: Path) -> bool:
    """Not if its owner has added a column at the end."""
    *header, last = csv_header(path)
    return "negative_until" in header and (last in ("risk", *MARKS) or last.startswith("control_"))
