"""What training finds out besides the weights, as run.json keeps it."""

from pydantic import BaseModel, Field

from retinacast.data.text.lexicon import Usage
from retinacast.data.training_ranges import TrainingRanges

# Platt's slope and intercept on the logit.
Platt = tuple[float, float]


class Calibration(BaseModel):
    """A fit each for forecasts that know the current label, that know it is 0, and that lack it."""

    graded: Platt | None = None
    negative: Platt | None = None
    ungraded: Platt | None = None

    def by_label(self) -> tuple[Platt | None, Platt | None, Platt | None]:
        """The fits for a current label of 0, of 1 and of none. A missing one yields to a broader one."""
        graded = self.graded or self.ungraded
        return self.negative or graded, graded, self.ungraded


class Thresholds(BaseModel):
    """A risk at or above a threshold is a positive forecast. None where validation could not set one."""

    threshold: float | None = None
    threshold_negative_now: float | None = None

    @property
    def for_all(self) -> float:
        return self.threshold or 0.5

    @property
    def for_negative_now(self) -> float:
        """Eyes that have never been positive have their own, since their risks are far lower."""
        return self.threshold_negative_now or self.for_all


class Linear(BaseModel):
    """Weights on inputs less their `centre`, where a missing input counts as the centre."""

    centre: list[float]
    weights: list[float]


class Regression(Linear):
    """A logistic regression."""

    intercept: float
    thresholds: Thresholds = Thresholds()


class SurvivalRegression(Linear):
    """Proportional odds. `odds` has what each period adds to the odds of having converted, at the centre."""

    odds: list[float]


class SurvivalControls(BaseModel):
    """`kaplan_meier` has the training eyes' risk of converting by month 0, 1, 2 and so on."""

    kaplan_meier: list[float]
    regressions: dict[str, SurvivalRegression] = {}


class Controls(BaseModel):
    """The fitted controls by name, and the reason for each that could not be fitted."""

    covariates: list[str]
    regressions: dict[str, Regression] = {}
    unavailable: dict[str, str] = {}
    survival: SurvivalControls | None = None


class SplitScore(BaseModel):
    split: str
    eyes: str
    forecasts: int
    positive: int
    auc: float | None


class Verdict(BaseModel):
    """How the model did against its controls on the test split, for a horizon or for the next visit."""

    forecasts: str
    months: float | None = None
    outcome: str
    sentence: str
    auc: float | None = None
    # "too high", "too low", "spread too far" or "spread too little", if the risks clearly are.
    miscalibration: str = ""


class BeforeAndAfter(BaseModel):
    """A score with its interval, as text, on patients that a recalibration was not fitted on."""

    forecasts: str
    score: str
    before: str
    after: str
    goal: str = ""


class Measuring(BaseModel):
    """How a run measures ratios: the weights, and whether a doubtful one counts in the run's own table."""

    weights: str = Field(pattern=r"^outliner-\d+$")
    trusted: bool = False


class ForecasterFacts(Thresholds):
    """`horizon_months` has the shortest and the longest gap that training forecast over.

    `member_calibrations` were fitted on resampled patients, and serve only an ensemble's intervals.
    """

    horizon_months: tuple[float, float]
    calibration: Calibration | None
    controls: Controls | None = None
    member_calibrations: list[Calibration] = []
    scores: list[SplitScore] = []
    verdicts: list[Verdict] = []
    recalibration: list[BeforeAndAfter] = []
    training_ranges: TrainingRanges = TrainingRanges()
    # Present if the covariate vcdr was measured in the photographs, since the table had none.
    measuring: Measuring | None = None
    # The ranges of whole months at which the test split can be scored.
    tested_months: list[tuple[int, int]] = []

    @property
    def measures_ratio(self) -> bool:
        return self.measuring is not None

    def is_tested(self, months: float) -> bool:
        """Whether `evaluate` scores this horizon on the run's test split."""
        return any(first <= max(1, round(months)) <= last for first, last in self.tested_months)


class CaptionerFacts(BaseModel):
    """`keyword_encoder` is "none" where no training row had keywords, whatever the settings asked for.

    `usual_flags` are those that many training photographs had, such as that of a grey picture.
    """

    keyword_encoder: str
    usage: Usage
    usual_flags: list[str]


FACTS: dict[str, type[BaseModel]] = {"forecasting": ForecasterFacts, "captioning": CaptionerFacts}
