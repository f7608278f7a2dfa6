"""Evaluating a captioner: a table of its captions and its controls', their scores, and the report."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from retinacast.captioning.controls import (
    CONTROLS,
    RATES,
    Check,
    Checker,
    Controls,
    check_rates,
    with_shuffled_images,
)
from retinacast.captioning.metrics import TITLES, CaptionScores, normalise, score_captions
from retinacast.console import print_table, remark, say
from retinacast.data.photographs.reading import read_photograph
from retinacast.data.records import CaptionExample
from retinacast.data.tables.table import counted
from retinacast.data.text.lexicon import is_described
from retinacast.data.text.slots import fill_slots
from retinacast.data.text.words import join_words, split_words, stems, tidy
from retinacast.errors import InputError
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import (
    FEWEST_PATIENTS,
    ControlScore,
    Estimate,
    Resampling,
    judge,
    summarise,
    summarise_share,
)
from retinacast.reporting.held_out import REPORT, HeldOut, print_heading, write_results
from retinacast.reporting.pages import embed_image, learning_curves, render, under_heat
from retinacast.reporting.subgroups import by_value, match_columns
from retinacast.runs import Run

if TYPE_CHECKING:
    from retinacast.captioning.captioner import Captioner

_RECORD = ("patient_id", "eye", "age", "sex", "keywords")
_ROW_SCORES = ("exact_match", "cider", "rouge_l")
_THUMBNAIL_PIXELS, _CASES_OF_A_KIND = 256, 4
_WORDS_BEFORE_A_FINDING = 3


def scorable(captioner: "Captioner", examples: Sequence[CaptionExample]) -> list[CaptionExample]:
    """Those with a word in their description, and a photograph that gets a draft."""
    described = [e for e in examples if is_described(e, captioner.settings)]
    faults = captioner.faults(described)
    return [example for example, fault in zip(described, faults, strict=True) if not fault]


def predictions(
    captioner: "Captioner",
    examples: Sequence[CaptionExample],
    training: Sequence[CaptionExample] = (),
    beams: int = 3,
    controls: bool = True,
) -> pd.DataFrame:
    """A row for each `scorable` example, with its caption and a column `control_NAME` for each control."""
    if not (examples := scorable(captioner, examples)):
        raise InputError("There is nothing to score: no row has both a description and a usable photograph.")
    captions = captioner.describe(examples, beams)
    columns: dict[str, Any] = {
        "image": [caption.image for caption in captions],
        "path": [str(example.photograph.path) for example in examples],
        **{name: [getattr(example, name) for example in examples] for name in _RECORD},
        "reference": [example.description for example in examples],
        "caption": [caption.text for caption in captions],
        "confidence": [caption.as_row()["confidence"] for caption in captions],
        "flags": ["; ".join(caption.flags) for caption in captions],
        "letters_only": captioner.settings.text == "letters",
    }
    if controls:
        borrowed, features = Controls(training, captioner.settings), captioner.whole_image_features
        makers = {
            "keywords": lambda: columns["keywords"],
            "opening": lambda: borrowed.opening(examples),
            "commonest": lambda: borrowed.commonest(examples),
            "nearest": lambda: borrowed.nearest(examples, features(examples), features(training)),
            "shuffled_images": lambda: [
                c.text for c in captioner.describe(with_shuffled_images(examples), beams)
            ],
        }
        unavailable = _unavailable_controls(captioner, training, examples)
        columns |= {f"control_{name}": makers[name]() for name in CONTROLS if name not in unavailable}
    return pd.DataFrame(columns, dtype=object)


def score(
    table: pd.DataFrame, column: str = "caption", meteor: bool = False, resampling: Resampling | None = None
) -> CaptionScores:
    """A model that has only letters to write with is held to references that have only letters."""
    texts = [table[name].fillna("").tolist() for name in (column, "reference")]
    if table["letters_only"].all():
        texts = [[" ".join(split_words(tidy(text), "letters")) for text in each] for each in texts]
    return score_captions(texts[0], texts[1], resampling or Resampling(_patients(table)), meteor=meteor)


def _patients(table: pd.DataFrame) -> list[str]:
    return [str(patient) for patient in table["patient_id"].where(table["patient_id"].notna(), table["path"])]


def _unavailable_controls(
    captioner: "Captioner", training: Sequence[CaptionExample], examples: Sequence[CaptionExample]
) -> dict[str, str]:
    """The reason for each control that can't be made."""
    reasons = {}
    if len(examples) < 2:
        reasons["shuffled_images"] = "there is only one photograph"
    if captioner.settings.image_encoder == "none":
        reasons |= dict.fromkeys(("nearest", "shuffled_images"), "the model has no image encoder")
    if not training:
        reasons |= dict.fromkeys(
            ("opening", "commonest", "nearest"), "the table trained on has moved or changed"
        )
    if not any(normalise(example.keywords) for example in examples):
        reasons |= dict.fromkeys(("keywords", "opening"), "there are no keywords")
    return reasons


def report_captions(
    run: Run, held_out: HeldOut, by: Sequence[str], beams: int, out: Outputs
) -> dict[str, Any]:
    """Caption the held-out photographs, write the three files, print a summary and return the metrics."""
    by, training = match_columns(by, sorted(_RECORD)), _training_examples(run, held_out)
    from retinacast.captioning.captioner import Captioner  # A mistake above should not wait for TensorFlow.

    captioner = Captioner.from_run(run)
    examples = scorable(captioner, held_out.records)
    unusable = sum(map(bool, captioner.faults(held_out.records)))
    table = predictions(captioner, examples, training, beams)
    remark(f"Scoring {counted(len(table), 'caption')}.")
    checker, scores = Checker(training, examples, captioner.settings), score(table, meteor=True)
    checks = [checker.check(*pair) for pair in zip(table["caption"], examples, strict=True)]
    metrics = {
        "kind": "captioner",
        **held_out.as_json(),
        "keyword_encoder": run.facts.keyword_encoder,
        "beams": beams,
        "warnings": [*_warnings(captioner, examples), *scores.notes],
        **_comparison(table, scores, checks, checker, examples),
        "counts": {
            "captions": len(table),
            "patients": len(set(_patients(table))),
            "distinct_captions": table["caption"].nunique(),
            "distinct_references": table["reference"].nunique(),
            "flagged_captions": sum(map(bool, table["flags"])),
            "references_without_words": len(held_out.records) - len(examples) - unusable,
            "unusable_photographs": unusable,
            "skipped_rows": held_out.skipped_rows,
        },
        "by_column": {column: _groups(table, column, scores) for column in by},
        "unavailable_controls": _unavailable_controls(captioner, training, examples),
    }
    rows = _rows(table, scores, checks, checker)
    chosen = gallery_rows(scores, [(row["caption"], row["reference"]) for row in rows])
    shown = [row for each in chosen.values() for row in each]
    pictures = _case_pictures(captioner, [examples[row] for row in shown], beams, checker.findings)
    page = render(
        "captioner.html",
        title="How well does the model describe?",
        provenance=held_out.provenance,
        metrics=metrics,
        titles=TITLES,
        control_titles=CONTROLS,
        rate_titles=[(name, title) for name, (title, _) in RATES.items()],
        settings=captioner.settings,
        gallery={title: [rows[n] | pictures[shown.index(n)] for n in each] for title, each in chosen.items()},
        loss_curve=learning_curves([run.history], {"loss": "Training", "val_loss": "Validation"}, "Loss"),
    )
    write_results(out, held_out, metrics, rows, page)
    _print_summary(metrics)
    say(f"\nReport: {out.folder / REPORT}")
    return metrics


def _comparison(
    table: pd.DataFrame,
    model: CaptionScores,
    checks: Sequence[Check],
    checker: Checker,
    examples: Sequence[CaptionExample],
) -> dict[str, Any]:
    """The model's scores and rates of faults, those of each control, and the verdict."""
    resampling = Resampling(_patients(table))

    def rates_of(column: str) -> dict[str, Any]:
        own = checks if column == "caption" else list(map(checker.check, table[column], examples))
        return {name: rate.as_json() for name, rate in check_rates(own, resampling).items()}

    controls = {
        name: score(table, f"control_{name}", meteor=True) for name in CONTROLS if f"control_{name}" in table
    }
    metric = "cider" if model.estimates["cider"].value is not None else "rouge_l"
    rivals = {
        name: ControlScore(CONTROLS[name], scores.estimates[metric], model.minus(scores, metric))
        for name, scores in controls.items()
    }
    few = resampling.patients < FEWEST_PATIENTS
    too_few = f"it was scored on only {counted(resampling.patients, 'patient')}" if few else ""
    return {
        **model.as_json(),
        **rates_of("caption"),
        "keywords_reached_by_references": rates_of("reference")["keywords_reached"],
        "verdict": judge(TITLES[metric], model.estimates[metric], rivals, too_few),
        "controls": {
            name: {
                "title": CONTROLS[name],
                "scores": scores.as_json() | rates_of(f"control_{name}"),
                "model_minus_control": {key: model.minus(scores, key).as_json() for key in TITLES},
            }
            for name, scores in controls.items()
        },
    }


def _groups(table: pd.DataFrame, column: str, scores: CaptionScores) -> dict[str, Any]:
    groups = {}
    for name, mask in by_value([None if cell == "" else cell for cell in table[column]]).items():
        resampling = Resampling(_patients(table[mask]))
        draws = {key: resampling.means(scores.per_caption[key][mask]) for key in _ROW_SCORES}
        means = {key: summarise(each, scores.estimates[key].note) for key, each in draws.items()}
        means["exact_match"] = summarise_share(draws["exact_match"], resampling.patients)
        groups[name] = {
            "counts": {"captions": int(mask.sum()), "patients": resampling.patients},
            "scores": {key: mean.as_json() for key, mean in means.items()},
        }
    return groups


def _warnings(captioner: "Captioner", examples: Sequence[CaptionExample]) -> Iterator[str]:
    if count := sum(not example.patient_id for example in examples):
        yield (
            f"There is no patient_id for {counted(count, 'photograph')}, so each counts as a patient. "
            "If one person has several, the intervals are too narrow, and the model may have seen that "
            "person in training."
        )
    if captioner.settings.holds_training_text:
        yield "This run holds training text, so its drafts can have other patients' details."


def _training_examples(run: Run, held_out: HeldOut) -> list[CaptionExample]:
    """Empty if the run's own table is out of reach, as it is at another clinic."""
    try:
        return [record for record in held_out.own_table or run.training_records() if record.split == "train"]
    except InputError:
        return []


def _rows(
    table: pd.DataFrame, scores: CaptionScores, checks: Sequence[Check], checker: Checker
) -> list[dict[str, Any]]:
    """The rows of predictions.csv. Reports get passed on, so references lose their names, ids and dates."""
    rows = []
    for number, (row, check) in enumerate(zip(table.to_dict("records"), checks, strict=True)):
        own = {name: float(scores.per_caption[name][number]) for name in _ROW_SCORES}
        rows.append(
            {
                **{name: row[name] for name in ("image", *_RECORD)},
                "reference": fill_slots(checker.redactor.without_identifiers(row["reference"])),
                **{name: row[name] for name in ("caption", "confidence")},
                **{name: None if math.isnan(value) else round(value, 4) for name, value in own.items()},
                "contradicted_keywords": "; ".join(check.contradicted_keywords),
                "invented_numbers": "; ".join(check.invented_numbers),
                "wrong_side": None if check.wrong_side is None else int(check.wrong_side),
                "private_words": check.private_words,
                "unsupported_findings": "; ".join(check.unsupported_findings or ()),
                **{name: row[name] for name in table if name.startswith("control_")},
                "flags": row["flags"],
            }
        )
    return rows


def gallery_rows(results: CaptionScores, pairs: Sequence[tuple[str, str]]) -> dict[str, list[int]]:
    """The best, middle and worst rows by ROUGE-L, then CIDEr. A (caption, reference) pair shows once."""
    scores = results.per_caption
    ranked = np.lexsort((-np.nan_to_num(scores["cider"]), -scores["rouge_l"])).tolist()
    places = np.argsort(ranked)
    middle = sorted(ranked, key=lambda row: abs(places[row] - len(ranked) // 2))
    size, shown = min(_CASES_OF_A_KIND, math.ceil(len(set(pairs)) / 3)), set()
    chosen: dict[str, list[int]] = {"Best": [], "Typical": [], "Worst": []}
    for title, rows in (("Best", ranked), ("Worst", ranked[::-1]), ("Typical", middle)):
        for row in rows:
            if len(chosen[title]) < size and pairs[row] not in shown:
                shown.add(pairs[row])
                chosen[title].append(row)
    return chosen


def finding_places(words: Sequence[str], findings: Collection[str]) -> tuple[list[int], list[str]]:
    """The places of a draft's words about findings, and those findings as it writes them.

    The three words before a finding count too: they say how many or how large, which no keyword tells.
    A draft without a finding counts whole.
    """
    known = {tuple(stems([finding])) for finding in findings}
    places, named, first = set[int](), [], 0
    while first < len(words):
        ends = [end for end in range(first + 1, len(words) + 1) if tuple(stems(words[first:end])) in known]
        if ends:
            places.update(range(max(0, first - _WORDS_BEFORE_A_FINDING), ends[-1]))
            named.append(join_words(words[first : ends[-1]]).strip(",.;: "))
        first = ends[-1] if ends else first + 1
    return sorted(places) or list(range(len(words))), list(dict.fromkeys(named))


def _case_pictures(
    captioner: "Captioner", examples: Sequence[CaptionExample], beams: int, findings: Collection[str]
) -> list[dict[str, Any]]:
    """Each case's "picture", and if the decoder has any, its "attention" and what it is "attended_for"."""
    attention, cases = captioner.attention(examples, beams), []
    for number, example in enumerate(examples):
        pixels = read_photograph(example.photograph.path, _THUMBNAIL_PIXELS)
        case: dict[str, Any] = {"picture": embed_image(pixels), "attention": None}
        if attention and (words := attention[number][0]):
            places, case["attended_for"] = finding_places(words, findings)
            heat, (view,) = attention[number][1][places].mean(axis=0), captioner.prepared([example])
            case["attention"] = embed_image(under_heat(pixels, heat / heat.max(), view))
        cases.append(case)
    return cases


def _print_summary(metrics: Mapping[str, Any]) -> None:
    print_heading(metrics)
    shown = ("exact_match", "bleu_avg", "cider", "rouge_l")
    systems = {"Model": metrics} | {c["title"]: c["scores"] for c in metrics["controls"].values()}
    counts = metrics["counts"]
    print_table(
        f"{counted(counts['captions'], 'caption')} for {counted(counts['patients'], 'patient')}",
        ("", *(TITLES[name] for name in shown)),
        ((title, *(Estimate(**scores[name]) for name in shown)) for title, scores in systems.items()),
    )
    for name in ("keyword_contradicted", "invented_number", "wrong_side", "private_word"):
        say(f"{RATES[name][0]}: {Estimate(**metrics[name])}")
    for name, reason in metrics["unavailable_controls"].items():
        say(f"“{CONTROLS[name]}” is unavailable: {reason}.")
    say(f"\n{metrics['verdict']['sentence']}")
