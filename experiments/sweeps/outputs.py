"""Which files a sweep may replace, and writing and printing its results."""

from collections.abc import Sequence
from pathlib import Path

from retinacast.console import print_table, say
from retinacast.experiments.sweeps import tables
from retinacast.experiments.sweeps.experiment import Experiment, rows_of, swept_number
from retinacast.files import write_csv, write_json, write_text
from retinacast.outputs import Outputs

_PICTURE, _RESULTS = "figure.png", "results.json"


def declare_outputs(experiment: Experiment, folder: Path, inputs: Sequence[Path], overwrite: bool) -> Outputs:
    """Raise InputError now if the results would replace an input, or a file that no sweep wrote."""
    outputs = Outputs(folder, "sweep", inputs, overwrite)
    outputs.add("table.csv", "table.md", "table.tex", _RESULTS)
    if experiment.figure or swept_number([row.point for row in rows_of(experiment)]):
        outputs.add(_PICTURE)
    return outputs


def write_outputs(results: tables.Results, outputs: Outputs) -> None:
    from retinacast.experiments.sweeps.figures import draw  # Matplotlib is slow to import.

    with outputs.writing(last=_RESULTS) as staging:
        drawn = draw(results, staging / _PICTURE)
        write_json(staging / _RESULTS, results)
        rows = tables.csv_rows(results)
        write_csv(staging / "table.csv", list(rows[0]), rows)
        write_text(staging / "table.tex", tables.latex(results))
        write_text(staging / "table.md", tables.markdown(results, _PICTURE if drawn else None))

    for part in tables.parts(results):
        print_table(part["title"], *tables.stacked(part))
    say("\n" + "\n".join(results["notes"]))
    for failure in results["failures"]:
        say(f"The log of {failure['row']}, seed {failure['seed']}: {failure['log']}")
    say(f"\n{outputs.folder} has table.md, table.csv, table.tex{f', {_PICTURE}' * drawn} and results.json.")
