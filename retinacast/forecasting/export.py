"""A forecaster for use outside retinacast: a SavedModel or an ONNX file, a note on it, and its inputs.

TensorFlow is imported only where it is needed, so that a mistake in a command does not wait for it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from retinacast.data.clips import cut
from retinacast.data.forecast_examples import padded_inputs
from retinacast.data.objectives import objective_of
from retinacast.data.photographs.preparation import REACH_IN_DISC_RADII
from retinacast.data.sources import Source
from retinacast.data.tables.options import TableOptions
from retinacast.errors import InputError
from retinacast.files import digest_of, write_text
from retinacast.forecasting.calibration import NEAREST_TO_CERTAIN, calibrated_by_label, pooled
from retinacast.forecasting.forecasts import checked_eyes, open_forecaster_run
from retinacast.outputs import Outputs
from retinacast.reporting.pages import render
from retinacast.runs import Run
from retinacast.runs.facts import Calibration
from retinacast.runs.model_card import code_span, limits_of
from retinacast.settings import ForecasterSettings

Inputs = dict[str, np.ndarray]

TOLERANCE = 1e-4
_OPSET = 17
_SAVED_MODEL = (
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
)
_DISC = f"the optic disc's centre, reaching {REACH_IN_DISC_RADII} typical disc radii"
_VIEWS = {
    "polar": f"the circle around {_DISC}, unrolled: rows are angle, clockwise from three o'clock, and "
    "columns are radius",
    "disc": f"the square around {_DISC} to each side",
    "fundus": "the square that just holds the lit field",
    "whole": "the whole picture, centred on a black square",
}


def export(run: Run | Path | str, out: Path | str, *, overwrite: bool = False) -> Path:
    """Write a forecaster with its calibration to `out`, and return the path of the note on its inputs.

    A name that ends in .onnx gives an ONNX file, and any other a SavedModel folder. The export is loaded
    again and compared with the run before it is put in place. It replaces only an earlier export, unless
    `overwrite`.
    """
    (run, settings), out = open_forecaster_run(run), Path(out)
    if out.name in ("", ".."):
        raise InputError(f"Name a new folder or an .onnx file for the export, and not {out}.")
    onnx = out.suffix.lower() == ".onnx"
    if onnx and not (find_spec("tf2onnx") and find_spec("onnxruntime")):
        raise InputError(
            "ONNX needs tf2onnx and onnxruntime. In the project's folder, run: pip install '.[onnx]'"
        )
    note = out.with_name(f"{out.name}.md") if onnx else out / "README.md"
    command = f"export-{digest_of(note.name)[:12]}"
    outputs = Outputs(note.parent, command, run.inputs(), overwrite, private=False)
    outputs.add(note.name, *([out.name] if onnx else _SAVED_MODEL))
    if not onnx:
        outputs.require_own_folder()
    with outputs.writing(last=note.name) as staging:
        graph = _calibrated_graph(run, settings)
        exported = _write_onnx(run, graph, staging / out.name) if onnx else _write_saved(run, graph, staging)
        _compare(run, settings, exported)
        text = render(
            "export.md",
            run=run,
            settings=settings,
            inputs=run.model.input,
            objective=objective_of(settings),
            view=_VIEWS[settings.view],
            name=repr(out.name),
            onnx=onnx,
            code=code_span,
            limits=limits_of(run.manifest),
        )
        write_text(staging / note.name, text)
    return note


def model_inputs(
    run: Run | Path | str,
    table: Source,
    *,
    accept_columns: Sequence[str] = (),
    options: TableOptions | None = None,
) -> Iterator[tuple[str, str, Inputs]]:
    """(patient id, eye, inputs) for each eye that gives the model anything, as `forecast` prepares them.

    The inputs are float32, with a batch of one. For c-glim and glim-survival, add `horizon_months`.
    """
    run, settings = open_forecaster_run(run)
    reading = run.read_table(table, options)
    reading.announce()
    eyes, _ = checked_eyes(run, reading, table, accept_columns)

    from retinacast.forecasting.visuals import visuals_of

    visuals = visuals_of(None, settings)
    visuals.prepared(eyes)
    pixels = visuals.as_pixels() if settings.reads_photographs else None
    clips = (clip for eye in eyes if (clip := cut(eye, settings)).shown)
    batches = ((clip.eye, padded_inputs([clip], pixels, settings)) for clip in clips)
    return (
        (eye.patient_id, eye.eye, {name: values.astype("float32") for name, values in inputs.items()})
        for eye, inputs in batches
    )


def _as_trained(inputs: dict[str, Any], settings: ForecasterSettings) -> dict[str, Any]:
    """A model that was never shown labels must not meet one now."""
    return inputs if settings.use_labels else {**inputs, "labels": 0 * inputs["labels"] - 1}


def _calibrated_graph(run: Run, settings: ForecasterSettings) -> Callable[[dict[str, Any]], Any]:
    model = run.model
    from retinacast.backend import tf

    def risks(inputs: dict[str, Any]) -> Any:
        inputs = _as_trained(inputs, settings)
        raw, labels, wanted = model(inputs, training=False), inputs["labels"], inputs["mask"] > 0
        if "horizon_months" in inputs:
            labels, wanted = labels[..., None], wanted[..., None] & (inputs["horizon_months"] >= 0)
        low, high = (tf.math.log(tf.maximum(share, NEAREST_TO_CERTAIN)) for share in (raw, 1 - raw))
        if settings.members > 1:
            low, high = tf.reduce_mean(low, axis=-1), tf.reduce_mean(high, axis=-1)
            raw = tf.sigmoid(low - high)
        negative, positive, ungraded = (
            raw if fit is None else tf.sigmoid(fit[0] * (low - high) + fit[1])
            for fit in (run.facts.calibration or Calibration()).by_label()
        )
        chosen = tf.where(tf.equal(labels, 0), negative, tf.where(tf.equal(labels, 1), positive, ungraded))
        return {"risk": tf.where(wanted, chosen, 0.0)}

    return risks


def _write_saved(run: Run, graph: Callable, folder: Path) -> Callable[[Inputs], np.ndarray]:
    """Write a SavedModel, and return the function that it holds when loaded again."""
    from retinacast.backend import keras, tf

    specs = {name: tf.TensorSpec(tensor.shape, name=name) for name, tensor in run.model.input.items()}
    archive = keras.export.ExportArchive()
    archive.track(run.model)
    archive.add_endpoint("serve", graph, input_signature=[specs])
    archive.write_out(str(folder), verbose=False)
    with tf.device("CPU:0"):
        saved = tf.saved_model.load(str(folder))
    return lambda inputs: saved.serve(inputs)["risk"].numpy()


def _write_onnx(run: Run, graph: Callable, path: Path) -> Callable[[Inputs], np.ndarray]:
    """The same for an ONNX file."""
    import onnxruntime
    import tf2onnx

    from retinacast.backend import tf

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    specs = {name: tf.TensorSpec(tensor.shape, name=name) for name, tensor in run.model.input.items()}
    function = tf.function(lambda *values: graph(dict(zip(specs, values, strict=True))), autograph=False)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        tf2onnx.convert.from_function(function, list(specs.values()), opset=_OPSET, output_path=str(path))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except OSError:
        raise
    except Exception as error:  # Both libraries report an operation that they lack with errors of any type.
        raise InputError(
            f"This {run.settings.model} can't be written as ONNX, though it can as a SavedModel: "
            f"{str(error)[:300]}"
        ) from error
    taken = [each.name for each in session.get_inputs()]
    return lambda inputs: session.run(["risk"], {name: inputs[name] for name in taken})[0]


def _compare(run: Run, settings: ForecasterSettings, exported: Callable[[Inputs], np.ndarray]) -> None:
    """Raise InputError unless made-up eyes with one visit, and with several, get the run's own risks."""
    from retinacast.backend import tf

    rng = np.random.default_rng(0)
    for shape in ((1, 1), (2, 3), (1, 7)):
        values = {
            "images": rng.integers(0, 256, (*shape, settings.image_size, settings.image_size, 3)),
            "months": rng.uniform(1, 24, shape).cumsum(axis=1),
            "labels": rng.integers(-1, 2, shape),
            "mask": np.ones(shape),
            "covariates": rng.choice([np.nan, 0, 15], (*shape, len(settings.covariates))),
            "horizon_months": rng.uniform(1, 48, (*shape, 2)),
        }
        inputs = {name: values[name].astype("float32") for name in run.model.input}
        own = _as_trained(inputs, settings)
        with tf.device("CPU:0"):  # A GPU's TF32 would move the risks by more than the tolerance.
            raw, given = run.model(own, training=False).numpy(), exported(inputs)
        raw = np.atleast_3d(pooled(raw) if settings.members > 1 else raw)
        expected = calibrated_by_label(raw, own["labels"][..., None], run.facts.calibration)
        if not (gap := np.abs(np.atleast_3d(given) - expected).max()) <= TOLERANCE:
            raise InputError(f"The export's risks differ from the run's by {gap:.1e}, so it was not written.")
