"""Where training runs: on one device, on all of a machine's, or on the machines of TF_CONFIG."""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from retinacast.console import remark
from retinacast.errors import InputError
from retinacast.hardware import has_fast_bfloat16, nvidia_gpus
from retinacast.settings import Settings

if TYPE_CHECKING:
    from retinacast.backend import tf

# The first compute capability with bfloat16 and TF32.
_AMPERE = (8, 0)
_INSTALL = "In the project's folder, run: pip install '.[gpu]'. TF_CPP_MIN_LOG_LEVEL=0 shows any other cause."


def worker_index() -> int | None:
    """This process's place among the machines of TF_CONFIG, or None if it trains alone. 0 leads."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return None
    try:
        config = json.loads(text)
        workers, index = config["cluster"]["worker"], config["task"]["index"]
        only_workers = list(config["cluster"]) == [config["task"]["type"]] == ["worker"]
        if only_workers and isinstance(workers, list) and index in range(len(workers)):
            return int(index) if len(workers) > 1 else None
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(
        'TF_CONFIG must list workers only, and name one of them: {"cluster": {"worker": ["one:12345", '
        f'"two:12345"]}}, "task": {{"type": "worker", "index": 0}}}}. It is {text[:200]}'
    )


def strategy_for(settings: Settings) -> "tf.distribute.Strategy":
    """The same strategy on every call. With TF_CONFIG, the first waits for the other machines."""
    from retinacast.backend import tf

    if tf.distribute.has_strategy():
        raise InputError("Call train outside a strategy's scope: all_devices=True or TF_CONFIG chooses one.")
    strategy = _strategy(machines := worker_index() is not None, settings.all_devices and not machines)
    if settings.xla and strategy.num_replicas_in_sync > 1:
        raise InputError("The setting xla is for one device: it can't compile the exchanges between several.")
    return strategy


@cache
def _strategy(machines: bool, all_devices: bool) -> "tf.distribute.Strategy":
    from retinacast.backend import tf

    if machines:
        try:
            return tf.distribute.MultiWorkerMirroredStrategy()
        except RuntimeError as error:
            raise InputError(
                f"With TF_CONFIG, train must come before any other use of TensorFlow: {error}"
            ) from None
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if all_devices and len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def announce_device(settings: Settings) -> None:
    """Say where and in what precision the training runs, and mention any GPU that it does not use."""
    replicas = strategy_for(settings).num_replicas_in_sync  # This starts the backend.
    from retinacast.backend import tf

    gpus = tf.config.get_visible_devices("GPU")
    details = tf.config.experimental.get_device_details(gpus[0]) if gpus else {}
    device = f"GPU ({details.get('device_name', gpus[0].name)})" if gpus else "CPU"
    ampere = details.get("compute_capability", (0, 0)) >= _AMPERE
    tf32 = ampere and tf.config.experimental.tensor_float_32_execution_enabled()
    bfloat16 = settings.precision == "bfloat16" and settings.has_encoder_for_bfloat16
    precision = "bfloat16 in the encoders, and otherwise float32" if bfloat16 else "float32"
    devices = f"{replicas} x {device}" if replicas > 1 else device
    remark(f"Device: {devices}. Precision: {precision}{' with TF32' if tf32 else ''}.")
    if len(gpus) > replicas:
        remark(f"Note: this uses one of {len(gpus)} GPUs. To use all, add --set all_devices=true.")
    if bfloat16 and not (ampere if gpus else has_fast_bfloat16()):
        remark("Note: this device has no instructions for bfloat16, so float32 is probably quicker.")
    if not tf.config.list_physical_devices("GPU") and nvidia_gpus():
        remedy = (
            "On Windows, TensorFlow uses a GPU only inside WSL2." if sys.platform == "win32" else _INSTALL
        )
        remark(f"Note: this machine has an NVIDIA GPU that TensorFlow can't use. {remedy}")


def from_leader(values: Any) -> np.ndarray:
    """The first machine's numbers, on every machine. All must call it, with values of one shape.

    Each machine scores the model by itself. Were rounding to differ, they would keep different examples
    or stop at different epochs, and then wait for each other for ever.
    """
    if worker_index() is None:
        return np.asarray(values)
    own = np.asarray(values, "float64")
    return _summed(lambda device: own if device == 0 else np.zeros_like(own))


def on_every_machine(holds: bool) -> bool:
    """Whether something holds on all machines. All must call it, and all get the same answer."""
    return holds if worker_index() is None else not _summed(lambda device: np.array(float(not holds)))


def _summed(value_of: Callable[[int], np.ndarray]) -> np.ndarray:
    from retinacast.backend import tf

    strategy = _strategy(True, False)
    on_each = strategy.experimental_distribute_values_from_function(
        lambda replica: tf.constant(value_of(replica.replica_id_in_sync_group))
    )
    try:
        return strategy.reduce("sum", on_each, axis=None).numpy()
    except tf.errors.OpError as error:
        raise lost_machine(error) from None


def lost_machine(error: Exception) -> InputError:
    return InputError(
        "Another machine of TF_CONFIG has stopped. Repeat the command on all of them to resume. "
        f"TensorFlow says: {str(error).strip().splitlines()[0][:200]}"
    )
