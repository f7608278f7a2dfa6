"""From a saved run to a SavedModel or an ONNX file, with a note of the inputs that it expects."""

from importlib.util import find_spec
from pathlib import Path

from retinacast.console import remark
from retinacast.errors import InputError
from retinacast.files import write_text
from retinacast.forecasting.exporting.note import HEADING, note_for
from retinacast.outputs import Outputs, containing, is_ours, never, starting
from retinacast.runs import Run
from retinacast.runs.inputs import inputs_of
from retinacast.settings import ForecasterSettings

_NOTE = "README.md"
_IS_NOTE = starting(HEADING.encode())
_SAVED_MODEL = {
    "saved_model.pb": containing("serve", "months", "risk"),
    "fingerprint.pb": starting(b"\x08"),
    "variables/variables.index": containing("CHECKPOINTABLE_OBJECT_GRAPH"),
    "variables/variables.data-00000-of-00001": containing("ATTRIBUTES/VARIABLE_VALUE"),
}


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
    """Anyone's model looks much like ours, so it is the note that tells an earlier export."""
    if out.name in ("", ".."):
        raise InputError(f"Name a new folder or an .onnx file for the export, and not {out}.")
    outputs = Outputs(note.parent, inputs_of(run), overwrite)
    outputs.add(note.name, _IS_NOTE)
    for name, ours in ({out.name: containing("tf2onnx", "months", "risk")} if onnx else _SAVED_MODEL).items():
        outputs.add(name, ours if is_ours(note, _IS_NOTE) else never)
    if not onnx:
        outputs.require_own_folder()
    return outputs
