"""From a captioner's captions, and those of its controls, to the contents of metrics.json."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retinacast.captioning.evaluation.checks import Check, check_caption, check_rates
from retinacast.captioning.evaluation.controls import CONTROLS
from retinacast.captioning.evaluation.metrics import TITLES, CaptionScores, score_captions
from retinacast.data.records import CaptionExample
from retinacast.data.tables.table import counted
from retinacast.reporting.bootstrap import Resampling, summarise, summarise_share
from retinacast.reporting.subgroups import by_value
from retinacast.reporting.verdict import FEWEST_PATIENTS, ControlScore, judge

MODEL = "model"
ROW_SCORES = ("exact_match", "cider", "rouge_l")


@dataclass(frozen=True)
class CaptionResults:
    """`metrics` is for metrics.json. The model's `scores` and `checks` have an entry for each caption."""

    metrics: dict[str, Any]
    scores: CaptionScores
    checks: Sequence[Check]


def caption_results(
    examples: Sequence[CaptionExample],
    captions: Mapping[str, Sequence[str]],
    findings: frozenset[str],
    by: Sequence[str] = (),
    as_scored: Callable[[str], str] = str,
) -> CaptionResults:
    """`captions` has the model's under MODEL, and those of any of CONTROLS. Text is scored `as_scored`."""
    references = [example.description for example in examples]
    patients = [example.patient_id or str(example.photograph.path) for example in examples]
    resampling = Resampling(patients)
    scores = {
        name: score_captions([*map(as_scored, texts)], [*map(as_scored, references)], patients)
        for name, texts in captions.items()
    }
    checks = {
        name: [check_caption(text, example, findings) for text, example in zip(texts, examples, strict=True)]
        for name, texts in {**captions, "references": references}.items()
    }
    rates = {
        name: {key: rate.as_json() for key, rate in check_rates(its, resampling, bool(findings)).items()}
        for name, its in checks.items()
    }

    model = scores.pop(MODEL)
    metric = "cider" if model.cider.value is not None else "rouge_l"
    rivals = {
        name: ControlScore(CONTROLS[name], getattr(its, metric), model.minus(its, metric))
        for name, its in scores.items()
    }
    few = resampling.patients < FEWEST_PATIENTS
    too_few = f"it was scored on only {counted(resampling.patients, 'patient')}" if few else ""
    metrics = {
        **model.as_json(),
        **rates[MODEL],
        "keywords_reached_by_references": rates["references"]["keywords_reached"],
        "counts": {
            "captions": len(examples),
            "patients": resampling.patients,
            "distinct_captions": len(set(captions[MODEL])),
            "distinct_references": len(set(references)),
        },
        "verdict": judge(TITLES[metric], getattr(model, metric), rivals, too_few),
        "controls": {
            name: {
                "title": CONTROLS[name],
                "scores": its.as_json() | rates[name],
                "model_minus_control": {key: model.minus(its, key).as_json() for key in TITLES},
            }
            for name, its in scores.items()
        },
        "by_column": {
            column: _groups(model, patients, [_cell(example, column) for example in examples])
            for column in by
        },
    }
    return CaptionResults(metrics, model, checks[MODEL])


def _cell(example: CaptionExample, column: str) -> Any:
    value = getattr(example, column)
    return None if value == "" else value


def _groups(scores: CaptionScores, patients: Sequence[str], cells: Sequence[Any]) -> dict[str, Any]:
    groups = {}
    for name, mask in by_value(cells).items():
        resampling = Resampling([patients[row] for row in np.flatnonzero(mask).tolist()])
        draws = {key: resampling.means(scores.per_caption[key][mask]) for key in ROW_SCORES}
        means = {key: summarise(its, getattr(scores, key).note) for key, its in draws.items()}
        means["exact_match"] = summarise_share(draws["exact_match"], resampling.patients)
        groups[name] = {
            "counts": {"captions": int(mask.sum()), "patients": resampling.patients},
            "scores": {key: mean.as_json() for key, mean in means.items()},
        }
    return groups


def gallery_rows(
    results: CaptionResults, pairs: Sequence[tuple[str, str]], size: int = 4
) -> dict[str, list[int]]:
    """The best, middle and worst rows by ROUGE-L, then CIDEr. A (caption, reference) pair shows once."""
    scores = results.scores.per_caption
    ranked = np.lexsort((-np.nan_to_num(scores["cider"]), -scores["rouge_l"])).tolist()
    middle = [
        ranked[place]
        for place in np.argsort(np.abs(np.arange(len(ranked)) - len(ranked) // 2), kind="stable")
    ]
    size, shown = min(size, -(-len(set(pairs)) // 3)), set()
    chosen: dict[str, list[int]] = {"Best": [], "Typical": [], "Worst": []}
    for title, rows in (("Best", ranked), ("Worst", ranked[::-1]), ("Typical", middle)):
        for row in rows:
            if len(chosen[title]) < size and pairs[row] not in shown:
                shown.add(pairs[row])
                chosen[title].append(row)
    return chosen
