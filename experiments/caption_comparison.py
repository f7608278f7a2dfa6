"""The paper's comparison of keyword encoders (Tables 1 and 2), beside controls, on any caption table.

python -m retinacast.experiments.caption_comparison TABLE --out DIR [--glove FILE] [--set KEY=VALUE]...
"""

import argparse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from retinacast.captioning.evaluation import controls as caption_controls
from retinacast.captioning.evaluation.metrics import TITLES, CaptionScores, normalise, score_captions
from retinacast.commands.train import train_with
from retinacast.console import exit_on_mistake, print_table, remark, say
from retinacast.data.records import CaptionExample
from retinacast.data.text.glove import WHERE_TO_GET
from retinacast.errors import InputError
from retinacast.files import write_json
from retinacast.reporting.bootstrap import Estimate
from retinacast.runs import Run
from retinacast.settings import combine, parse_assignments

# Folder -> (title, overrides).
VARIANTS: dict[str, tuple[str, dict[str, str]]] = {
    "gpt2": ("GPT-2", {"keyword_encoder": "gpt2"}),
    "glove": ("GloVe", {"keyword_encoder": "glove"}),
    "bag-of-words": ("Bag of words", {"keyword_encoder": "bag-of-words"}),
    "keywords-only": ("Keywords only (GPT-2)", {"keyword_encoder": "gpt2", "image_encoder": "none"}),
    "image-only": ("Image only", {"keyword_encoder": "none"}),
}
BEAMS = (1, 3)
MAIN = "GPT-2, 3 beams"
# Table 2 of the paper: DeepEyeNet, VGG19.
PAPER = {
    "GPT-2, 1 beam": (0.065, 0.125, 0.356, 0.197, 0.174),
    "GPT-2, 3 beams": (0.073, 0.130, 0.389, 0.211, 0.188),
    "GloVe, 1 beam": (0.067, 0.121, 0.356, 0.186, 0.169),
    "GloVe, 3 beams": (0.071, 0.127, 0.359, 0.203, 0.184),
    "Bag of words, 3 beams": (0.032, 0.100, 0.361, 0.232, None),
}
_SHOWN = ("exact_match", "bleu_4", "bleu_avg", "sentence_bleu_avg", "cider", "rouge_l", "meteor_2005")
_COMPARED = ("cider", "bleu_avg", "exact_match")


def compare_captioners(
    table: Path,
    out: Path,
    glove: Path | None = None,
    preset: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Train each variant unless `out` has it, score the test split, and write `out`/comparison.json."""
    overrides = overrides or {}
    if fixed := sorted({"keyword_encoder", "glove_file"} & overrides.keys()):
        raise InputError(f"The comparison sets {fixed[0]} itself. For GloVe's vectors use --glove.")
    if glove is not None and not glove.is_file():
        raise InputError(f"{glove} is not a file. {WHERE_TO_GET}.")
    skipped = {} if glove else {"glove": f"it needs --glove FILE (for make, GLOVE=FILE). {WHERE_TO_GET}"}
    settings = {
        name: combine(
            "captioner",
            preset,
            None,
            {**overrides, **changes, **({"glove_file": glove} if name == "glove" else {})},
        )
        for name, (_, changes) in VARIANTS.items()
        if name not in skipped
    }

    main = train_with(settings["gpt2"], table, out / "gpt2")
    training, test = _splits(main)
    captions: dict[str, list[str]] = {}
    for name, its in settings.items():
        run = main if name == "gpt2" else train_with(its, table, out / name)
        captions |= _captions(name, run, training, test)

    remark(f"Scoring {len(captions)} sets of {len(test)} captions.")
    references = [example.description for example in test]
    patients = [example.patient_id or str(example.photograph.path) for example in test]
    scores = {title: score_captions(texts, references, patients) for title, texts in captions.items()}
    results = {
        "data": main.data_name + " (simulated)" * main.simulated,
        "settings": main.settings.model_dump(mode="json"),
        "test_captions": len(test),
        "rows": {title: _row(its, scores[MAIN], captions[title]) for title, its in scores.items()},
        "skipped": {VARIANTS[name][0]: reason for name, reason in skipped.items()},
        "notes": list(scores[MAIN].notes),
    }
    write_json(out / "comparison.json", results)
    return results


def _splits(run: Run) -> tuple[list[CaptionExample], list[CaptionExample]]:
    if run.facts["keyword_encoder"] == "none":
        raise InputError(f"{run.data_name} has no keywords, so there are no keyword encoders to compare.")
    records = [record for record in run.training_records() if normalise(record.description)]
    training, test = ([record for record in records if record.split == split] for split in ("train", "test"))
    if len(test) < 2:
        raise InputError(f"The comparison needs at least two test rows, and {run.data_name} has {len(test)}.")
    return training, test


def _captions(
    name: str, run: Run, training: Sequence[CaptionExample], test: Sequence[CaptionExample]
) -> dict[str, list[str]]:
    """The variant's captions for each number of beams and, with the main variant, the controls'."""
    from retinacast.captioning import Captioner

    captioner, title = Captioner.from_run(run), VARIANTS[name][0]

    def texts(examples: Sequence[CaptionExample], beams: int) -> list[str]:
        return [caption.text for caption in captioner.describe(examples, beams)]

    captions = {f"{title}, {beams} beam{'s' * (beams > 1)}": texts(test, beams) for beams in BEAMS}
    if name == "gpt2":
        known, asked = captioner.image_features(training), captioner.image_features(test)
        captions |= {
            f"{MAIN}, images shuffled": texts(caption_controls.with_shuffled_images(test), 3),
            "Nearest neighbour": caption_controls.nearest_descriptions(training, known, test, asked),
            "Commonest for the keywords": caption_controls.commonest_descriptions(training, test),
        }
    return captions


def _row(scores: CaptionScores, main: CaptionScores, captions: Sequence[str]) -> dict[str, Any]:
    return {
        "scores": scores.as_json(),
        "main_minus_this": {metric: main.minus(scores, metric).as_json() for metric in _COMPARED},
        "distinct_captions": len(set(captions)),
    }


def advantage(difference: Estimate) -> str:
    """What a paired difference, GPT-2's score minus a rival's, allows one to say."""
    if difference.low is not None and difference.low > 0:
        return "GPT-2 is ahead"
    if difference.high is not None and difference.high < 0:
        return "GPT-2 is behind"
    return "no clear difference"


def print_comparison(results: Mapping[str, Any]) -> None:
    rows, settings = results["rows"], results["settings"]

    def value(score: float | None) -> str:
        return "" if score is None else f"{score:.3f}"

    print_table(
        f"{results['test_captions']} test rows of {results['data']}: {settings['preset']} preset, "
        f"{settings['image_encoder']} at {settings['image_size']} px, seed {settings['seed']}",
        ("", *(TITLES[metric] for metric in _SHOWN)),
        [
            *((title, *(value(row["scores"][m]["value"]) for m in _SHOWN)) for title, row in rows.items()),
            *((title, "skipped") for title in results["skipped"]),
        ],
    )
    differences = {
        title: [Estimate(**row["main_minus_this"][metric]) for metric in _COMPARED]
        for title, row in rows.items()
        if title != MAIN and not title.endswith("1 beam")
    }
    print_table(
        f"{MAIN}, minus each rival, with 95% intervals over patients",
        ("", *(TITLES[metric] for metric in _COMPARED), "By CIDEr"),
        ((title, *map(str, its), advantage(its[0])) for title, its in differences.items()),
    )
    print_table(
        "The paper's own figures, on other data (Table 2: DeepEyeNet, VGG19)",
        ("", "BLEU-4", "BLEU-avg", "CIDEr", "ROUGE-L", "METEOR"),
        ((title, *map(value, figures)) for title, figures in PAPER.items()),
    )
    for title, reason in results["skipped"].items():
        say(f"{title} was skipped: {reason}.")
    for note in results["notes"]:
        say(note)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Compare keyword encoders and controls on a caption table.")
    parser.add_argument("table", type=Path, help="A caption table, or a published data set.")
    parser.add_argument("--out", type=Path, required=True, help="The folder for the runs and results.")
    parser.add_argument("--glove", type=Path, help="A text file of GloVe vectors.")
    parser.add_argument("--preset")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="Repeatable.")
    given = parser.parse_args(arguments)
    with exit_on_mistake():
        overrides = parse_assignments(given.set)
        print_comparison(compare_captioners(given.table, given.out, given.glove, given.preset, overrides))
    say(f"\nEvery score, with its interval: {given.out / 'comparison.json'}")


if __name__ == "__main__":
    main()
