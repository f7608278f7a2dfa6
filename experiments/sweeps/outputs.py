"""Which files a sweep may replace, and writing and printing its results."""

from collections.abc import Sequence
from pathlib import Path

from retinacast.console import print_table, say
from retinacast.experiments.sweeps import tables
from retinacast.experiments.sweeps.experiment import Experiment, rows_of, swept_number
from retinacast.experiments.sweeps.jobs import Job, Scoring, holds_scores
from retinacast.files import write_csv, write_json, write_text
from retinacast.outputs import Outputs, containing, csv_header, is_ours, json_with

_PICTURE, _RESULTS = "figure.png", "results.json"
_has_our_notes = containing("Data: ", "Preset: ", "Seeds: ", "Research software, not a medical device.")
_holds_arguments = json_with("folder", "table", "options", "settings")


def declare_outputs(experiment: Experiment, folder: Path, inputs: Sequence[Path], overwrite: bool) -> Outputs:
    """Raise InputError now if the results would replace an input, or a file that no sweep wrote."""
    outputs = Outputs(folder, inputs, overwrite)
    outputs.add("table.csv", _is_our_table)
    outputs.add("table.md", _has_our_notes)
    outputs.add("table.tex", _has_our_notes)
    outputs.add(_RESULTS, json_with("retinacast", "metrics", "rows", "failures"))
    outputs.remove_earlier([_PICTURE], _is_our_figure)
    if experiment.figure or swept_number([row.point for row in rows_of(experiment)]):
        outputs.add(_PICTURE, _is_our_figure)
    return outputs


def check_job_files(
    scorings: Sequence[tuple[Job, Scoring]], out: Path, inputs: Sequence[Path], overwrite: bool
) -> None:
    """The same for the jobs' own files. A run folder is checked by its training."""
    outputs = Outputs(out, inputs, overwrite)
    for job, scoring in scorings:
        for path, ours in (
            (job.arguments_file, _holds_arguments),
            (job.log, _is_our_log),
            (job.scores_file(scoring), holds_scores),
        ):
            outputs.add(path.relative_to(out).as_posix(), ours)


def _is_our_table(path: Path) -> bool:
    header = csv_header(path)
    return header[0] == "row" and header[-4:] == ["data", "simulated", "seeds", "notes"]


def _is_our_figure(path: Path) -> bool:
    shown = containing(f"![The figure]({_PICTURE})")(path.with_name("table.md"))
    return shown and containing("Matplotlib version")(path)


def _is_our_log(path: Path) -> bool:
    return any(is_ours(file, _holds_arguments) for file in path.parent.glob("*.json"))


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
