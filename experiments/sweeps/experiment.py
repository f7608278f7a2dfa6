"""An experiment file: base settings, named rows or a grid, seeds, and the paper's figures."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from retinacast.data.objectives import CLINICS_MONTHS
from retinacast.data.simulation.cohort import Scenario
from retinacast.errors import InputError, unknown_name
from retinacast.settings import read_toml

PAPERS = Path(__file__).parents[1] / "papers"
Protocol = Literal["visits", "clips", "fourth-visit"]
Figure = Literal["training-curves", "horizons", "time-matrix", "captions"]
HORIZONS_MONTHS = tuple(map(int, CLINICS_MONTHS))
_MOST_ROWS = 1000


class Metric(NamedTuple):
    """A column of the table: `score` is its name in `evaluate`, and `rows` names the predictions scored.

    `sign` is 1 if more is better, -1 if less is, and otherwise 0.
    """

    heading: str
    score: str
    rows: str = "all"
    in_percent: bool = True
    sign: int = 1


class Task(NamedTuple):
    """What a sweep of forecasters, or of captioners, can ask for and show.

    `number` is the key of a row that changes only the scoring, so that rows may share one training.
    """

    metrics: Mapping[str, Metric]
    usual_metrics: Sequence[str]
    figures: Sequence[str]
    number: str
    usual_number: int
    largest_number: int


_AT_ANY_HORIZON = (
    Metric("AUC", "auc"),
    Metric("AUC within folds", "auc_within_folds"),
    Metric("Brier score", "brier", in_percent=False, sign=-1),
    Metric("Mean risk", "mean_risk", sign=0),
    Metric("Observed risk", "observed_rate", sign=0),
)
_AT_NEXT_VISIT = (
    Metric("ACC", "accuracy"),
    Metric("SE", "sensitivity"),
    Metric("SP", "specificity"),
    Metric("Average precision", "average_precision"),
    Metric("Log loss", "loss", in_percent=False, sign=-1),
    *_AT_ANY_HORIZON,
)
# The ending of a metric's name says which forecasts it scores.
_ENDINGS = {
    "negative_now": ("never yet positive", _AT_NEXT_VISIT),
    "all_negative": ("all negative", _AT_ANY_HORIZON),
    "labels_withheld": ("labels withheld", _AT_ANY_HORIZON),
    **{str(months): (f"{months} months", _AT_ANY_HORIZON) for months in HORIZONS_MONTHS},
}
_FORECAST_METRICS = {metric.score: metric for metric in _AT_NEXT_VISIT} | {
    f"{metric.score}_{rows}": metric._replace(heading=f"{metric.heading}, {words}", rows=rows)
    for rows, (words, metrics) in _ENDINGS.items()
    for metric in metrics
}
_CAPTION_HEADINGS = {
    **{f"bleu_{n}": f"BLEU-{n}" for n in (1, 2, 3, 4, "avg")},
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "meteor_2005": "METEOR (2005)",
    "exact_match": "Exact match",
    **{f"sentence_bleu_{n}": f"Sentence BLEU-{n}" for n in (1, 2, 3, 4, "avg")},
    "meteor": "METEOR 1.5",
}
TASKS = {
    "forecasting": Task(
        _FORECAST_METRICS,
        usual_metrics=("accuracy", "sensitivity", "specificity", "auc", "auc_negative_now"),
        figures=("training-curves", "horizons", "time-matrix"),
        number="visits_ahead",
        usual_number=1,
        largest_number=2,
    ),
    "captioning": Task(
        {name: Metric(heading, name, in_percent=False) for name, heading in _CAPTION_HEADINGS.items()},
        usual_metrics=[name for name in _CAPTION_HEADINGS if name != "meteor" and "sentence" not in name],
        figures=("captions",),
        number="beams",
        usual_number=3,
        largest_number=64,
    ),
}


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)


class Paper(_Strict):
    """`rows` has, for a row's name and a metric, the paper's [value] or [mean, standard deviation]."""

    source: str
    rows: dict[str, dict[str, Annotated[list[float], Field(min_length=1, max_length=2)]]] = {}


class Simulated(_Strict):
    """Arguments of `simulate`, and the split. The test share is large, so that it can rank models.

    Without `photographs`, each visit has a noisy reading of its cup, as the column `cup`.
    """

    scenario: Scenario = "size"
    eyes: int = Field(360, ge=1, le=100_000)
    conversion_rate: float = Field(0.4, ge=0, le=1)
    photographs: bool = True
    image_size: int = Field(256, ge=32, le=2048)
    seed: int = Field(0, ge=0, lt=2**32)
    validation_share: float = Field(0.2, gt=0, lt=1)
    test_share: float = Field(0.4, gt=0, lt=1)

    @model_validator(mode="after")
    def _leaves_training(self) -> Self:
        if self.validation_share + self.test_share >= 1:
            raise ValueError("validation_share and test_share must leave some patients to train on")
        return self


class Experiment(_Strict):
    """The keys of the file. docs/experiments.md describes each."""

    title: str = ""
    notes: list[str] = []
    data: str | None = None
    tumor_cifar: dict[Literal["samples", "version", "jpeg_quality", "seed"], Any] | None = None
    simulated: Simulated = Simulated()
    seeds: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field([0], min_length=1)
    folds: int | None = Field(None, ge=2, le=100)
    select: str | None = None
    protocol: Protocol = "visits"
    metrics: list[str] | None = Field(None, min_length=1)
    controls: bool = False
    differences: list[str] = []
    figure: Figure | None = None
    settings: dict[str, Any] = {}
    rows: dict[str, dict[str, Any]] = {}
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}
    paper: Paper | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds: a seed is listed twice")
        if "simulated" in self.model_fields_set and (self.data or self.tumor_cifar is not None):
            raise ValueError("simulated can't be given with data or tumor_cifar")
        if any("seed" in part for part in (self.settings, self.grid, *self.rows.values())):
            raise ValueError("give the seeds at the top of the file, as seeds = [0, 1, 2]")
        if any(len(set(map(repr, values))) < len(values) for values in self.grid.values()):
            raise ValueError("the grid lists a value twice")
        if self.select and not self.grid:
            raise ValueError("select chooses among the points of a [grid], and there is none")
        if self.select and (shares := sorted(self.grid.keys() & {"validation_share", "test_share"})):
            raise ValueError(
                f"select needs the same patients at every point, so the grid can't vary {shares[0]}"
            )
        if self.folds and any(
            "test_share" in part for part in (self.settings, self.grid, *self.rows.values())
        ):
            raise ValueError("with folds every patient is tested once, so remove test_share")
        if twice := sorted({name for row in self.rows.values() for name in row} & self.grid.keys()):
            raise ValueError(f"{twice[0]} is set both by a row and by the grid")
        return self


@dataclass(frozen=True)
class ExperimentRow:
    """A line of the table. `group` is its name in the file, and `point` its place in the grid."""

    name: str
    group: str
    point: Mapping[str, Any]
    overrides: Mapping[str, Any]


def find(name_or_file: Path | str) -> Path:
    """A file of the user's, or else one of ours by its name."""
    path, ours = Path(name_or_file), [path.stem for path in PAPERS.glob("*.toml")]
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path
    if str(name_or_file) not in ours:
        raise unknown_name("experiment", str(name_or_file), ours)
    return PAPERS / f"{name_or_file}.toml"


def load(path: Path) -> Experiment:
    try:
        experiment = Experiment(**read_toml(path))
    except ValidationError as error:
        raise InputError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None
    if all(getattr(experiment, key) in ({}, [], "") for key in experiment.model_fields_set):
        raise InputError(f"{path} is empty. Give it [settings], [rows] or a [grid]: see docs/experiments.md.")
    return experiment


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
        return (
            f"{unknown_name('key', place, Experiment.model_fields)} A model's settings go under [settings]."
        )
    cause = problem["msg"].removeprefix("Value error, ")
    return f"{place + ': ' if place else ''}{cause[0].lower()}{cause[1:]}."


def rows_of(experiment: Experiment) -> list[ExperimentRow]:
    """Each named row at each point of the grid."""
    grid = experiment.grid
    points = list(itertools.islice(itertools.product(*grid.values()), _MOST_ROWS + 1))
    if len(points) * max(len(experiment.rows), 1) > _MOST_ROWS:
        raise InputError(f"The rows and the grid make more than {_MOST_ROWS:,} configurations.")
    rows = []
    for group, overrides in (experiment.rows or {"": {}}).items():
        for point in (dict(zip(grid, values, strict=True)) for values in points):
            name = ", ".join(filter(None, [group, point_name(point)])) or "base"
            rows.append(ExperimentRow(name, group, point, {**overrides, **point}))
    return rows


def point_name(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {_shown(value)}" for name, value in point.items())


def swept_number(points: Sequence[Mapping[str, Any]]) -> str | None:
    """The first setting of the grid that takes several values, all of them numbers."""
    for name in points[0]:
        values = [point[name] for point in points]
        if all(type(value) in (int, float) for value in values) and len(set(values)) > 1:
            return name
    return None


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
