"""A forecaster's metrics as a few lines on the screen."""

from collections.abc import Mapping
from typing import Any

from retinacast.console import print_table, say
from retinacast.data.tables.table import counted
from retinacast.forecasting.evaluation.metrics import WITHIN_FOLDS
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.outputs import print_heading
from retinacast.settings import ForecasterSettings

_SECTIONS = {"negative_now": "Eyes never yet positive", "all": "All eyes"}


def print_summary(metrics: Mapping[str, Any], settings: ForecasterSettings) -> None:
    print_heading(metrics)
    if not settings.survival:
        _print_next_visits(metrics)
    if metrics["horizons"]:
        _print_horizons(metrics["horizons"])


def _print_horizons(horizons: Mapping[str, Any]) -> None:
    scored = {f"Within {months} months": its for months, its in horizons.items() if its["scored"]}
    if scored:
        sections = {title: {**its, "scores": its} for title, its in scored.items()}
        _print_scores(
            "Conversion of eyes never yet positive: AUC (95% interval), weighted for censoring",
            "auc",
            sections,
        )
        rows = {
            "Mean risk": "mean_risk",
            "Observed risk": "observed_rate",
            "Slope": "calibration_slope",
        }
        cells = ((title, *(Estimate(**its[name]) for its in scored.values())) for title, name in rows.items())
        print_table("The model's calibration", ("", *scored), cells)
        if any(
            control["knows_more_than_model"]
            for its in scored.values()
            for control in its["controls"].values()
        ):
            say("† Has inputs that the model lacks.")
    for months, its in horizons.items():
        sentence = its["verdict"]["sentence"] if its["scored"] else f"Not scored: {its['note']}."
        say(f"\nWithin {months} months. {sentence} {its.get('miscalibration', '')}".rstrip())


def _print_next_visits(metrics: Mapping[str, Any]) -> None:
    sections = {
        title: metrics[key] for key, title in _SECTIONS.items() if metrics[key]["counts"]["forecasts"]
    }
    if WITHIN_FOLDS in metrics:
        _print_scores("AUC (95% interval), pooled over folds", "auc", sections)
        _print_scores("AUC within folds, as each has its own model and calibration", WITHIN_FOLDS, sections)
    else:
        _print_scores("AUC (95% interval)", "auc", sections)
    if any(control["knows_more_than_model"] for control in metrics["all"]["controls"].values()):
        say("† Has inputs that the model lacks.")
    for title, section in sections.items():
        counts, scores = section["counts"], section["scores"]
        size = f"{counted(counts['forecasts'], 'forecast')} for {counted(counts['patients'], 'patient')}"
        say(f"\n{title}: {size}, {counts['events']} with a positive outcome.")
        sensitivity, specificity = Estimate(**scores["sensitivity"]), Estimate(**scores["specificity"])
        say(f"Sensitivity {sensitivity}, specificity {specificity}.")
        say(section["verdict"]["sentence"])
        if fair := section.get("verdict_on_equal_inputs"):
            say(f"Without the controls marked †: {fair['sentence']}")
        if "miscalibration" in section:
            say(section["miscalibration"])


def _print_scores(title: str, metric: str, sections: Mapping[str, Any]) -> None:
    columns = [_systems(section) for section in sections.values()]
    rows = ((name, *(Estimate(**column[name][metric]) for column in columns)) for name in columns[-1])
    print_table(title, ("", *sections), rows)


def _systems(section: Mapping[str, Any]) -> dict[str, Any]:
    systems = {"Model": section["scores"]}
    if "labels_withheld" in section:
        systems["Model, labels withheld"] = section["labels_withheld"]["scores"]
    for control in section["controls"].values():
        systems[control["title"] + " †" * control["knows_more_than_model"]] = control["scores"]
    return systems
