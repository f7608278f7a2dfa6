"""Glaucoma forecasts and clinical descriptions from retinal photographs.

Research software, not a medical device. The names listed here are the public interface (docs/python.md).
Each is imported on first use, because TensorFlow takes seconds to start.
"""

import importlib
from typing import TYPE_CHECKING, Any

from retinacast.errors import DownloadError, InputError
from retinacast.version import __version__

if TYPE_CHECKING:
    from retinacast import callbacks, layers, losses, models
    from retinacast.captioning import caption
    from retinacast.commands.check import check
    from retinacast.commands.datasets import datasets, save_run
    from retinacast.commands.demo import demo
    from retinacast.commands.evaluate import evaluate
    from retinacast.commands.prepare import prepare
    from retinacast.commands.recalibrate import recalibrate
    from retinacast.commands.summary import summary
    from retinacast.commands.train import train
    from retinacast.data.simulation import simulate
    from retinacast.data.tables.options import TableOptions
    from retinacast.data.tumor_cifar.folder import tumor_cifar
    from retinacast.experiments.sweeps.sweep import sweep
    from retinacast.forecasting.exporting.export import export
    from retinacast.forecasting.exporting.inputs import model_inputs
    from retinacast.forecasting.forecasts import forecast
    from retinacast.measuring.command import measure
    from retinacast.runs import Run

__all__ = [
    "DownloadError",
    "InputError",
    "Run",
    "TableOptions",
    "__version__",
    "callbacks",
    "caption",
    "check",
    "datasets",
    "demo",
    "evaluate",
    "export",
    "forecast",
    "layers",
    "losses",
    "measure",
    "model_inputs",
    "models",
    "prepare",
    "recalibrate",
    "save_run",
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
    "check": "commands.check",
    "datasets": "commands.datasets",
    "demo": "commands.demo",
    "evaluate": "commands.evaluate",
    "export": "forecasting.exporting.export",
    "forecast": "forecasting.forecasts",
    "measure": "measuring.command",
    "model_inputs": "forecasting.exporting.inputs",
    "prepare": "commands.prepare",
    "recalibrate": "commands.recalibrate",
    "save_run": "commands.datasets",
    "simulate": "data.simulation",
    "summary": "commands.summary",
    "sweep": "experiments.sweeps.sweep",
    "train": "commands.train",
    "tumor_cifar": "data.tumor_cifar.folder",
}


def __getattr__(name: str) -> Any:
    if name in ("callbacks", "layers", "losses", "models"):
        return importlib.import_module(f"retinacast.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"retinacast.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'retinacast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
