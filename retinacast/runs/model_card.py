"""A run's model card: data, settings, versions, scores and limits on one page of Markdown."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

from retinacast.data.records import SPLITS, EyeHistory
from retinacast.runs.facts import FACTS, BeforeAndAfter, ForecasterFacts, SplitScore
from retinacast.runs.provenance import Record
from retinacast.runs.run import Manifest
from retinacast.settings import model_settings, validate


def model_card(manifest: Manifest, history: Sequence[dict[str, Any]], records: Sequence[Record]) -> str:
    settings = manifest.settings
    simulated = " **The data is simulated.**" if manifest.data.simulated else ""
    sections = [
        "# Model card",
        f"{_purpose(manifest)} Research software, not a medical device.",
        "## Data",
        f"{code_span(manifest.data.name)}.{simulated}",
        *([_data_table(records)] if records else []),
        "## Scores",
        *_scores(manifest, history),
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits_of(manifest)),
        "## Settings",
        *(f"{name}: {code_span(value)}" for name, value in manifest.recipe.items()),
        "\n".join(f"    {name} = {json.dumps(value)}" for name, value in settings.items()),
        "## Versions",
        ", ".join(f"{name} {number}" for name, number in manifest.versions.items())
        + f"; run format {manifest.format_version}.",
    ]
    return "\n\n".join(sections) + "\n"


def _purpose(manifest: Manifest) -> str:
    settings = validate(manifest.settings)
    name, _, use = model_settings(settings.model).purpose.partition(". ")
    if "built by" in manifest.recipe:
        name = "A model that its owner's script built"
    elif own := [f"{key} `{path}`" for key, path in settings.own_parts.items() if key != "model"]:
        name = f"A variant of `{settings.model}`, with the {' and the '.join(own)}"
    return f"{name}. {use}"


def score_table(scores: Sequence[SplitScore]) -> tuple[Sequence[str], list[list[object]]]:
    """The header and rows of a forecaster's scores at the end of training."""
    return ("split", "eyes", "forecasts", "positive", "AUC"), [
        [s.split, s.eyes, s.forecasts, s.positive, "undefined" if s.auc is None else f"{s.auc:.3f}"]
        for s in scores
    ]


def recalibration_table(facts: ForecasterFacts) -> tuple[Sequence[str], list[list[str]]]:
    return list(BeforeAndAfter.model_fields), [list(row.model_dump().values()) for row in facts.recalibration]


def code_span(text: str) -> str:
    """A user's text as a code span, in which nothing is markup."""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {' '.join(text.split())} {fence}"


def _plain(sentence: str) -> str:
    """A control's title may hold a column's name."""
    return re.sub("“(.*?)”", lambda title: code_span(title[1]), sentence, flags=re.DOTALL)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _data_table(records: Sequence[Record]) -> str:
    parts = {split: [record for record in records if record.split == split] for split in SPLITS}
    patients = {split: len({r.patient_id for r in part if r.patient_id}) for split, part in parts.items()}
    if not isinstance(records[0], EyeHistory):
        rows = ((split, patients[split] or "not given", len(part)) for split, part in parts.items())
        return _table(("split", "patients", "photographs"), rows)
    counts = (
        (split, patients[split], len(eyes), sum(len(e.visits) for e in eyes), sum(e.converts for e in eyes))
        for split, eyes in parts.items()
    )
    return _table(("split", "patients", "eyes", "visits", "eyes that convert"), counts)


def _facts(manifest: Manifest) -> Any:
    return FACTS[validate(manifest.settings).task].model_validate(manifest.facts)


def _scores(manifest: Manifest, history: Sequence[dict[str, Any]]) -> list[str]:
    parts = [
        f"Epoch {best['epoch']} of {len(history)} was kept, with a validation loss of {best['val_loss']:.3f}."
        for best in history
        if best["best"]
    ]
    if isinstance(facts := _facts(manifest), ForecasterFacts):
        parts += ["For the next visit:", _table(*score_table(facts.scores))]
        parts += [
            f"{verdict.forecasts}, on the test split. {_plain(verdict.sentence)}"
            + (f" Its risks were {verdict.miscalibration}." if verdict.miscalibration else "")
            for verdict in facts.verdicts
        ]
        if facts.recalibration:
            parts += ["Recalibration, on the test split:", _table(*recalibration_table(facts))]
    return [*parts, "`retinacast evaluate` gives scores with intervals, beside controls."]


def limits_of(manifest: Manifest) -> list[str]:
    settings: Any = validate(manifest.settings)
    facts = _facts(manifest)
    limits = [
        "It knows only the cameras, patients and grading of its table. Evaluate it on others before use."
    ]
    if manifest.data.trained_on:
        limits.append(
            f"Its weights and controls are from {code_span(manifest.data.trained_on)}. Only its "
            f"calibration and thresholds are from {code_span(manifest.data.name)}."
        )
    if manifest.data.simulated or manifest.data.trained_on_simulated:
        limits.append("It was fitted on simulated data, and says nothing about real eyes.")
    if "trained by" in manifest.recipe:
        limits.append("Its owner's script trained it, so the settings of training need not have applied.")
    if not isinstance(facts, ForecasterFacts):
        if settings.holds_training_text:
            limits.append(
                "**It holds training text**, with any names and numbers in it, and its drafts can repeat "
                "them. Share it only as you would share its table."
            )
        return [*limits, "A description is a draft. It can name a finding that is absent, or miss one."]
    shortest, longest = facts.horizon_months
    limits.append(f"It was trained on forecasts {shortest:.1f} to {longest:.1f} months ahead.")
    if settings.sees_future:
        limits.append("**It sees the future:** later visits reach its output, so that is no forecast.")
    if settings.target_replication:
        limits.append("Where the next visit had no label, training may have used a later one.")
    if settings.use_labels and not settings.hide_labels:
        limits.append("It was always told the earlier labels, so it does not suit ungraded eyes.")
    if not facts.calibration:
        limits.append("Its risks are not calibrated: use them only to rank eyes.")
    return limits
