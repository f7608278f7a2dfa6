"""The cohort by split, as a paper's first table."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from retinacast.data.follow_up import follow_up_months
from retinacast.data.records import SPLITS, EyeHistory
from retinacast.reporting.held_out import HeldOut

FIRST_COLUMN = "characteristic"


def cohort_table(held_out: HeldOut) -> list[dict[str, str]]:
    """A row for each characteristic. A table other than the run's own has no splits, and one column."""
    eyes = held_out.own_table or held_out.records
    splits = {s: [eye for eye in eyes if eye.split == s] for s in SPLITS} if held_out.own_table else {}
    numeric = sorted({name for eye in eyes for visit in eye.visits for name in visit.covariates})
    columns = {name: _describe(some, numeric) for name, some in (splits | {"all": eyes}).items() if some}
    return [
        {FIRST_COLUMN: row, **{name: own[row] for name, own in columns.items()}} for row in columns["all"]
    ]


def _describe(eyes: Sequence[EyeHistory], numeric: Sequence[str]) -> Mapping[str, str]:
    visits = [visit for eye in eyes for visit in eye.visits]
    first_labels = [next((v.label for v in eye.visits if v.label is not None), None) for eye in eyes]

    def of_eyes(count: int) -> str:
        return f"{count} ({count / len(eyes):.0%})"

    def first_values(name: str) -> list[float]:
        own = ([visit.covariates[name] for visit in eye.visits if name in visit.covariates] for eye in eyes)
        return [values[0] for values in own if values]

    return {
        "Patients": str(len({eye.patient_id for eye in eyes})),
        "Eyes": str(len(eyes)),
        "Visits": str(len(visits)),
        "Visits with a photograph": str(sum(visit.photograph is not None for visit in visits)),
        "Ungraded visits": str(sum(visit.label is None for visit in visits)),
        "Eyes positive when first graded": of_eyes(first_labels.count(1)),
        "Eyes that convert": of_eyes(sum(eye.converts for eye in eyes)),
        "Visits of an eye, median (quartiles)": _median([len(eye.visits) for eye in eyes]),
        "Months of follow-up, median (quartiles)": _median([follow_up_months(eye.visits) for eye in eyes]),
        "Months between visits, median (quartiles)": _median(
            [b.months - a.months for eye in eyes for a, b in pairwise(eye.visits)]
        ),
        **{f"First {name}, median (quartiles)": _median(first_values(name)) for name in numeric},
    }


def _median(values: Sequence[float]) -> str:
    if not values:
        return ""
    middle, low, high = (
        f"{x:.3g}" if abs(x) < 100 else f"{x:.0f}" for x in np.quantile(values, [0.5, 0.25, 0.75])
    )
    return f"{middle} ({low} to {high})".replace("-", "−")  # A spreadsheet takes a hyphen for a formula.
