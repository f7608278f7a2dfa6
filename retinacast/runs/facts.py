"""What training finds out besides the weights, as run.json keeps it."""

from pydantic import BaseModel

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
        """Eyes that are negative now have their own, since their risks are far lower."""
        return self.threshold_negative_now or self.for_all


class Regression(BaseModel):
    """A logistic regression on inputs less their `centre`, where a missing input counts as the centre."""

    centre: list[float]
    weights: list[float]
    intercept: float
    thresholds: Thresholds = Thresholds()


class Controls(BaseModel):
    """The fitted controls by name, and the reason for each that could not be fitted."""

    covariates: list[str]
    regressions: dict[str, Regression] = {}
    unavailable: dict[str, str] = {}


class SplitScore(BaseModel):
    split: str
    eyes: str
    forecasts: int
    positive: int
    auc: float | None


class ForecasterFacts(Thresholds):
    """`horizon_months` has the shortest and the longest gap that training forecast over."""

    horizon_months: tuple[float, float]
    calibration: Calibration | None
    controls: Controls | None = None
    scores: list[SplitScore] = []
    training_ranges: TrainingRanges | None = None
    # Whether the covariate vcdr was measured in the photographs, since the table had none.
    measures_ratio: bool = False


class CaptionerFacts(BaseModel):
    """`keyword_encoder` is "none" where no training row had keywords, whatever the settings asked for."""

    keyword_encoder: str


FACTS: dict[str, type[BaseModel]] = {"forecasting": ForecasterFacts, "captioning": CaptionerFacts}
