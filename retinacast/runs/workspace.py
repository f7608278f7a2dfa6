"""Writing a run folder so that a kill at any moment, or a second process, loses nothing.

Work goes on in `unfinished/`. Its files move up only when all are whole, and run.json comes last.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from retinacast.data.tables.reading import Reading
from retinacast.data.tables.skipped import IS_SKIPPED_LIST, announce_list, write_skipped
from retinacast.errors import InputError
from retinacast.files import file_digest, replacing, write_csv, write_json, write_text
from retinacast.outputs import Outputs, csv_header, is_ours
from retinacast.runs.model_card import model_card
from retinacast.runs.provenance import Provenance, Record, split_key
from retinacast.runs.run import (
    CSV_LOG,
    FORMAT_VERSION,
    HISTORY,
    LOGS,
    MANIFEST,
    MODEL,
    PLAN,
    SPLIT,
    UNFINISHED,
    Manifest,
    Run,
    Trained,
)
from retinacast.runs.seen import DIGESTS, digests_file
from retinacast.screening import screen_model
from retinacast.settings import Settings, validate
from retinacast.version import __version__

_LOCK, _CARD, _SKIPPED = ".lock", "model-card.md", "skipped-rows.csv"
_CHECKPOINT, _STAGED = "checkpoint.npz", "staged"
_ADVICE = "Choose another --out, or replace it with --overwrite."


class Workspace:
    """A run folder, which only the process that has `claim`ed it may write."""

    def __init__(
        self, folder: Path, settings: Settings, data: Provenance, recipe: Mapping[str, str] | None = None
    ) -> None:
        self.folder, self.settings, self.data, self.recipe = folder, settings, data, dict(recipe or {})
        self._work = folder / UNFINISHED
        self._staged = self._work / _STAGED
        self._plan = _plan(settings, data.fingerprint, self.recipe)
        self.checkpoint = self._work / _CHECKPOINT
        # A run that is being replaced keeps its own list until the new run is whole.
        self._replacing = (folder / MANIFEST).exists()
        self.skipped_rows = (self._work if self._replacing else folder) / _SKIPPED

    def holds_a_run(self) -> bool:
        return self._replacing or self.checkpoint.exists()

    def refuse_to_replace(self, further: Iterable[str], inputs: Iterable[Path], overwrite: bool) -> None:
        """Raise InputError if a file that the run will hold is an input, or is not an earlier run's."""
        own: set[str] = set()
        for manifest in (self.folder / MANIFEST, self._staged / MANIFEST):  # The second after a late kill.
            with suppress(OSError, ValueError, KeyError, TypeError):
                own |= {*json.loads(manifest.read_bytes())["files"], _CARD}
        outputs = Outputs(self.folder, inputs, overwrite)
        for name in (MODEL, HISTORY, SPLIT, DIGESTS, _CARD, *further):
            outputs.add(name, lambda path: path.name in own)
        outputs.add(_SKIPPED, IS_SKIPPED_LIST)
        if self.settings.csv_log:
            outputs.add(
                CSV_LOG, lambda path: not path.stat().st_size or {"epoch", "val_loss"} < {*csv_header(path)}
            )

    def require_same_but_for_epochs(self) -> None:
        saved = _plan_of(Run.open(self.folder))
        saved["settings"]["epochs"] = self.settings.epochs
        self._refuse_if_different(
            saved, "a finished run", "To train on from it, use --start-from and another --out."
        )

    def keep_skipped_rows(self, reading: Reading) -> None:
        """Print the reading's notes, and write its list of skipped rows."""
        announce_list(reading, self.skipped_rows)
        if reading.skipped:
            write_skipped(self.skipped_rows, reading)

    def already_finished(self) -> bool:
        """Whether the folder holds this very run. Raises InputError if it holds another."""
        if not (self.folder / MANIFEST).exists():
            return False
        run = Run.open(self.folder)
        more = " --more-epochs trains it further." if self.settings.epochs > run.settings.epochs else ""
        self._refuse_if_different(_plan_of(run), "a finished run", _ADVICE + more)
        for name in run.manifest.files:
            run.file(name)
        if self._saved_plan() in (None, self._plan):
            shutil.rmtree(self._work, ignore_errors=True)
        return True

    def begin(self, overwrite: bool) -> None:
        """Keep the work of an earlier attempt at this very run, or else start afresh."""
        saved = self._saved_plan()
        if saved is not None and not overwrite and self.checkpoint.exists():
            self._refuse_if_different(saved, "an unfinished run")
        if saved != self._plan:
            self.checkpoint.unlink(missing_ok=True)
            write_json(self._work / PLAN, self._plan)
        # What a kill left half written can be as large as the model.
        staged = (path for path in self._staged.glob("*") if path.name != MANIFEST)
        earlier_list = (
            [self.skipped_rows] if self._replacing or is_ours(self.skipped_rows, IS_SKIPPED_LIST) else []
        )
        for path in (*staged, *self._work.glob(".*.partial*"), *earlier_list):
            path.unlink(missing_ok=True)

    def begun(self) -> bool:
        """Whether some process has begun this very run in the folder."""
        return self._saved_plan() == self._plan

    def finish(self, trained: Trained, records: Sequence[Record]) -> Run:
        trained = replace(
            trained, files=trained.files | digests_file(records, trained.files.get(DIGESTS, b""))
        )
        self._stage(trained, records)
        names = sorted([MODEL, HISTORY, SPLIT, *trained.files])
        manifest = Manifest(
            format_version=FORMAT_VERSION,
            versions=_versions(),
            settings=self.settings.model_dump(mode="json"),
            data=self.data,
            facts=trained.facts.model_dump(mode="json"),
            recipe=self.recipe,
            files={name: file_digest(self._staged / name) for name in names},
        )
        # The card has no checksum, so that its owner may add to it.
        write_text(self._staged / _CARD, model_card(manifest, trained.history, records))
        write_json(self._staged / MANIFEST, manifest.model_dump(mode="json"))
        try:
            if self._replacing:
                self._remove_earlier_run()
                if self.skipped_rows.exists():
                    self.skipped_rows.replace(self.folder / _SKIPPED)
            for name in (*names, _CARD, MANIFEST):
                (self._staged / name).replace(self.folder / name)
        except OSError as error:
            raise InputError(
                f"The run could not be put in place: {error}. Fix that and repeat the command, which "
                "resumes after the last epoch."
            ) from None
        shutil.rmtree(self._work, ignore_errors=True)
        return Run.open(self.folder)

    def _stage(self, trained: Trained, records: Sequence[Record]) -> None:
        from retinacast.models.saving import save_model  # It imports TensorFlow.

        with replacing(self._staged / MODEL) as temporary:
            save_model(trained.model, temporary)
        screen_model(self._staged / MODEL)
        write_json(self._staged / HISTORY, trained.history)
        splits = {split_key(record): record.split for record in records}
        rows = ({"patient_id": patient, "image": image, "split": s} for (patient, image), s in splits.items())
        write_csv(self._staged / SPLIT, ("patient_id", "image", "split"), rows)
        for name, content in trained.files.items():
            with replacing(self._staged / name) as temporary:
                temporary.write_bytes(content)

    def _remove_earlier_run(self) -> None:
        names = [MANIFEST, _SKIPPED] if is_ours(self.folder / _SKIPPED, IS_SKIPPED_LIST) else [MANIFEST]
        with suppress(InputError):
            names += Run.open(self.folder).manifest.files
        for name in names:
            (self.folder / name).unlink(missing_ok=True)

    def _saved_plan(self) -> dict[str, Any] | None:
        try:
            plan = json.loads((self._work / PLAN).read_bytes())
            # An earlier release's plan lacks the newer settings, whose defaults keep its behaviour.
            return _plan(validate(dict(plan["settings"])), plan["fingerprint"], plan.get("recipe", {}))
        except (OSError, ValueError, KeyError, TypeError):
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


@contextmanager
def claim(
    folder: Path, settings: Settings, data: Provenance, recipe: Mapping[str, str] | None = None
) -> Iterator[Workspace]:
    """Lock a run folder, making it if need be. The system frees the lock of a process that dies."""
    try:
        refuse_other_contents(folder)
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another process is training into {folder}. Wait, or choose another --out."
        ) from None
    except OSError as error:
        raise InputError(f"{folder} can't be used as a run folder: {error.strerror}.") from None
    with lock:
        yield Workspace(folder, settings, data, recipe)


def _plan(settings: Settings, fingerprint: str, recipe: Mapping[str, str]) -> dict[str, Any]:
    """All that decides a run's model. The logs do not."""
    values = settings.model_dump(mode="json", exclude=set(LOGS))
    return {"settings": values, "fingerprint": fingerprint, "recipe": dict(recipe)}


def _plan_of(run: Run) -> dict[str, Any]:
    return _plan(run.settings, run.manifest.data.fingerprint, run.manifest.recipe)


def _versions() -> dict[str, str]:
    # By module, since TensorFlow is distributed under several names. Training has loaded all three.
    libraries = {name: import_module(name).__version__ for name in ("tensorflow", "keras", "numpy")}
    return {"retinacast": __version__, **libraries}


def refuse_other_contents(folder: Path) -> None:
    """Other people have a run.json or an unfinished/ too, and ours would replace or delete theirs."""
    names, work = _names_in(folder), folder / UNFINISHED
    if work.is_symlink() or _names_in(work) - {PLAN, _CHECKPOINT, _STAGED, _SKIPPED}:
        raise InputError(f"{work} is a link or holds other files. Move it, or choose another --out.")
    finished = MANIFEST in names and b'"format_version"' in (folder / MANIFEST).read_bytes()
    if names and not (
        finished
        or {MODEL, HISTORY, _CARD} <= names
        or (work / PLAN).exists()
        or names <= {UNFINISHED, _SKIPPED, MODEL, HISTORY, SPLIT, _CARD}
    ):
        raise InputError(
            f"{folder} holds other files and is not a run folder. Choose another --out: --overwrite replaces "
            "only a run."
        )


def _names_in(folder: Path) -> set[str]:
    return (
        {path.name for path in folder.iterdir() if not path.name.startswith(".")}
        if folder.exists()
        else set()
    )
