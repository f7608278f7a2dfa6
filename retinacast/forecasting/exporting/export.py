"""From a saved run to a SavedModel or an ONNX file, with a note of the inputs that it expects."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from retinacast.errors import InputError
from retinacast.files import require_writable_folder, write_text
from retinacast.forecasting.exporting.note import HEADING, note_for
from retinacast.runs import Run
from retinacast.settings import ForecasterSettings

_NOTE = "README.md"
_SAVED_MODEL = {"saved_model.pb", "fingerprint.pb", "variables", "assets", _NOTE}


def export(run: Run | Path | str, out: Path | str) -> Path:
    """Write a forecaster with its calibration to `out`, and return the path of the note on its inputs.

    A name that ends in .onnx gives an ONNX file, and any other a SavedModel folder. The export is loaded
    again and compared with the run before it is put in place. It replaces only an earlier export.
    """
    run, out = run if isinstance(run, Run) else Run.open(run), Path(out)
    if not isinstance(run.settings, ForecasterSettings):
        raise InputError(f"{run.folder} holds a captioner, and only forecasters can be exported.")
    onnx = out.suffix.lower() == ".onnx"
    if onnx and not (find_spec("tf2onnx") and find_spec("onnxruntime")):
        raise InputError(
            "ONNX needs tf2onnx and onnxruntime. In the project's folder, run: pip install '.[onnx]'"
        )
    note = out.with_name(f"{out.name}.md") if onnx else out / _NOTE
    _check_destination(out, note, onnx)

    from retinacast.forecasting.exporting import formats  # A mistake above should not wait for TensorFlow.

    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial", dir=out.parent) as scratch:
            staged = Path(scratch, "export")
            (formats.write_onnx if onnx else formats.write_saved_model)(run, staged)
            write_text(note if onnx else staged / _NOTE, note_for(run, out.name, onnx))
            if out.is_dir():
                shutil.move(out, Path(scratch, "earlier"))
            staged.replace(out)
    except OSError as error:
        raise InputError(f"{out} could not be written: {error.strerror or error}.") from None
    return note


def _check_destination(out: Path, note: Path, onnx: bool) -> None:
    if out.name in ("", ".."):
        raise InputError(f"Name a new folder or an .onnx file for the export, and not {out}.")
    require_writable_folder(out.parent)
    ours = note.is_file() and note.read_bytes().startswith(HEADING.encode())
    if onnx:
        free = not out.is_dir() and (ours or not (out.exists() or note.exists()))
    else:
        names = {path.name for path in out.iterdir()} if out.is_dir() else set()
        free = not out.is_file() and (not names or (ours and names <= _SAVED_MODEL))
    if not free:
        raise InputError(
            f"{out}{f' or {note.name}' * onnx} is there already, and is no export. Choose another --out."
        )
