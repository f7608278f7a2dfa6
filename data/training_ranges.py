"""What a run keeps of its training inputs, and whether a new table, visit or horizon is like them."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from retinacast.data.clips import clips_with_targets
from retinacast.data.objectives import objective_of
from retinacast.data.records import EyeHistory, Visit
from retinacast.data.tables.columns import plain_header
from retinacast.data.tables.table import quoted
from retinacast.errors import InputError, unknown_name
from retinacast.settings import ForecasterSettings

# An input that is older than this at a visit says little about the eye on that day.
OLD_MONTHS = 36
# A model has learned what a gap means if this many patients had it, in this share of training's forecasts.
_FEWEST_PATIENTS, _LEAST_SHARE = 10, 0.05
# The most that one patient adds to a log-likelihood ratio, so that one eye never decides it.
_MOST_EVIDENCE = 5.0
_ENOUGH_FOR_A_SPREAD = 30

# A column (a covariate, "image" or "label") that has no value up to a visit, or only an old one.
Gap = tuple[str, Literal["absent", "old"]]


class CovariateRange(BaseModel, frozen=True):
    """`by_label` has the mean and standard deviation at negative visits (0) and at positive ones (1)."""

    low: float
    high: float
    mean: float
    standard_deviation: float
    by_label: dict[int, tuple[float, float]] = {}

    @classmethod
    def of(cls, name: str, eyes: Sequence[EyeHistory]) -> Self:
        values, labels, _ = _column(name, eyes)
        groups = {label: values[labels == label] for label in (0, 1)}
        return cls(
            low=values.min(),
            high=values.max(),
            mean=values.mean(),
            standard_deviation=values.std(),
            by_label={label: (own.mean(), own.std()) for label, own in groups.items() if len(own) > 1},
        )

    @property
    def is_binary(self) -> bool:
        return (self.low, self.high) == (0, 1)

    def is_far(self, value: float) -> bool:
        return not self.low - self.standard_deviation <= value <= self.high + self.standard_deviation

    def __str__(self) -> str:
        return f"{self.low:.4g} to {self.high:.4g}"


class TrainingRanges(BaseModel, frozen=True):
    """`usual_gaps` are the missing inputs that training met often enough to forecast without them."""

    covariates: dict[str, CovariateRange] = {}
    usual_gaps: list[Gap] = []


def training_ranges(train: Sequence[EyeHistory], settings: ForecasterSettings) -> TrainingRanges:
    objective = objective_of(settings)
    forecasts = [
        (clip.eye, index)
        for clip in clips_with_targets(train, settings, 0)
        for index in clip.shown
        if any(objective.targets(clip, index))
    ]
    patients = defaultdict(list)
    for eye, index in forecasts:
        for gap in gaps_in(eye.visits[: index + 1], settings):
            patients[gap].append(eye.patient_id)
    return TrainingRanges(
        covariates={name: CovariateRange.of(name, train) for name in settings.covariates},
        usual_gaps=sorted(
            gap
            for gap, own in patients.items()
            if len(set(own)) >= _FEWEST_PATIENTS and len(own) >= _LEAST_SHARE * len(forecasts)
        ),
    )


def gaps_in(visits: Sequence[Visit], settings: ForecasterSettings) -> Iterator[Gap]:
    """What a forecast at the last of these visits lacks, of all that the model reads."""
    for name in _measured_inputs(settings):
        known = (v for v in reversed(visits) if (v.photograph if name == "image" else name in v.covariates))
        if (latest := next(known, None)) is None:
            yield name, "absent"
        elif visits[-1].months - latest.months > OLD_MONTHS:
            yield name, "old"
    if settings.use_labels and not (settings.hide_labels or settings.is_blind) and visits[-1].label is None:
        yield "label", "absent"


def describe_gap(gap: Gap) -> str:
    name, kind = gap
    if name == "label":
        return "the latest visit is ungraded"
    noun = "usable photograph" if name == "image" else f"value for {name}"
    return f"no {noun}" + (f" in the {OLD_MONTHS} months up to the latest visit" if kind == "old" else "")


def why_no_risk(visits: Sequence[Visit], settings: ForecasterSettings, ranges: TrainingRanges) -> str:
    """Why these visits can't support a forecast at the last of them, or "" if they can.

    Labels alone support none. Otherwise a model can do without an input if training often lacked it.
    """
    gaps = list(gaps_in(visits, settings))
    if any((name, "absent") not in gaps for name in _measured_inputs(settings)):
        gaps = [gap for gap in gaps if gap not in ranges.usual_gaps]
    if settings.covariates and gaps == [("image", "old")]:
        gaps = []  # The measurements say how the eye is now.
    far = [
        f"{name} of {value:g} is far outside the training values ({seen})"
        for name, seen in ranges.covariates.items()
        for visit in visits
        if (value := visit.covariates.get(name)) is not None and seen.is_far(value)
    ]
    return " and ".join([*map(describe_gap, gaps), *far[:1]])


def why_no_horizon(months: float, trained_months: tuple[float, float]) -> str:
    """Why a model that was trained on this range of horizons can't forecast `months` ahead, or ""."""
    shortest, longest = trained_months
    if months > 1.1 * longest:  # A yearly visit that comes a few weeks early still teaches 12 months.
        return f"{months:g} months is beyond the longest horizon in training ({longest:.1f})"
    if months < shortest / 2:
        return f"{months:g} months is far below the shortest horizon in training ({shortest:.1f})"
    return ""


def checked_ranges(
    eyes: Sequence[EyeHistory],
    settings: ForecasterSettings,
    ranges: TrainingRanges,
    accept_columns: Sequence[str],
    table_name: str,
) -> TrainingRanges:
    """The ranges for forecasts from a table: the run's, and the table's own for each accepted column.

    Raises InputError if any other column as a whole is unlike training's.
    """
    names = {plain_header(name): name for name in settings.covariates}
    accepted = [accept_columns] if isinstance(accept_columns, str) else accept_columns
    for name in accepted:
        if plain_header(name) not in names:
            raise unknown_name("covariate", name, settings.covariates or ["none, as this run has none"])
    covariates, problems = dict(ranges.covariates), []
    for plain, name in names.items():
        if not any(name in visit.covariates for eye in eyes for visit in eye.visits):
            continue
        if plain in map(plain_header, accepted):
            covariates[name] = CovariateRange.of(name, eyes)
        elif (seen := covariates.get(name)) and (fault := column_fault(name, eyes, seen)):
            own = CovariateRange.of(name, eyes)
            problems.append(
                f"The values of {quoted(name)} in {table_name} ({own}, mean {own.mean:.4g}) are unlike those "
                f"in training ({seen}, mean {seen.mean:.4g}): {fault}. Convert them to the training table's "
                f"unit and sign. If they have these already, pass --accept-column {quoted(name)}."
            )
    if problems:
        raise InputError("\n".join(problems))
    return ranges.model_copy(update={"covariates": covariates})


def column_fault(name: str, eyes: Sequence[EyeHistory], seen: CovariateRange) -> str:
    """How a column as a whole is unlike training's, or "". Each patient counts once.

    Another clinic's eyes may be much healthier or sicker, so a mere difference is no fault. The values must
    lie where training had next to none, or fit training much better once they are negated or rescaled.
    """
    if not seen.standard_deviation or seen.is_binary:
        return ""
    values, labels, weights = _column(name, eyes)
    patients = weights.sum()
    far = weights @ np.array([seen.is_far(value) for value in values])
    rare = weights @ (np.abs(values - seen.mean) > 3 * seen.standard_deviation)
    usual = seen.mean, seen.standard_deviation
    means, spreads = np.array([seen.by_label.get(label, usual) for label in labels]).T
    # A label that is a threshold on this column leaves a narrower spread than other clinics will have.
    spreads = np.maximum(spreads, 0.4 * seen.standard_deviation)
    # Without their labels, a few eyes with mild disease look like a column that was divided by 10.
    labelled = weights @ np.isin(labels, list(seen.by_label)) > patients / 2
    for factor, enough, fault in (
        (-1, 6, "their sign seems reversed"),
        (10, 12 if labelled else 40, "they seem to be in a larger unit"),
        (-10, 40, "their sign seems reversed, and their unit larger"),
    ):
        repaired = factor * values
        log_ratios = ((values - means) ** 2 - (repaired - means) ** 2) / (2 * spreads**2)
        log_ratios = np.clip(log_ratios + math.log(abs(factor)), -_MOST_EVIDENCE, _MOST_EVIDENCE)
        log_ratios[(repaired < seen.low) | (repaired > seen.high)] = -_MOST_EVIDENCE
        log_ratios[values == 0] = 0
        if weights @ log_ratios >= max(enough, patients * math.log(2)):
            return fault
    if patients > _ENOUGH_FOR_A_SPREAD:
        if values.min() == values.max():
            return "they are all the same"
        if np.allclose((values.mean(), values.std()), (0, 1), atol=0.02) and abs(usual[1] - 1) > 0.5:
            return "they seem to be standardised"
    if far >= max(2, patients / 5) or rare >= max(5, patients / 2):
        return "many lie where training had few or none"
    return ""


def _measured_inputs(settings: ForecasterSettings) -> list[str]:
    photographs = ["image"] if settings.reads_photographs and not settings.is_blind else []
    return [*photographs, *settings.covariates]


def _column(name: str, eyes: Sequence[EyeHistory]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values, their visits' labels (-1 for ungraded), and weights that add up to 1 for each patient."""
    visits = [(eye.patient_id, visit) for eye in eyes for visit in eye.visits if name in visit.covariates]
    _, patient, counts = np.unique([each for each, _ in visits], return_inverse=True, return_counts=True)
    values = np.array([visit.covariates[name] for _, visit in visits], float)
    labels = np.array([-1 if visit.label is None else visit.label for _, visit in visits])
    return values, labels, 1 / counts[patient]
