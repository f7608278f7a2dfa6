"""One plain sentence on whether a model beats its controls."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from retinacast.reporting.bootstrap import Estimate

FEWEST_PATIENTS = 5


class ControlScore(NamedTuple):
    """A control's score, and the model's paired lead over it."""

    title: str
    score: Estimate
    lead: Estimate


def judge(
    metric: str, score: Estimate, controls: Mapping[str, ControlScore], too_few: str = ""
) -> dict[str, Any]:
    """`outcome` is "better" only if the interval of the lead over every control lies above zero.

    Else it is "worse" if the lead over the best control lies below zero, "undefined" if there is too
    little to compare, and "no_better" otherwise. `too_few` gives a reason not to trust the intervals.
    """
    scored = {name: control for name, control in controls.items() if control.score.value is not None}
    if score.value is None or not scored:
        reason = f"{metric} is undefined ({score.note})" if score.value is None else "none is available"
        sentence = f"The model can't be compared with its controls: {reason}."
        return {"outcome": "undefined", "best_control": None, "difference": None, "sentence": sentence}

    name = max(scored, key=lambda name: scored[name].score.value or 0.0)
    best = scored[name]
    unbeaten = [control for control in scored.values() if control.lead.low is None or control.lead.low <= 0]
    figures = f"{metric} {score.value:.3f} against {best.score.value:.3f} for “{best.title}”"
    if too_few or best.lead.high is None:
        outcome = "undefined"
        reason = too_few or "the difference has no interval"
        sentence = f"The model is not shown to be better than its controls, as {reason}: {figures}."
    else:
        lead = best.lead
        figures += f", a difference of {lead.value:+.3f} (95% interval {lead.low:+.3f} to {lead.high:+.3f})"
        if not unbeaten:
            outcome, sentence = "better", f"The model is better than the best of its controls: {figures}."
        elif best.lead.high < 0:
            outcome = "worse"
            sentence = f"The model is no better than its controls, and worse than the best: {figures}."
        else:
            outcome, sentence = "no_better", f"The model is no better than its controls: {figures}"
            other = unbeaten[0]
            if best not in unbeaten:
                sentence += f", but its lead over “{other.title}” is {other.lead:+.3f}"
            sentence += "."
    return {"outcome": outcome, "best_control": name, "difference": best.lead.as_json(), "sentence": sentence}
