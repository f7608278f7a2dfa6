"""Glaucoma forecasts and clinical descriptions from retinal photographs.

Research software, not a medical device. The names listed here are the public interface (docs/python.md).
Each is imported on first use, because TensorFlow takes seconds to start.
"""

import importlib
from typing import TYPE_CHECKING, Any

from retinacast.errors import DownloadError, InputError
from retinacast.version import __version__

if TYPE_CHECKING:
    from retinacast import layers, models
    from retinacast.captioning import caption
    from retinacast.data.simulation import simulate
    from retinacast.data.tables.options import TableOptions
    from retinacast.data.tumor_cifar.folder import tumor_cifar
    from retinacast.experiments.checking import check
    from retinacast.experiments.demo import demo
    from retinacast.experiments.evaluation.evaluate import evaluate
    from retinacast.experiments.exporting.export import export
    from retinacast.experiments.exporting.inputs import model_inputs
    from retinacast.experiments.forecasts import forecast
    from retinacast.experiments.preparing import prepare
    from retinacast.experiments.summaries import summary
    from retinacast.experiments.sweeps.sweep import sweep
    from retinacast.experiments.training.train import train
    from retinacast.runs import Run

__all__ = [
    "DownloadError",
    "InputError",
    "Run",
    "TableOptions",
    "__version__",
    "caption",
    "check",
    "demo",
    "evaluate",
    "export",
    "forecast",
    "layers",
    "model_inputs",
    "models",
    "prepare",
    "simulate",
    "summary",
    "sweep",
    "train",
    "tumor_cifar",
]

_HOMES = {
    "Run": "runs",
    "TableOptions": "data.tables.options",
    "caption": "captioning",
    "check": "experiments.checking",
    "demo": "experiments.demo",
    "evaluate": "experiments.evaluation.evaluate",
    "export": "experiments.exporting.export",
    "forecast": "experiments.forecasts",
    "model_inputs": "experiments.exporting.inputs",
    "prepare": "experiments.preparing",
    "simulate": "data.simulation",
    "summary": "experiments.summaries",
    "sweep": "experiments.sweeps.sweep",
    "train": "experiments.training.train",
    "tumor_cifar": "data.tumor_cifar.folder",
}


def __getattr__(name: str) -> Any:
    if name in ("layers", "models"):
        return importlib.import_module(f"retinacast.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"retinacast.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'retinacast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
