"""A dry run: the list of runs, and their time and disk, from a few timed steps on a few patients."""

import itertools
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from retinacast.commands.train import TrainingTable, make_datasets
from retinacast.console import quietly, remark, say
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.experiments.sweeps.data import Data
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.forecasting.cohort import require_trainable
from retinacast.runs.provenance import Record
from retinacast.settings import Settings

_PHOTOGRAPHS, _RECORDS = 60, 1000
# What a run's folder and predictions take besides the weights, measured on small runs.
_BYTES_PER_RUN, _BYTES_PER_RECORD = 250_000, 300
_COST_NOTHING = {
    *("epochs", "learning_rate", "weight_decay", "l2", "dropout", "feature_dropout", "image_dropout"),
    *("initial_a", "initial_b", "delta_months", "time_encoding", "time_attention"),
}


class Cost(NamedTuple):
    """Of one run. The photographs' part is paid once for all runs that prepare them alike."""

    seconds_to_start: float
    seconds_per_epoch: float
    bytes_per_run: float
    seconds_for_photographs: float
    bytes_for_photographs: float


class DryRun:
    """The cost of the runs that one or more sweeps would train. A run that they share counts once."""

    def __init__(self) -> None:
        self._runs: dict[tuple, tuple[Settings, Cost]] = {}
        self._timed: dict[tuple, Cost] = {}

    def add(
        self,
        rows: Sequence[PlannedRow],
        folds: int | None,
        data: Data,
        options: TableOptions,
        times_larger: float = 1,
    ) -> list[dict[str, Any]]:
        """List the rows' runs, and time those to train. The real table is `times_larger` than `data`'s."""
        listed = []
        for row in rows:
            wanted = itertools.product(row.settings, range(1, folds + 1) if folds else [None])
            for (settings, fold), run in itertools.zip_longest(wanted, row.runs):
                if row.skipped:
                    state = f"skipped: {row.skipped}"
                elif run and run.is_trained:
                    state = "finished" if run.is_finished else "to score"
                elif (key := (data.name, settings, fold)) in self._runs:
                    state = "shares a training"
                else:
                    state, self._runs[key] = (
                        "to train",
                        (settings, self._cost(row, data, options, times_larger)),
                    )
                about = {"row": row.row.name, "seed": settings.seed, **({"fold": fold} if fold else {})}
                listed.append(about | {"preset": settings.preset, "run": run and run.name, "state": state})
        return listed

    def _cost(self, row: PlannedRow, data: Data, options: TableOptions, times_larger: float) -> Cost:
        """Rows that differ only in settings that cost nothing are timed once."""
        settings = row.settings[0]
        key = data.name, *settings.model_dump(exclude=_COST_NOTHING).values()
        if key not in self._timed:
            remark(f"Timing a few steps of {row.row.name}.")
            read = TrainingTable.read(
                data.table, settings, options, None, row.runs[0].fold if row.runs else None
            )
            self._timed[key] = _cost_of(settings, read.records, times_larger)
        return self._timed[key]

    def total(self) -> dict[str, float]:
        runs = self._runs.values()
        views = {
            (key[0], s.view, s.image_size): c.bytes_for_photographs for key, (s, c) in self._runs.items()
        }
        embedded = {
            (key[0], s.view, s.image_size, s.image_encoder): cost.seconds_for_photographs
            for key, (s, cost) in self._runs.items()
        }
        seconds = sum(cost.seconds_to_start + s.epochs * cost.seconds_per_epoch for s, cost in runs)
        return {
            "minutes": (seconds + sum(embedded.values())) / 60,
            "megabytes": sum(cost.bytes_per_run for _, cost in runs) / 1e6,
            "cache_megabytes": sum(views.values()) / 1e6,
        }

    def print_total(self, processes: int) -> None:
        say(f"\n{counted(len(self._runs), 'run')} to train.")
        if self._runs:
            total, at_once = self.total(), min(processes, len(self._runs))
            minutes = [f"{math.ceil(total['minutes'] / count):,} min" for count in (1, at_once)]
            shared = f", or at best {minutes[1]} in {at_once} processes" if at_once > 1 else ""
            say(
                f"Training all epochs on this machine takes about {minutes[0]}{shared}. Scoring adds to that."
            )
            runs, cache = (math.ceil(total[key]) for key in ("megabytes", "cache_megabytes"))
            cached = f", and the cache up to {cache:,} MB" if cache else ""
            say(f"The runs take about {runs:,} MB of disk{cached}.")


def _cost_of(settings: Settings, records: Sequence[Record], times_larger: float) -> Cost:
    """`records` have their splits, and the real table is `times_larger`."""
    from retinacast.backend import keras
    from retinacast.training.fit import fit_new_model

    sample, others = _samples(settings, records)
    train, validation = ([each for each in sample if each.split == s] for s in ("train", "validation"))
    in_table = times_larger * sum(record.split == "train" for record in records)
    # An epoch of a few quick steps would be mostly overhead. Repeating records adds steps but no photographs.
    trains_encoder = settings.reads_photographs and (
        settings.fine_tune_blocks or not settings.pretrained_encoder
    )
    repeats = 1 if trains_encoder else math.ceil(min(in_table, _RECORDS) / len(train))

    ends: list[float] = []
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    short, start = settings.model_copy(update={"epochs": 3, "patience": 0}), time.perf_counter()
    with quietly():  # These epochs' progress would look like the sweep's.
        model, _ = fit_new_model(make_datasets((train + validation) * repeats, short), callbacks=[timer])
        before = time.perf_counter()
        if settings.reads_photographs:
            make_datasets(others, short).with_cached_features(model)
    per_photograph = (time.perf_counter() - before) / max(_photographs(others, settings), 1)
    keras.utils.clear_session()

    epoch, photographs = (
        min(ends[1] - ends[0], ends[2] - ends[1]),
        times_larger * _photographs(records, settings),
    )
    weights = sum(weight.nbytes for weight in model.get_weights())
    return Cost(
        max(ends[0] - start - epoch - per_photograph * _photographs(sample, settings), 0),
        epoch * in_table / (len(train) * repeats),
        weights + _BYTES_PER_RUN + _BYTES_PER_RECORD * times_larger * len(records),
        per_photograph * photographs,
        3 * settings.image_size**2 * photographs,
    )


def _photographs(records: Sequence[Any], settings: Settings) -> int:
    counts = (len(record.photographs) if hasattr(record, "photographs") else 1 for record in records)
    return sum(counts) if settings.reads_photographs else 0


def _samples(settings: Settings, records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Two small parts of the table: the first can be trained on, and the second has other photographs."""
    photographs = _photographs(records, settings)
    step = math.ceil(photographs / _PHOTOGRAPHS if photographs else len(records) / _RECORDS)
    splits = [[each for each in records if each.split == split] for split in ("train", "validation")]
    while True:
        first = list(itertools.chain(*(own[::step] for own in splits)))
        try:
            require_trainable(first, settings)
        except InputError:  # It lacks a class, say.
            if step == 1:
                raise
            step //= 2
        else:
            return first, list(itertools.chain(*(own[1::step] or own for own in splits)))
