"""Checking the columns that a model takes as covariates."""

from collections.abc import Sequence

import numpy as np

from retinacast.data.records import EyeHistory
from retinacast.data.tables.table import abridged
from retinacast.errors import InputError


def covariate_values(eyes: Sequence[EyeHistory], names: Sequence[str]) -> np.ndarray:
    """(visits, covariates), NaN where a cell is blank. A cell that is not a number is an error."""
    visits = [visit for eye in eyes for visit in eye.visits]
    problems = [
        f"{visit.origin}: {name} is '{visit.columns[name]}', which is not a number. Blank means unknown."
        for visit in visits
        for name in names
        if name in visit.columns and name not in visit.covariates
    ]
    if problems:
        raise InputError("\n".join(abridged(problems)))
    values = [[visit.covariates.get(name, np.nan) for name in names] for visit in visits]
    return np.array(values, "float64").reshape(len(visits), len(names))


def absent_covariates(eyes: Sequence[EyeHistory], names: Sequence[str]) -> list[str]:
    """Those of the names for which no visit has a value."""
    blank = np.isnan(covariate_values(eyes, names)).all(axis=0)
    return [name for name, absent in zip(names, blank, strict=True) if absent]


def numeric_columns(eyes: Sequence[EyeHistory]) -> list[str]:
    return sorted({name for eye in eyes for visit in eye.visits for name in visit.covariates})
