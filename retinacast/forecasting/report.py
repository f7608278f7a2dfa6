"""A forecaster's evaluation: metrics.json, the page, the tables and figures, and a summary on the screen.

docs/evaluation.md describes each file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from retinacast.console import print_table, say
from retinacast.data.follow_up import follow_up_months
from retinacast.data.objectives import objective_of
from retinacast.data.records import SPLITS, EyeHistory
from retinacast.data.tables.table import counted
from retinacast.forecasting import controls, figures
from retinacast.forecasting.evaluate import SECTIONS, group_sections, horizon_section, next_visit_section
from retinacast.forecasting.metrics import TITLES, WITHIN_FOLDS
from retinacast.forecasting.predictions import at_horizon, excluded_visits, next_visits, predictions
from retinacast.forecasting.survival import FEWEST_EYES, Conversions
from retinacast.outputs import Outputs
from retinacast.reporting import subgroups
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.held_out import REPORT, HeldOut, print_heading, write_results
from retinacast.reporting.pages import FigureFiles, learning_curves, render
from retinacast.runs.facts import ForecasterFacts
from retinacast.settings import ForecasterSettings

if TYPE_CHECKING:
    from retinacast.forecasting.forecaster import Forecaster

COHORT, HORIZONS = "cohort-by-split.csv", "horizon-predictions.csv"
_SECTION_TITLES = {"negative_now": "Eyes never yet positive", "all": "All eyes"}
_FEW_EVENTS = 10


@dataclass(frozen=True)
class Tested:
    """One model on its test eyes. Cross-validation has one for each fold."""

    table: pd.DataFrame
    paper_table: pd.DataFrame
    excluded: Mapping[str, int]
    facts: ForecasterFacts
    history: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    """What was asked for: the horizons, the columns to group by, and the measured ratio as a control."""

    held_out: HeldOut
    settings: ForecasterSettings
    months: Sequence[float]
    by: Sequence[str]
    measure: bool

    def test(self, forecaster: "Forecaster", eyes: Sequence[EyeHistory], history: Sequence[Any]) -> Tested:
        facts = forecaster.facts
        return Tested(
            predictions(forecaster, eyes, self.months, by=self.by, measure=self.measure),
            predictions(forecaster, eyes, paper_protocol=True),
            excluded_visits(forecaster.as_read(eyes), self.settings, facts.training_ranges),
            facts,
            history,
        )

    def report(self, models: Sequence[Tested], outputs: Outputs) -> dict[str, Any]:
        """Score the models' forecasts pooled, write the files, print a summary and return the metrics."""
        table, objective = _pooled([each.table for each in models]), objective_of(self.settings)
        metrics, cohort = self._metrics(table, models), cohort_table(self.held_out)
        files, histories = FigureFiles(self.held_out.provenance), [each.history for each in models]
        page = render(
            "forecaster.html",
            title="How well does the model forecast?",
            provenance=self.held_out.provenance,
            metrics=metrics,
            titles=TITLES,
            settings=self.settings,
            objective=objective,
            fewest_eyes=FEWEST_EYES,
            cohort_table=cohort,
            curves={
                key: figures.next_visit_curves(SECTIONS[key][0](table), key, metrics[key]["controls"], files)
                for key in objective.sections
            },
            horizon_curves={
                name: figures.horizon_curves(at_horizon(table, months), months, section["calibration"], files)
                for months, (name, section) in zip(self.months, metrics["horizons"].items(), strict=True)
                if section["scored"]
            },
            loss_curve=learning_curves(histories, {"loss": "Training", "val_loss": "Validation"}, "Loss"),
            auc_curve=learning_curves(histories, {"val_auc": "Validation"}, "AUC"),
        )
        tables = {COHORT: cohort, HORIZONS: _horizon_rows(table[table.horizon.notna()])}
        rows = _next_visit_rows(next_visits(table))
        write_results(outputs, self.held_out, metrics, rows, page, tables, files.contents)
        print_heading(metrics)
        if not objective.cumulative:
            _print_next_visits(metrics)
        _print_horizons(metrics["horizons"])
        say(f"\nReport: {outputs.folder / REPORT}")
        return metrics

    def _metrics(self, table: pd.DataFrame, models: Sequence[Tested]) -> dict[str, Any]:
        rows, facts, eyes = next_visits(table), [each.facts for each in models], self.held_out.records
        covariates = sorted({name for each in facts if each.controls for name in each.controls.covariates})
        better_informed = self._better_informed(covariates, facts[0])
        sections = {
            key: next_visit_section(select(table), threshold, covariates, better_informed)
            for key, (select, threshold) in SECTIONS.items()
        }
        paper_table = _pooled([each.paper_table for each in models])
        paper = next_visit_section(paper_table, "threshold", covariates, better_informed)
        excluded = pd.DataFrame([dict(each.excluded) for each in models]).sum()

        def by_value(column: str) -> dict[str, Any]:
            return group_sections(rows, subgroups.by_value(rows[column].tolist()))

        return {
            "kind": "forecaster",
            **self.held_out.as_json(),
            "covariates": list(self.settings.covariates),
            "warnings": _threshold_notes(facts, rows),
            **sections["all"]["scores"],
            **sections,
            "horizons": {
                # Every eye at risk is negative, so there a label tells a control nothing.
                f"{m:g}": horizon_section(at_horizon(table, m), m, better_informed - {*controls.USE_LABELS})
                for m in self.months
            },
            # It has no fitted controls, so a verdict would flatter the model.
            "paper_protocol": {key: paper[key] for key in ("counts", "thresholds", "scores", "controls")},
            "unavailable_controls": self._unavailable_controls(rows, facts),
            "cohort": {
                "patients": len({eye.patient_id for eye in eyes}),
                "eyes": len(eyes),
                "visits": sum(len(eye.visits) for eye in eyes),
                "excluded_visits": {reason: int(count) for reason, count in excluded.items()},
                "skipped_rows": self.held_out.skipped_rows,
                "current_label_unknown": int(rows.current_label.isna().sum()),
                "flagged_forecasts": int((rows["flags"] != "").sum()),
            },
            "by_horizon": group_sections(rows, subgroups.by_horizon(rows.months_ahead.tolist())),
            "by_history": group_sections(rows, subgroups.by_history((rows.visit + 1).tolist())),
            "by_fold": by_value("fold") if "fold" in rows else {},
            "by_column": {column: by_value(f"by_{column}") for column in self.by},
        }

    def _better_informed(self, covariates: Sequence[str], facts: ForecasterFacts) -> set[str]:
        """The controls with inputs that the model lacks."""
        settings = self.settings
        model_has = {
            ("times",): objective_of(settings).dated,
            controls.USE_LABELS: settings.use_labels,
            controls.USE_COVARIATES: set(covariates) <= set(settings.covariates),
            (controls.MEASURED_RATIO,): settings.image_encoder != "none" or facts.measures_ratio,
        }
        return {name for names, has in model_has.items() if not has for name in names}

    def _unavailable_controls(self, rows: pd.DataFrame, facts: Sequence[ForecasterFacts]) -> dict[str, str]:
        reasons, complete = {}, rows.columns[rows.notna().all()]
        for each in facts:
            if self.months and not (each.controls and each.controls.survival):
                reasons["conversion_by_a_date"] = "the run holds none, and `--folds` fits some"
            if not each.controls:
                reasons |= dict.fromkeys(("times", "photograph"), "the run holds no fitted controls")
                continue
            reasons |= each.controls.unavailable
            if each.controls.regressions.keys() & {"photograph", "photograph_change"} == {"photograph"}:
                reasons["photograph_change"] = "the run holds none, and `--folds` fits it"
            measured = [controls.MEASURED_RATIO] if self.measure or each.measures_ratio else []
            for name in (*each.controls.regressions, *measured):
                if len(rows) and f"control_{name}" not in complete:
                    reasons[name] = controls.why_no_answer(name, each.controls.covariates)
        return reasons


def declare_files(outputs: Outputs, months: Sequence[float]) -> None:
    """Raises InputError now, and not after the work, if one can't go there."""
    outputs.add(COHORT, *figures.file_names(months), *([HORIZONS] if months else []))


def cohort_table(held_out: HeldOut) -> list[dict[str, str]]:
    """A paper's first table: a row for each characteristic. Only the run's own table has splits."""
    eyes = held_out.own_table or held_out.records
    splits = {s: [eye for eye in eyes if eye.split == s] for s in SPLITS} if held_out.own_table else {}
    numeric = sorted({name for eye in eyes for visit in eye.visits for name in visit.covariates})
    columns = {name: _describe(some, numeric) for name, some in (splits | {"all": eyes}).items() if some}
    return [
        {"characteristic": row, **{name: own[row] for name, own in columns.items()}} for row in columns["all"]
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


def _pooled(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    if len(tables) == 1:
        return tables[0]
    return pd.concat([table.assign(fold=fold) for fold, table in enumerate(tables, 1)], ignore_index=True)


def _threshold_notes(facts: Sequence[ForecasterFacts], rows: pd.DataFrame) -> list[str]:
    """What is worth knowing about the thresholds and calibration that were scored."""
    notes, where = [], " in at least one fold" if len(facts) > 1 else ""
    events = min(
        (s.positive for each in facts for s in each.scores if s.split == "validation" and s.eyes != "all"),
        default=0,
    )
    if any(each.threshold is None for each in facts):
        notes.append(f"The validation data could not set a threshold{where}, so it is 0.5.")
    elif rows.at_risk.any() and any(each.threshold_negative_now is None for each in facts):
        notes.append(
            f"The validation data could not set a threshold for eyes never yet positive{where}, "
            "so they take the one for all eyes."
        )
    elif 0 < events < _FEW_EVENTS:
        notes.append(
            f"The threshold for eyes never yet positive rests on only {counted(events, 'positive outcome')} "
            f"in the validation data{where}, so it may balance sensitivity and specificity badly."
        )
    if any(not each.calibration for each in facts):
        notes.append(f"Risks are not calibrated{where}: use them only to rank eyes.")
    return notes


def _next_visit_rows(rows: pd.DataFrame) -> list[dict[str, Any]]:
    rows = rows.assign(visits=rows.visit + 1).round({"months_ahead": 2})
    rows = rows.astype(dict.fromkeys(("current_label", "label", "at_risk"), "Int64"))
    outcome = ("visits", "months_ahead", "current_label", "at_risk", "label")
    risks = ("risk", "risk_low", "risk_high", "threshold", "threshold_negative_now", "risk_labels_withheld")
    controls, by = rows.filter(regex="^control_"), rows.filter(regex="^by_")
    return _csv_rows(rows, [*outcome, *risks, *controls, "fold", "flags", *by], ("current_label", *by))


def _horizon_rows(rows: pd.DataFrame) -> list[dict[str, Any]]:
    times = Conversions(rows.negative_until, rows.positive_by)
    rows = rows.round({"negative_until": 6, "positive_by": 6}).assign(
        time=times.months.round(6),
        converted=times.converted.astype(int),
        months_ahead=rows.horizon.map("{:g}".format),
    )
    outcome = ("negative_until", "positive_by", "time", "converted", "fold", "months_ahead")
    risks = ("risk", "risk_low", "risk_high", *rows.filter(regex="^control_"))
    return _csv_rows(rows, [*outcome, *risks], ("positive_by", "risk"))


def _csv_rows(
    rows: pd.DataFrame, columns: Sequence[str], kept_if_blank: Sequence[str]
) -> list[dict[str, Any]]:
    wanted = [name for name in ("patient_id", "eye", "date", "months", *columns) if name in rows]
    rows = rows.round({"months": 2})[[n for n in wanted if n in kept_if_blank or rows[n].notna().any()]]
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def _print_next_visits(metrics: Mapping[str, Any]) -> None:
    sections = {
        title: metrics[key] for key, title in _SECTION_TITLES.items() if metrics[key]["counts"]["forecasts"]
    }
    if WITHIN_FOLDS in metrics:
        _print_scores("AUC (95% interval), pooled over folds", "auc", sections)
        _print_scores("AUC within folds, as each has its own model and calibration", WITHIN_FOLDS, sections)
    else:
        _print_scores("AUC (95% interval)", "auc", sections)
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


def _print_horizons(horizons: Mapping[str, Any]) -> None:
    if scored := {f"Within {months} months": own for months, own in horizons.items() if own["scored"]}:
        title = "Conversion of eyes never yet positive: AUC (95% interval), weighted for censoring"
        _print_scores(title, "auc", {name: {**own, "scores": own} for name, own in scored.items()})
        rows = {"Mean risk": "mean_risk", "Observed risk": "observed_rate", "Slope": "calibration_slope"}
        cells = ((title, *(Estimate(**own[name]) for own in scored.values())) for title, name in rows.items())
        print_table("The model's calibration", ("", *scored), cells)
    for months, own in horizons.items():
        sentence = own["verdict"]["sentence"] if own["scored"] else f"Not scored: {own['note']}."
        say(f"\nWithin {months} months. {sentence} {own.get('miscalibration', '')}".rstrip())


def _print_scores(title: str, metric: str, sections: Mapping[str, Any]) -> None:
    def systems(section: Mapping[str, Any]) -> dict[str, Any]:
        scores = {"Model": section["scores"]}
        if "labels_withheld" in section:
            scores["Model, labels withheld"] = section["labels_withheld"]["scores"]
        for control in section["controls"].values():
            scores[control["title"] + (" †" if control["knows_more_than_model"] else "")] = control["scores"]
        return scores

    columns = [systems(section) for section in sections.values()]
    rows = ((name, *(Estimate(**column[name][metric]) for column in columns)) for name in columns[-1])
    print_table(title, ("", *sections), rows)
    if any(name.endswith("†") for name in columns[-1]):
        say("† Has inputs that the model lacks.")
