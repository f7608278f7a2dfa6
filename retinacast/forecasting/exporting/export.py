"""From a saved run to a SavedModel or an ONNX file, with a note of the inputs that it expects."""

from importlib.util import find_spec
from pathlib import Path

from retinacast.console import remark
from retinacast.errors import InputError
from retinacast.files import digest_of, write_text
from retinacast.forecasting.exporting.note import note_for
from retinacast.outputs import Outputs
from retinacast.runs import Run
from retinacast.runs.inputs import inputs_of
from retinacast.settings import ForecasterSettings

_NOTE = "README.md"
_SAVED_MODEL = (
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)


def export(run: Run | Path | str, out: Path | str, *, overwrite: bool = False) -> Path:
    """Write a forecaster with its calibration to `out`, and return the path of the note on its inputs.

    A name that ends in .onnx gives an ONNX file, and any other a SavedModel folder. The export is loaded
    again and compared with the run before it is put in place. It replaces only an earlier export, unless
    `overwrite`.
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
    outputs = _outputs(run, out, note, onnx, overwrite)

    from retinacast.forecasting.exporting import formats  # A mistake above should not wait for TensorFlow.

    with outputs.writing(last=note.name) as staging:
        if onnx:
            formats.write_onnx(run, staging / out.name)
        else:
            formats.write_saved_model(run, staging)
        write_text(staging / note.name, note_for(run, out.name, onnx))
    if run.settings.embeds_in_bfloat16:
        remark(
            "Warning: the export computes in float32 and the run embeds photographs in bfloat16, so the "
            "risks of forecast differ slightly. For equal risks, train with --set precision=float32."
        )
    return note


def _outputs(run: Run, out: Path, note: Path, onnx: bool, overwrite: bool) -> Outputs:
    if out.name in ("", ".."):
        raise InputError(f"Name a new folder or an .onnx file for the export, and not {out}.")
    command = f"export-{digest_of(note.name)[:12]}"
    outputs = Outputs(note.parent, command, inputs_of(run), overwrite, private=False)
    if onnx:
        outputs.add(note.name, out.name)
    else:
        outputs.add(note.name, *_SAVED_MODEL)
        outputs.require_own_folder()
    return outputs
