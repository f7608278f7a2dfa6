"""A run's calibrated risks as one graph, written in either format and checked against the run."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import retinacast.backend  # noqa: F401

# isort: split
import keras
import numpy as np
import tensorflow as tf

from retinacast.errors import InputError
from retinacast.forecasting.calibration import calibrated_by_label, pooled
from retinacast.forecasting.likelihood import NEAREST_TO_CERTAIN
from retinacast.runs import Run
from retinacast.runs.facts import Calibration
from retinacast.settings import ForecasterSettings

TOLERANCE = 1e-4
_OPSET = 17
Inputs = dict[str, np.ndarray]


def write_saved_model(run: Run, path: Path) -> None:
    archive = keras.export.ExportArchive()
    archive.track(run.model)
    risks = _graph(run)
    archive.add_endpoint("serve", lambda inputs: {"risk": risks(inputs)}, input_signature=[_specs(run)])
    archive.write_out(str(path), verbose=False)
    with tf.device("CPU:0"):
        saved = tf.saved_model.load(str(path))
    _compare(run, lambda inputs: saved.serve(inputs)["risk"].numpy())


def write_onnx(run: Run, path: Path) -> None:
    import onnxruntime
    import tf2onnx

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    risks, specs = _graph(run), _specs(run)
    graph = tf.function(
        lambda *values: {"risk": risks(dict(zip(specs, values, strict=True)))}, autograph=False
    )
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        tf2onnx.convert.from_function(graph, list(specs.values()), opset=_OPSET, output_path=str(path))
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except OSError:
        raise
    except Exception as error:  # Both libraries report an operation that they lack with errors of any type.
        raise InputError(
            f"This {run.settings.model} can't be written as ONNX, though it can as a SavedModel: "
            f"{str(error)[:300]}"
        ) from error
    taken = [each.name for each in session.get_inputs()]
    _compare(run, lambda inputs: session.run(["risk"], {name: inputs[name] for name in taken})[0])


def _specs(run: Run) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec(tensor.shape, name=name) for name, tensor in run.model.input.items()}


def _as_trained(run: Run, inputs: dict[str, Any]) -> dict[str, Any]:
    """A model that was never shown labels must not meet one now."""
    assert isinstance(run.settings, ForecasterSettings)
    return inputs if run.settings.use_labels else {**inputs, "labels": 0 * inputs["labels"] - 1}


def _is_ensemble(run: Run) -> bool:
    return getattr(run.settings, "members", 1) > 1


def _graph(run: Run) -> Callable[[dict[str, Any]], Any]:
    def risks(inputs: dict[str, Any]) -> Any:
        inputs = _as_trained(run, inputs)
        raw, labels, wanted = run.model(inputs, training=False), inputs["labels"], inputs["mask"] > 0
        if "horizon_months" in inputs:
            labels, wanted = labels[..., None], wanted[..., None] & (inputs["horizon_months"] >= 0)
        low, high = (tf.math.log(tf.maximum(share, NEAREST_TO_CERTAIN)) for share in (raw, 1 - raw))
        if _is_ensemble(run):
            low, high = tf.reduce_mean(low, axis=-1), tf.reduce_mean(high, axis=-1)
            raw = tf.sigmoid(low - high)
        negative, positive, ungraded = (
            raw if fit is None else tf.sigmoid(fit[0] * (low - high) + fit[1])
            for fit in (run.facts.calibration or Calibration()).by_label()
        )
        chosen = tf.where(tf.equal(labels, 0), negative, tf.where(tf.equal(labels, 1), positive, ungraded))
        return tf.where(wanted, chosen, 0.0)

    return risks


def _compare(run: Run, exported: Callable[[Inputs], np.ndarray]) -> None:
    """Raise InputError unless made-up eyes with one visit, and with several, get the run's own risks."""
    rng = np.random.default_rng(0)
    for eyes, visits in ((1, 1), (2, 3), (1, 7)):
        shape = (eyes, visits)
        values = {
            "images": rng.integers(0, 256, (*shape, *[run.settings.image_size] * 2, 3)),
            "months": rng.uniform(1, 24, shape).cumsum(axis=1),
            "labels": rng.integers(-1, 2, shape),
            "mask": np.ones(shape),
            "covariates": rng.choice([np.nan, 0, 15], (*shape, len(getattr(run.settings, "covariates", ())))),
            "horizon_months": rng.uniform(1, 48, (*shape, 2)),
        }
        inputs = {name: values[name].astype("float32") for name in run.model.input}
        own = _as_trained(run, inputs)
        with tf.device("CPU:0"):  # A GPU's TF32 would move the risks by more than the tolerance.
            raw, given = run.model(own, training=False).numpy(), exported(inputs)
        raw = np.atleast_3d(pooled(raw) if _is_ensemble(run) else raw)
        expected = calibrated_by_label(raw, own["labels"][..., None], run.facts.calibration)
        if not (gap := np.abs(np.atleast_3d(given) - expected).max()) <= TOLERANCE:
            raise InputError(f"The export's risks differ from the run's by {gap:.1e}, so it was not written.")
