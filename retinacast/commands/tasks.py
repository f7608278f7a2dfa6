"""The two tasks, as the commands that serve both see them. A model's settings name its task."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from retinacast.forecasting.cohort import training_clips
from retinacast.runs.provenance import Record

if TYPE_CHECKING:
    from retinacast.training.datasets import Datasets


class Task(NamedTuple):
    """`check` refuses records that can't be trained on, before `datasets` has to wait for TensorFlow."""

    unit: str
    check: Callable[[Sequence[Record], Any], object]
    datasets: "Callable[..., Datasets]"
    further_files: tuple[str, ...] = ()


def _forecast_datasets(*arguments: Any) -> "Datasets":
    from retinacast.forecasting.training import ForecastDatasets

    return ForecastDatasets(*arguments)


def _caption_datasets(*arguments: Any) -> "Datasets":
    from retinacast.captioning.training import CaptionDatasets

    return CaptionDatasets(*arguments)


TASKS = {
    "forecasting": Task("eyes", training_clips, _forecast_datasets),
    "captioning": Task(
        "photographs",
        lambda records, settings: None,
        _caption_datasets,
        ("vocabulary.json", "keywords.json", "keyword-tokens.json", "word-usage.json"),
    ),
}
