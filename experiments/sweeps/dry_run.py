"""A dry run: the list of runs, and their time and disk, from a few timed steps on a few patients."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from retinacast.commands.train import TrainingTable, make_datasets
from retinacast.console import print_table, say, stderr
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.table import counted
from retinacast.errors import InputError
from retinacast.experiments.sweeps.plan import PlannedRow
from retinacast.forecasting.cohort import require_trainable
from retinacast.runs.provenance import Record
from retinacast.settings import Settings

_PHOTOGRAPHS, _RECORDS = 60, 1000
# What a run's folder and predictions take besides the weights, measured on small runs.
_BYTES_PER_RUN, _BYTES_PER_RECORD = 250_000, 300


class Cost(NamedTuple):
    """Of one run. The photographs' part is paid once for all runs that prepare them alike."""

    seconds_to_start: float
    seconds_per_epoch: float
    bytes_per_run: float
    seconds_for_photographs: float
    bytes_for_photographs: float


def list_runs(title: str, rows: Sequence[PlannedRow], folds: int | None) -> dict[str, Any]:
    listed, earlier = [], set()
    for row in rows:
        wanted = itertools.product(row.settings, range(1, folds + 1) if folds else [None])
        for (settings, fold), run in itertools.zip_longest(wanted, row.runs):
            if row.skipped:
                state = f"skipped: {row.skipped}"
            elif run and run.is_trained:
                state = "finished" if run.is_finished else "to score"
            else:
                state = "shares a training" if (settings, fold) in earlier else "to train"
                earlier.add((settings, fold))
            about = {"row": row.row.name, "seed": settings.seed, **({"fold": fold} if fold else {})}
            listed.append(about | {"preset": settings.preset, "run": run and run.name, "state": state})
    print_table(title, list(listed[0]), (list(run.values()) for run in listed))
    say(f"\n{counted(len(earlier), 'run')} to train.{' Timing a few steps of each row.' if earlier else ''}")
    return {"runs": listed, "failures": []}


def _costs(
    rows: Sequence[PlannedRow],
    listing: Mapping[str, Any],
    table: Any,
    options: TableOptions,
    times_larger: float,
) -> list[tuple[Settings, int, Cost]]:
    """Each row's settings, its runs to train, and what one costs. A grid is timed at its first point."""
    counts = Counter(run["row"] for run in listing["runs"] if run["state"] == "to train")
    costs, timed = [], {}
    for row in (row for row in rows if counts[row.row.name]):
        settings = row.settings[0]
        key = row.row.group, settings.model, settings.image_encoder, settings.image_size, settings.batch_size
        if key not in timed:
            read = TrainingTable.read(table, settings, options, None, row.runs[0].fold if row.runs else None)
            timed[key] = _cost_of(settings, read.records, times_larger)
        costs.append((settings, counts[row.row.name], timed[key]))
    return costs


def estimate(
    rows: Sequence[PlannedRow],
    listing: Mapping[str, Any],
    table: Any,
    options: TableOptions,
    processes: int,
    times_larger: float = 1,
) -> dict[str, Any]:
    """Print and return what the runs to train will take. The real table is `times_larger` than this one."""
    costs = _costs(rows, listing, table, options, times_larger)
    views = {(s.view, s.image_size): cost.bytes_for_photographs for s, _, cost in costs}
    embedded = {(s.view, s.image_size, s.image_encoder): cost.seconds_for_photographs for s, _, cost in costs}
    seconds = sum(n * (cost.seconds_to_start + s.epochs * cost.seconds_per_epoch) for s, n, cost in costs)
    total = {
        "minutes": (seconds + sum(embedded.values())) / 60,
        "megabytes": sum(count * cost.bytes_per_run for _, count, cost in costs) / 1e6,
        "cache_megabytes": sum(views.values()) / 1e6,
    }
    if costs:
        at_once = min(processes, sum(count for _, count, _ in costs))
        minutes = [f"{math.ceil(total['minutes'] / count):,} min" for count in (1, at_once)]
        shared = f", or at best {minutes[1]} in {at_once} processes" if at_once > 1 else ""
        say(f"Training all epochs on this machine takes about {minutes[0]}{shared}. Scoring adds to that.")
        runs, cache = (math.ceil(total[key]) for key in ("megabytes", "cache_megabytes"))
        say(
            f"The runs take about {runs:,} MB of disk"
            + (f", and the cache up to {cache:,} MB." if cache else ".")
        )
    say("No run was saved.")
    return {"estimate": total}


def _cost_of(settings: Settings, records: Sequence[Record], times_larger: float) -> Cost:
    """`records` have their splits, and the real table is `times_larger`."""
    from retinacast.training.fit import fit_new_model  # It configures TensorFlow, so it comes before Keras.

    # isort: split
    import keras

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
    with stderr.capture():  # These epochs' progress would look like the sweep's.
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
