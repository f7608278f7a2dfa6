"""Finding runs in a folder, and packing one to give to others."""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from retinacast.console import print_table
from retinacast.errors import InputError
from retinacast.files import digest_of
from retinacast.outputs import Outputs
from retinacast.runs import Run
from retinacast.runs.archive import require_within_limits
from retinacast.runs.migrate import FORMAT_VERSION
from retinacast.runs.model_card import model_card
from retinacast.runs.provenance import PACKED
from retinacast.runs.run import CARD, HISTORY, MANIFEST, MODEL, SPLIT, UNFINISHED, Manifest
from retinacast.runs.seen import DIGEST_FILES
from retinacast.settings import preset_values
from retinacast.settings.encoders import FILE_SETTINGS, is_location

_WITHHELD = "withheld/path"
# In JSON: a path from the root, the home folder, the working folder or a drive.
_PATH = re.compile(r"""["' =]((~|\.\.?)?/[\w.-]+[/.]|[A-Za-z]:(\\\\|/)|(\\\\){2})[^"]*""")
# A shorter id, or a word without a digit, can't be told from a count or from the name of a layer.
_TELLING_ID = re.compile(r"\d{6,}|(?=.*\d)(?=.*[^\W\d]).{4,}")


def list_runs(folder: Path | str = "runs") -> list[dict[str, Any]]:
    """Print and return a row for each run under `folder`, at any depth. No model is loaded.

    `settings` has those that differ among the runs, where a run departs from its preset, and likewise its
    fold, own code and the rest of its recipe. The scores are on each run's validation patients, and the loss
    is the one that it was trained with.
    """
    folder = Path(folder)
    found = {path.parent for name in (MANIFEST, UNFINISHED) for path in folder.rglob(name)}
    if not found:
        raise InputError(f"There is no run in {folder}. `retinacast train` makes one.")
    rows, runs = [], []
    for path in sorted(path for path in found if path.parent.name != UNFINISHED):
        row: dict[str, Any] = {"name": str(path.relative_to(folder)) if path != folder else str(folder)}
        try:
            run = Run.open(path)
            rows.append(row | _summary_of(run))
            runs.append((rows[-1], run.settings, run.manifest.recipe))
        except InputError as error:
            rows.append(row | {"problem": str(error)})
    for row, settings, recipe in runs:
        usual = preset_values(settings.model, settings.preset)
        row["settings"] = {
            name: value
            for name, value in settings
            if name not in ("model", "preset")
            and value != usual.get(name, type(settings).model_fields[name].default)
            and (len(runs) == 1 or any(getattr(other, name, value) != value for _, other, _ in runs))
        } | {
            name: value
            for name, value in recipe.items()
            if len(runs) == 1 or any(other.get(name) != value for *_, other in runs)
        }

    def cells(row: dict[str, Any]) -> list[Any]:
        settings = ", ".join(f"{name}={json.dumps(value)}" for name, value in row.get("settings", {}).items())
        scores = (None if row.get(name) is None else f"{row[name]:.3f}" for name in ("val_loss", "val_auc"))
        return [
            *map(row.get, ("name", "date", "data", "model", "preset")),
            row.get("problem", settings),
            *scores,
        ]

    header = ("run", "date", "data", "model", "preset", "settings that differ", "val. loss", "val. AUC")
    print_table(
        f"Runs in {folder}. The AUC is for eyes that have never been positive.", header, map(cells, rows)
    )
    return rows


def _summary_of(run: Run) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(run.folder / MODEL) as model:  # A file's own date changes when it is copied.
            date = json.loads(model.read("metadata.json"))["date_saved"].replace("@", " ")[:16]
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        raise InputError(f"The run is damaged: {MODEL} can't be read.") from None
    aucs = (
        s.auc
        for s in getattr(run.facts, "scores", ())
        if (s.split, s.eyes) == ("validation", "never yet positive")
    )
    marks = {" (simulated)": run.simulated, " (SEES THE FUTURE)": getattr(run.settings, "sees_future", False)}
    return {
        "date": date,
        "data": run.data_name + "".join(mark for mark, applies in marks.items() if applies),
        "model": "a script's" if run.built_by_script else run.settings.model,
        "preset": run.settings.preset,
        "val_loss": next((entry["val_loss"] for entry in run.history if entry["best"]), None),
        "val_auc": next(aucs, None),
    }


def pack(run: Run | Path | str, out: Path | str, *, overwrite: bool = False) -> Path:
    """Write a run as a zip archive without patient ids or paths. Any command takes it as a run."""
    run, out = Run.open(run), Path(out)
    if out.suffix != ".zip":
        raise InputError(f"The output is an archive, so --out should end in .zip, unlike {out}.")
    if getattr(run.settings, "holds_training_text", False):
        raise InputError(
            f"{run.folder} holds its training text, with any names and ids in it, so it is not packed. "
            "Train it with slots=true and min_word_patients above 1."
        )
    outputs = Outputs(out.parent, f"pack-{digest_of(out.name)[:12]}", run.inputs(), overwrite, private=False)
    outputs.add(out.name)
    manifest = _without_paths(run)
    texts = {MANIFEST: manifest.model_dump_json(indent=2), CARD: model_card(manifest, run.history, ())}
    with zipfile.ZipFile(run.file(MODEL)) as model:
        require_within_limits(model, run.folder)
        in_model = {f"{MODEL}'s {n}": model.read(n) for n in model.namelist() if not n.endswith(".h5")}
    further = {name: run.file(name).read_bytes() for name in manifest.files.keys() - {MODEL, HISTORY}}
    ids = {patient for patient in run.patients if _TELLING_ID.fullmatch(patient)} if run.has(SPLIT) else set()
    for name, content in {MANIFEST: texts[MANIFEST].encode(), **in_model, **further}.items():
        text = content.decode(errors="replace")
        path = None if name in further else _PATH.search(text)  # A tokenizer has pieces such as "./".
        words = {*re.findall(r"(?<!\d\.)\b\w[\w-]*", text), *re.findall(r"(?<![\d.])[^\W_]+", text)}
        if found := (path and path[0][1:]) or min(ids & words, default=""):
            raise InputError(
                f"{run.folder} is not packed, since {name} holds a path or a patient's id that can't be "
                f"removed: {found!r:.100}. Train again without that in any setting, or argument of a layer."
            )
    with (
        outputs.writing() as staging,
        zipfile.ZipFile(staging / out.name, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for name, text in texts.items():
            archive.writestr(name, text)
        for name in manifest.files:
            archive.write(run.file(name), name)
        require_within_limits(archive, run.folder)
    return out


def _without_paths(run: Run) -> Manifest:
    """The card is written anew from this, since its owner may have added anything to the run's own."""
    manifest = run.manifest.model_copy(deep=True)
    data, settings = manifest.data, manifest.settings
    data.name, data.paths, data.options, data.trained_on = PACKED, [], {}, data.trained_on and PACKED
    usual = preset_values(run.settings.model, run.settings.preset)
    for name in settings.keys() & FILE_SETTINGS:
        ours = usual.get(name, type(run.settings).model_fields[name].default)
        if settings[name] not in ("", ours) and (name != "image_encoder" or is_location(settings[name])):
            settings[name], manifest.recipe[f"{name} path"] = _WITHHELD, "withheld"
    if "loss" in manifest.recipe:  # Its name, without its arguments.
        manifest.recipe["loss"] = manifest.recipe["loss"].split()[0]
    manifest.files = {
        name: each for name, each in manifest.files.items() if name not in (SPLIT, *DIGEST_FILES)
    }
    manifest.format_version, manifest.notes = FORMAT_VERSION, {}
    return manifest
