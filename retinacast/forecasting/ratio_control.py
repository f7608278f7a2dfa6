"""The control that every clinic has: the latest cup-to-disc ratio. It is measured, and needs no fitting."""

from collections.abc import Sequence

import numpy as np

from retinacast.data.records import Photograph
from retinacast.forecasting.control_inputs import Question
from retinacast.forecasting.controls import MEASURED_RATIO, Answers
from retinacast.measuring.covariate import measured_ratios

_LARGE_CUP = 0.6


def ratio_control(questions: Sequence[Question]) -> tuple[dict[str, Answers], dict[str, str]]:
    """As `apply_controls`, with the ratio as the risk. An eye that has none so far gets the median."""

    def photographs(question: Question) -> list[Photograph]:
        return [visit.photograph for visit in question.eye.visits[question.visit :: -1] if visit.photograph]

    ratios = measured_ratios(each for question in questions for each in photographs(question))
    if not ratios:
        return {}, {MEASURED_RATIO: "there is no photograph with a disc that could be measured"}
    median = np.median(list(ratios.values()))
    risks = [next((ratios[each] for each in photographs(q) if each in ratios), median) for q in questions]
    return {MEASURED_RATIO: Answers(np.array(risks), _LARGE_CUP, _LARGE_CUP)}, {}
