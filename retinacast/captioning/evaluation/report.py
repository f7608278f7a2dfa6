"""Evaluating a captioner: its captions and its controls', as files and as a few lines on the screen."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from retinacast.captioning.evaluation.checks import known_findings
from retinacast.captioning.evaluation.controls import CONTROLS, control_captions, unavailable_controls
from retinacast.captioning.evaluation.gallery import case_pictures
from retinacast.captioning.evaluation.metrics import TITLES, normalise
from retinacast.captioning.evaluation.results import (
    MODEL,
    ROW_SCORES,
    CaptionResults,
    caption_results,
    gallery_rows,
)
from retinacast.console import print_table, remark, say
from retinacast.data.records import CaptionExample
from retinacast.data.tables.table import counted
from retinacast.data.text.descriptions import as_scored
from retinacast.errors import InputError
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.figures import learning_curves
from retinacast.reporting.held_out import HeldOut
from retinacast.reporting.outputs import REPORT, print_heading, write_results
from retinacast.reporting.pages import render
from retinacast.reporting.subgroups import match_columns
from retinacast.runs import Run
from retinacast.settings import CaptionerSettings

if TYPE_CHECKING:
    from retinacast.captioning import Caption

_COLUMNS = ("age", "eye", "keywords", "patient_id", "sex")


def report_captions(
    run: Run, held_out: HeldOut, by: Sequence[str], beams: int, out: Outputs
) -> dict[str, Any]:
    """Caption the held-out photographs, write the three files, print a summary and return the metrics."""
    by = match_columns(by, _COLUMNS)
    scored = partial(as_scored, settings=cast(CaptionerSettings, run.settings))
    examples = [example for example in held_out.records if normalise(scored(example.description))]
    if not examples:
        raise InputError(f"{held_out.provenance.data} has no description with a word in it to score against.")
    training = _training_examples(run, held_out)

    from retinacast.captioning import Captioner  # A mistake above should not wait for TensorFlow.

    captioner = Captioner.from_run(run)
    captions = captioner.describe(examples, beams)
    controls = control_captions(captioner, training, examples, beams)
    texts = {MODEL: [caption.text for caption in captions], **controls}
    remark(f"Scoring {counted(len(examples), 'caption')}.")
    findings = known_findings([*training, *examples])
    results = caption_results(examples, texts, findings, by, scored)
    metrics = {
        "kind": "captioner",
        **held_out.as_json(),
        "keyword_encoder": run.facts.keyword_encoder,
        "beams": beams,
        "warnings": [*held_out.warnings, *_without_patients(examples), *results.scores.notes],
        **results.metrics,
        "unavailable_controls": unavailable_controls(captioner, training, examples),
    }
    metrics["counts"] |= {
        "flagged_captions": sum(bool(caption.flags) for caption in captions),
        "references_without_words": len(held_out.records) - len(examples),
        "skipped_rows": held_out.skipped_rows,
    }
    rows = [_row(n, examples[n], captions[n], results, controls, held_out.seen) for n in range(len(examples))]
    chosen = gallery_rows(results, [(row["caption"], row["reference"]) for row in rows])
    shown = [n for its in chosen.values() for n in its]
    pictures = dict(
        zip(shown, case_pictures(captioner, [examples[n] for n in shown], beams, findings), strict=True)
    )
    gallery = {title: [rows[n] | pictures[n] for n in its] for title, its in chosen.items()}
    page = render(
        "captioner.html",
        title="How well does the model describe?",
        provenance=held_out.provenance,
        metrics=metrics,
        titles=TITLES,
        control_titles=CONTROLS,
        pretrained_gpt2=getattr(run.settings, "pretrained_gpt2", False),
        letters_only=captioner.settings.text == "letters",
        gallery=gallery,
        loss_curve=learning_curves([run.history], {"loss": "Training", "val_loss": "Validation"}, "Loss"),
    )
    write_results(out, held_out, metrics, rows, page)
    _print_summary(metrics)
    say(f"\nReport: {out.folder / REPORT}")
    return metrics


def _without_patients(examples: Sequence[CaptionExample]) -> list[str]:
    count = sum(not example.patient_id for example in examples)
    warning = (
        f"There is no patient_id for {counted(count, 'photograph')}, so each counts as a patient. "
        "If one person has several, the intervals are too narrow, and the model may have seen that "
        "person in training."
    )
    return [warning] if count else []


def _training_examples(run: Run, held_out: HeldOut) -> list[CaptionExample]:
    """Empty if the run's own table is out of reach, as it is at another clinic."""
    try:
        return [record for record in held_out.own_table or run.training_records() if record.split == "train"]
    except InputError:
        return []


def _row(
    number: int,
    example: CaptionExample,
    caption: "Caption",
    results: CaptionResults,
    controls: Mapping[str, Sequence[str]],
    seen: frozenset[str],
) -> dict[str, Any]:
    check = results.checks[number]
    scores = {name: float(results.scores.per_caption[name][number]) for name in ROW_SCORES}
    return {
        "image": example.name,
        **{column: getattr(example, column) for column in ("patient_id", "eye", "age", "sex", "keywords")},
        "reference": example.description,
        "caption": caption.text,
        "confidence": round(float(caption.confidence), 4),
        **{name: None if math.isnan(score) else round(score, 4) for name, score in scores.items()},
        "wrong_side": None if check.wrong_side is None else int(check.wrong_side),
        "unsupported_findings": "; ".join(check.unsupported_findings),
        **{f"control_{name}": texts[number] for name, texts in controls.items()},
        **({"seen_in_training": int((example.patient_id or example.name) in seen)} if seen else {}),
        "flags": "; ".join(caption.flags),
    }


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
    for name, reason in metrics["unavailable_controls"].items():
        say(f"“{CONTROLS[name]}” is unavailable: {reason}.")
    say(f"\n{metrics['verdict']['sentence']}")
