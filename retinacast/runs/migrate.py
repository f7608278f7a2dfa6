"""All that runs of format 1 need. They are migrated as they are opened, and their files stay as they are.

No other module asks how old a run is. To change what a run stores, raise `FORMAT_VERSION`, add a step here,
and keep a tiny run of the released format in tests/fixtures.
"""

import json
import re
import zipfile
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import h5py

from retinacast.data.photographs.inspection import NOT_IN_COLOUR
from retinacast.data.text.keywords import Keyword, findings_in
from retinacast.settings.encoders import is_pretrained

FORMAT_VERSION = 2

# What a setting came to in the runs that were saved before it existed.
_ABSENT_SETTINGS = {
    "fine_tune_blocks": 0,
    "fine_tune_rate_factor": 0.1,
    "all_devices": False,
    "precision": "float32",
    "xla": False,
    "tensorboard": False,
    "csv_log": False,
    "loss": "",
}
_ABSENT_FORECASTER_SETTINGS = {
    "cnn_blocks": 4,
    "stem_stride": 4,
    "centre_pixels": True,
    "cnn_initializer": "he_uniform",
    "cnn_momentum": 0.9,
    "change_places": 6,
    "align_visits": True,
    "covariate_shortcut": False,
    "covariate_trends": False,
    "feature_trends": False,
    "members": 1,
    "head_activation": "relu",
    "dropout_on": "residuals",
    "l2_rule": "kernels",
    "target_visit": 0,
    "target_replication": False,
    "confirm_conversion": False,
    "augmentation": "camera",
    "attention_layer": "",
    "time_encoding_layer": "",
}
_ABSENT_CAPTIONER_SETTINGS = {
    "gpt2_first_blocks": 0,
    "decoder": "bilstm",
    "region_grid": 8,
    "min_keyword_count": 1,
    "consensus_samples": 0,
    "min_word_patients": 1,
}
_MOST_WORDS_OF_A_FIXED_LIST = 100


def migrate(manifest: Mapping[str, Any], model: Path) -> dict[str, Any]:
    """The contents of a run.json in today's format. `format_version` still says how the run was saved."""
    if manifest["format_version"] == FORMAT_VERSION:
        return dict(manifest)
    return {
        "recipe": {},
        **manifest,
        "settings": _settings(manifest["settings"]),
        "data": _provenance(manifest["data"]),
        "facts": _captioner_facts(manifest, model.parent)
        if manifest["settings"]["model"] == "captioner"
        else _facts(manifest["facts"], manifest["settings"], model),
        # Format 1 kept no digest of the model card, so it counts as its owner's.
        "notes": {},
    }


def migrate_plan(plan: Mapping[str, Any]) -> dict[str, Any]:
    """The same for the plan.json of an unfinished run."""
    if plan.get("format_version") == FORMAT_VERSION:
        return dict(plan)
    return {"recipe": {}, **plan, "settings": _settings(plan["settings"])}


def migrate_model(model: Any, settings: Any) -> Any:
    """A loaded model as today's class. The first release saved a plain Keras model, without its penalty."""
    from retinacast.models.base import SequenceModel  # It imports TensorFlow.

    if isinstance(model, SequenceModel):
        return model
    return SequenceModel(model.input, model.output, model.name, l2=getattr(settings, "l2", 0.0))


def _settings(saved: Mapping[str, Any]) -> dict[str, Any]:
    saved = {
        name: value for name, value in saved.items() if name not in ("borrow_keywords", "split_characters")
    }
    own = _ABSENT_CAPTIONER_SETTINGS if saved["model"] == "captioner" else _ABSENT_FORECASTER_SETTINGS
    settings = {**_ABSENT_SETTINGS, **own, **saved}
    # It was bfloat16 for trained encoders only. A frozen one must go on embedding as it did.
    frozen = is_pretrained(settings["image_encoder"]) and not settings["fine_tune_blocks"]
    if settings.pop("mixed_precision", False) and not frozen:
        settings["precision"] = "bfloat16"
    return settings


def _with_tested_months(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Only the words of a hazard head's verdicts tell their horizons, and whether those were scored."""
    verdicts, longest = [], 0
    for verdict in facts.get("verdicts", ()):
        found = re.fullmatch(r"Conversion within (\d+) months", verdict["forecasts"])
        verdicts.append({**verdict, "months": found and int(found[1])})
        if found and "stayed negative and in follow-up" not in verdict["sentence"]:
            longest = max(longest, int(found[1]))
    return {**facts, "verdicts": verdicts, "tested_months": [(1, longest)] if longest else []}


def _facts(saved: Mapping[str, Any], settings: Mapping[str, Any], model: Path) -> dict[str, Any]:
    return {
        **{name: fact for name, fact in _with_tested_months(saved).items() if name != "measures_ratio"},
        # These runs learned from the first outliner's ratios, the doubtful ones among them.
        "measuring": {"weights": "outliner-1", "trusted": True} if saved.get("measures_ratio") else None,
        "training_ranges": _training_ranges(saved, settings["covariates"], model),
    }


def _training_ranges(facts: Mapping[str, Any], names: list[str], model: Path) -> dict[str, Any]:
    """Only the model has each covariate's mean. Where no range was kept, 3 standard deviations stand in."""
    if not names:
        return {}
    try:
        with zipfile.ZipFile(model) as archive, h5py.File(archive.open("model.weights.h5")) as weights:
            layer = weights[
                weights.visit(lambda path: path if path.endswith("covariate_embedding") else None)
            ]
            means, scales = layer["vars/2"][:].tolist(), layer["vars/3"][:].tolist()
    except (OSError, KeyError, TypeError, zipfile.BadZipFile):
        return {}  # The user's own model may lack that layer, and damage is reported when it is loaded.
    kept = (facts.get("training_ranges") or {}).get("covariates", {})
    covariates = {}
    for name, mean, scale in zip(names, means, scales, strict=True):
        own = kept.get(name, {"low": mean - 3 * scale, "high": mean + 3 * scale, "standard_deviation": scale})
        covariates[name] = {**own, "mean": mean}
    return {"covariates": covariates}


def _provenance(saved: Mapping[str, Any]) -> dict[str, Any]:
    """The first release read 1 and 0 as labels beside any that a flag named. Later ones refused them."""
    options = dict(saved["options"])
    named = {word.strip() for kind in ("positive", "negative", "ungraded") for word in options.get(kind, ())}
    if named and "trained_on" not in saved:
        options["positive"] = [*options["positive"], *({"1"} - named)]
        options["negative"] = [*options["negative"], *({"0"} - named)]
    # The run's own table is read again as it was then: every id, date, picture and number as written.
    options |= dict.fromkeys(("trust_ids", "trust_dates", "trust_photographs", "trust_short_rows"), True)
    options |= {"not_missing": ["*"], "same_day": "first", "time_unit": "months"}
    absent = {"trained_on": "", "trained_on_simulated": False, "of_format_1": True}
    return {**absent, **saved, "options": options}


def _captioner_facts(manifest: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Which keywords the model has learnt. Grey pictures were not told apart, so they still get drafts."""
    if "word-usage.json" in manifest["files"]:
        saved = json.loads((folder / "word-usage.json").read_bytes())
        usage = {
            "known": saved["learnt_keywords"],
            "copies": not saved.get("frames"),  # Only a fixed list of keywords gave frames.
            **{name: saved[name] for name in ("long_description", "rows", "rows_with_word")},
        }
    else:
        keywords, words = (
            json.loads((folder / name).read_bytes()) for name in ("keywords.json", "vocabulary.json")
        )
        usage = {"known": _likely_keywords(keywords, findings_in(words))}
    return {**manifest["facts"], "usage": usage, "usual_flags": [NOT_IN_COLOUR]}


def _likely_keywords(words: list[str], writable: frozenset[str]) -> list[str]:
    """The first release kept only the keywords' single words. If they are few, their pairs count too.

    "No drusen" does not, if the model can write "drusen".
    """
    pairs = permutations(words, 2) if len(words) <= _MOST_WORDS_OF_A_FIXED_LIST else ()
    keywords = map(Keyword, [*words, *map(" ".join, pairs)])
    return [k.key for k in keywords if k.is_plain or (k.findings and not k.findings & writable)]
