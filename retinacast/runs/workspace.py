"""Writing a run folder so that a kill at any moment, or a second process, loses nothing.

Work goes on in `unfinished/`. A run is whole once `unfinished/staged/` has its run.json. Its files then move
up, with run.json last, and the next command completes a move that was cut short.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from retinacast.data.tables.reading import Reading, photograph_paths, write_skipped
from retinacast.errors import InputError
from retinacast.files import file_digest, make_private, replacing, write_csv, write_json, write_text
from retinacast.outputs import Outputs
from retinacast.runs.migrate import FORMAT_VERSION, migrate_plan
from retinacast.runs.model_card import model_card
from retinacast.runs.provenance import Provenance, Record, split_key
from retinacast.runs.run import (
    CARD,
    HISTORY,
    MANIFEST,
    MODEL,
    SKIPPED,
    SPLIT,
    UNFINISHED,
    Manifest,
    Run,
    Trained,
    read_manifest,
)
from retinacast.runs.seen import DIGEST_FILES, digest_files, digests_kept
from retinacast.screening import screen_model
from retinacast.settings import Settings, validate
from retinacast.version import __version__

_LOCK, _PLAN, _CHECKPOINT, _STAGED = ".lock", "plan.json", "checkpoint.npz", "staged"
_CAPTIONERS_FILES = ("vocabulary.json", "keywords.json", "keyword-tokens.json")
_ADVICE = "Choose another --out, or replace it with --overwrite."


class Workspace:
    """A run folder, which only the process that has `claim`ed it may write."""

    def __init__(self, folder: Path, settings: Settings, data: Provenance, recipe: Mapping[str, str]) -> None:
        self.folder, self.settings, self.data, self.recipe = folder, settings, data, dict(recipe)
        self._work = folder / UNFINISHED
        self._staged = self._work / _STAGED
        self._plan = _plan(settings, data.fingerprint, self.recipe)
        self._outputs: Outputs | None = None
        self.checkpoint = self._work / _CHECKPOINT

    @contextmanager
    def claim(self) -> Iterator[Self]:
        """Lock the folder, making it if need be. The system frees the lock of a process that dies."""
        with _locked(self.folder):
            if (self._staged / MANIFEST).exists():
                _move_up(self.folder)
            yield self

    def holds_a_run(self) -> bool:
        return (self.folder / MANIFEST).exists() or self.checkpoint.exists()

    def refuse_to_replace(self, reading: Reading, inputs: Iterable[Path], overwrite: bool) -> None:
        """Raise InputError if a file that the run will hold is an input, or is the user's."""
        self._outputs = run_outputs(self.folder, [*inputs, *photograph_paths(reading)], overwrite)
        further = _CAPTIONERS_FILES if self.settings.task == "captioning" else ()
        self._outputs.add(*further, *([SKIPPED] if reading.skipped else []))

    def require_same_but_for_epochs(self) -> None:
        saved = _plan_of(Run.open(self.folder))
        saved["settings"]["epochs"] = self.settings.epochs
        self._refuse_if_different(
            saved, "a finished run", "To train on from it, use --start-from and another --out."
        )

    def keep_skipped_rows(self, reading: Reading) -> None:
        """Print the reading's notes, and write its list of skipped rows."""
        reading.announce(self.folder / SKIPPED)
        if reading.skipped:
            write_skipped(self._staged / SKIPPED, reading)

    def already_finished(self) -> bool:
        """Whether the folder holds this very run. Raises InputError if it holds another.

        The setting `outcome` is only words, so a finished run takes new ones without training.
        """
        if not (self.folder / MANIFEST).exists():
            return False
        try:
            run = Run.open(self.folder)
        except InputError as error:
            raise InputError(f"{error} {_ADVICE}") from None
        more = " --more-epochs trains it further." if self.settings.epochs > run.settings.epochs else ""
        self._refuse_if_different(_plan_of(run), "a finished run", _ADVICE + more)
        for name in run.manifest.files:
            run.file(name)
        outcome = getattr(self.settings, "outcome", "")
        if outcome and outcome != getattr(run.settings, "outcome", ""):
            saved = json.loads((self.folder / MANIFEST).read_bytes())
            write_json(self.folder / MANIFEST, saved | {"settings": saved["settings"] | {"outcome": outcome}})
        if self._saved_plan() in (None, self._plan):
            shutil.rmtree(self._work, ignore_errors=True)
        return True

    def begin(self, overwrite: bool, more_epochs: int = 0) -> None:
        """Keep the work of an earlier attempt at this very run, or else start afresh."""
        saved = self._saved_plan()
        if saved is not None and not overwrite and self.checkpoint.exists():
            self._refuse_if_different(saved, "an unfinished run")
        if saved != self._plan:
            self.checkpoint.unlink(missing_ok=True)
        write_json(
            self._work / _PLAN, {"format_version": FORMAT_VERSION, **self._plan, "more_epochs": more_epochs}
        )
        # What a kill left half written can be as large as the model.
        shutil.rmtree(self._staged, ignore_errors=True)
        for path in self._work.glob(".*.partial*"):
            path.unlink(missing_ok=True)
        self._staged.mkdir()
        make_private(self._staged)

    def begun(self) -> bool:
        """Whether some process has begun this very run in the folder."""
        return self._saved_plan() == self._plan

    def finish(self, trained: Trained, records: Sequence[Record], earlier: Run | None = None) -> Run:
        """Put the run in place. The patients whom an `earlier` run met count as met by this one too."""
        from retinacast.models.base import save_model  # It imports TensorFlow.
        from retinacast.models.checks import risks_of_own_layers

        with replacing(self._staged / MODEL) as temporary:
            save_model(trained.model, temporary)
        screen_model(self._staged / MODEL)
        write_json(self._staged / HISTORY, trained.history)
        splits = {split_key(record): record.split for record in records}
        rows = ({"patient_id": patient, "image": image, "split": s} for (patient, image), s in splits.items())
        write_csv(self._staged / SPLIT, ("patient_id", "image", "split"), rows)
        further = trained.files | digest_files(records, self.settings, digests_kept(earlier))
        for name, content in further.items():
            with replacing(self._staged / name) as temporary:
                temporary.write_bytes(content)

        # By module, since TensorFlow is distributed under several names. Training has loaded all three.
        libraries = {name: import_module(name).__version__ for name in ("tensorflow", "keras", "numpy")}
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            versions={"retinacast": __version__, **libraries},
            settings=self.settings.model_dump(mode="json"),
            data=self.data,
            facts=trained.facts.model_dump(mode="json"),
            recipe=self.recipe,
            made_up_risks=risks_of_own_layers(trained.model),
            files={
                name: file_digest(self._staged / name) for name in sorted([MODEL, HISTORY, SPLIT, *further])
            },
        )
        write_text(self._staged / CARD, model_card(manifest, trained.history, records))
        notes = [name for name in (CARD, SKIPPED) if (self._staged / name).exists()]
        manifest.notes = {name: file_digest(self._staged / name) for name in notes}
        for name in {SPLIT, *DIGEST_FILES, *notes} - {CARD}:
            make_private(self._staged / name)
        if self._outputs:  # Again, since the training may have taken hours.
            self._outputs.add(*manifest.files, *manifest.notes)
        write_json(self._staged / MANIFEST, manifest.model_dump(mode="json"))
        _move_up(self.folder)
        return Run.open(self.folder)

    def _saved_plan(self) -> dict[str, Any] | None:
        try:
            plan = migrate_plan(json.loads((self._work / _PLAN).read_bytes()))
            return _plan(validate(plan["settings"]), plan["fingerprint"], plan["recipe"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def _refuse_if_different(self, saved: Mapping[str, Any], what: str, advice: str = _ADVICE) -> None:
        was, now = ({**plan["settings"], **plan["recipe"]} for plan in (saved, self._plan))
        names = [name for name in ("model", "preset") if was.get(name) != now[name]] or list(now | was)
        changes = [
            f"{n} was {was.get(n)!r} and is now {now.get(n)!r}" for n in names if was.get(n) != now.get(n)
        ]
        if saved["fingerprint"] != self.data.fingerprint:
            changes.append("the table or its photographs are not the same")
        if changes:
            raise InputError(
                f"{self.folder} holds {what} that differs from this one: {'; '.join(changes)}. {advice}"
            )


def run_outputs(folder: Path, inputs: Iterable[Path], overwrite: bool) -> Outputs:
    """The files of every run, declared. The record of their digests is the earlier run's run.json."""
    outputs = Outputs(folder, "train", inputs, overwrite)
    outputs.digests = {name: [digest] for name, digest in _digests_in(folder).items()}
    outputs.add(MODEL, HISTORY, SPLIT, *DIGEST_FILES, CARD)
    return outputs


def complete_more_epochs(folder: Path, more_epochs: int) -> bool:
    """Put in place a run that was stopped among its last moves. Returns whether it added these epochs."""
    if not (folder / UNFINISHED / _STAGED / MANIFEST).exists():
        return False
    with _locked(folder):
        added = json.loads((folder / UNFINISHED / _PLAN).read_bytes()).get("more_epochs")
        _move_up(folder)
    return added == more_epochs


def _move_up(folder: Path) -> None:
    """Put the staged run in the earlier one's place. It can be stopped and called again at any point."""
    staged = folder / UNFINISHED / _STAGED
    new = _digests_in(staged)
    try:
        for name, digest in _digests_in(folder).items():
            if name not in new and (folder / name).is_file() and file_digest(folder / name) == digest:
                (folder / name).unlink()
        (folder / MANIFEST).unlink(missing_ok=True)
        for name in (*new, MANIFEST):
            if (staged / name).exists():
                (staged / name).replace(folder / name)
    except OSError as error:
        raise InputError(
            f"The run could not be put in place: {error}. Fix that and repeat the command."
        ) from None
    shutil.rmtree(folder / UNFINISHED, ignore_errors=True)


def _digests_in(folder: Path) -> dict[str, str]:
    with suppress(InputError):
        manifest = read_manifest(folder)
        return manifest.files | manifest.notes
    return {}


def _locked(folder: Path) -> Any:
    try:
        refuse_other_contents(folder)
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is training into {folder}. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"{folder} can't be used as a run folder: {error.strerror}.") from None


def _plan(settings: Settings, fingerprint: str, recipe: Mapping[str, str]) -> dict[str, Any]:
    """All that decides a run's model. The logs do not."""
    values = settings.model_dump(mode="json", exclude=set(settings.that_change("logs")))
    return {"settings": values, "fingerprint": fingerprint, "recipe": dict(recipe)}


def _plan_of(run: Run) -> dict[str, Any]:
    return _plan(run.settings, run.manifest.data.fingerprint, run.manifest.recipe)


def refuse_other_contents(folder: Path) -> None:
    """Other people have a run.json or an unfinished/ too, and ours would replace or delete theirs."""
    names, work = _names_in(folder), folder / UNFINISHED
    if work.is_symlink() or _names_in(work) - {_PLAN, _CHECKPOINT, _STAGED, SKIPPED}:
        raise InputError(f"{work} is a link or holds other files. Move it, or choose another --out.")
    if not (
        names <= {UNFINISHED, SKIPPED, MODEL, HISTORY, SPLIT, CARD}
        or {MODEL, HISTORY, CARD} <= names  # A run whose run.json is damaged.
        or (work / _PLAN).exists()
        or _digests_in(folder)
    ):
        raise InputError(
            f"{folder} holds other files and is not a run folder. Choose another --out: --overwrite replaces "
            "only a run."
        )


def _names_in(folder: Path) -> set[str]:
    paths = folder.iterdir() if folder.exists() else ()
    return {path.name for path in paths if not path.name.startswith(".")}
