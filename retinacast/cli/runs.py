"""The commands that make a run or use one. Each imports its work only when it is called."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

import retinacast
from retinacast.cli.options import Config, Overwrite, Preset, whole_numbers
from retinacast.console import Assignments, print_table, remark, say
from retinacast.data.tables.options import TableOptions


def train(
    table: Annotated[Path, typer.Argument(help="A visit or caption table, or a published data set.")],
    out: Annotated[Path | None, typer.Option(help="The run folder.", show_default="runs/TABLE-MODEL")] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="glim, c-glim, glim-survival, captioner, a baseline, or MODULE:FUNCTION.",
            show_default="glim",
        ),
    ] = None,
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    start_from: Annotated[
        Path | None, typer.Option(metavar="RUN", help="Start from this run's weights and settings.")
    ] = None,
    more_epochs: Annotated[
        int,
        typer.Option(
            metavar="N", help="Train the finished run in --out for N more epochs.", show_default=False
        ),
    ] = 0,
    *,
    options: TableOptions,
) -> None:
    """Train a model and save the run. The same command again resumes a training that was stopped."""
    from retinacast.commands.train import train_from
    from retinacast.runs.model_card import score_table
    from retinacast.settings import parse_assignments

    settings = parse_assignments(assignments or ())
    run = train_from(
        table, out, (model, preset, config, settings), options, overwrite, start_from, more_epochs
    )
    if scores := getattr(run.facts, "scores", None):
        marks = " (simulated)" if run.simulated else ""
        if getattr(run.settings, "sees_future", False):
            marks += " (SEES THE FUTURE)"
        print_table(f"Next-visit forecasts on {run.data_name}{marks}", *score_table(scores))
    say(f"\nThe run is in {run.folder}.")
    modules = sorted({f"--import={path.partition(':')[0]}" for path in run.settings.own_parts.values()})
    command = shlex.join(
        ["retinacast", "evaluate", str(run.folder), *modules, "--out", f"{run.folder}-report"]
    )
    say(f"For scores with intervals and controls: {command}")


_FORECASTS_SHOWN = 10

AcceptColumns = Annotated[
    list[str] | None,
    typer.Option(
        "--accept-column",
        metavar="NAME",
        help="A covariate whose values are right, though unlike those in training. Repeatable.",
    ),
]


def forecast(
    run: Annotated[Path, typer.Argument(help="A run folder from `train`.")],
    table: Annotated[Path, typer.Argument(help="A visit table. Labels may be blank or absent.")],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write. Without it, every row is printed.")
    ] = None,
    months: Annotated[
        str | None,
        typer.Option(
            metavar="12,24",
            help="For glim-survival and c-glim: months after the latest visit.",
            show_default="12,24,60; for c-glim, 12",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="A folder for a page on each eye, with an index.")
    ] = None,
    measure: Annotated[
        bool, typer.Option(help="Show each eye's measured discs and cups on its page.")
    ] = True,
    accept_columns: AcceptColumns = None,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Give each eye a risk, from all its visits."""
    from retinacast.data.objectives import parse_months
    from retinacast.forecasting import forecasts

    rows = forecasts.forecast(
        run,
        table,
        out,
        months=parse_months(months),
        report=report,
        measure=measure,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )
    forecasts.print_forecasts(rows, None if out is None else _FORECASTS_SHOWN)
    if out is not None:
        blank = sum(row.risk is None for row in rows)
        say(f"\nWrote {len(rows) - blank:,} risks to {out}, and {blank:,} rows that say why there is none.")
    if report is not None:
        say(f"Pages for each eye: {report / 'index.html'}")


_CAPTIONS_SHOWN = 5


def _for_one(placeholder: str, text: str) -> Any:
    return typer.Option(metavar=placeholder, help=text, rich_help_panel="For one photograph")


def caption(
    run: Annotated[Path, typer.Argument(help="A run folder from `train --model captioner`.")],
    source: Annotated[
        Path, typer.Argument(help="A photograph, or a caption table. It needs no descriptions.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The CSV file to write. Without it, every caption is printed.")
    ] = None,
    beams: Annotated[int, typer.Option(help="Beams of the search.")] = 3,
    require_keywords: Annotated[
        bool,
        typer.Option("--require-keywords", help="Write every keyword as typed, the learnt ones too."),
    ] = False,
    keywords: Annotated[str | None, _for_one("TEXT", "Such as 'drusen, macula'.")] = None,
    age: Annotated[str | None, _for_one("YEARS", "Fills the blank for the patient's age.")] = None,
    sex: Annotated[str | None, _for_one("female|male", "Fills the blank for the patient's sex.")] = None,
    eye: Annotated[str | None, _for_one("OD|OS", "Fills the blank for the side.")] = None,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Draft a description from a photograph and its keywords."""
    captions = retinacast.caption(
        run,
        source,
        out,
        keywords=keywords,
        age=age,
        sex=sex,
        eye=eye,
        beams=beams,
        require_keywords=require_keywords,
        options=options,
        overwrite=overwrite,
    )
    if len(captions) == 1:
        (only,) = captions
        if only.text:
            say(only.text)
            remark(f"Confidence {only.confidence:.2f}.")
        for flag in only.flags:
            remark(f"Flag: {flag}")
    else:
        shown = captions if out is None else captions[:_CAPTIONS_SHOWN]
        print_table(
            "Draft descriptions" if len(shown) == len(captions) else "The first draft descriptions",
            ("image", "caption", "confidence", "flags"),
            ((c.image, c.text, f"{c.confidence:.2f}" if c.text else "", "; ".join(c.flags)) for c in shown),
        )
    if out is not None:
        flagged = sum(bool(row.flags) for row in captions)
        drafted = sum(bool(row.text) for row in captions)
        say(f"\nWrote {out}. Rows: {len(captions)}; with a draft: {drafted}; with flags: {flagged}.")


NewPatients = Annotated[
    bool,
    typer.Option("--new-patients", help="An id that the run was trained on is another person in this table."),
]


def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder from `train`.")],
    table: Annotated[
        Path | None, typer.Argument(help="Another table to score. Without it, the run's own test split.")
    ] = None,
    *,
    out: Annotated[Path, typer.Option(help="The folder for metrics.json, predictions.csv and report.html.")],
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Also give results by this column, such as camera. Repeatable."),
    ] = None,
    folds: Annotated[
        int | None,
        typer.Option(min=2, help="For a forecaster: cross-validate its settings by patient, training anew."),
    ] = None,
    months: Annotated[
        str | None,
        typer.Option(
            metavar="24,60",
            help="For glim-survival and c-glim: the horizons to score.",
            show_default="12,24,60",
        ),
    ] = None,
    beams: Annotated[int, typer.Option(min=1, help="For a captioner: the width of the beam search.")] = 3,
    measure: Annotated[
        bool,
        typer.Option("--measure", help="For a forecaster: add the measured cup-to-disc ratio as a control."),
    ] = False,
    new_patients: NewPatients = False,
    accept_columns: AcceptColumns = None,
    overwrite: Overwrite = False,
    options: TableOptions,
) -> None:
    """Score a run beside simple controls, with 95% intervals, and write a report."""
    from retinacast.data.objectives import parse_months

    retinacast.evaluate(
        run,
        table,
        out=out,
        by=by or (),
        folds=folds,
        months=parse_months(months),
        beams=beams,
        measure=measure,
        new_patients=new_patients,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )


def recalibrate(
    run: Annotated[Path, typer.Argument(help="A forecaster's run folder. It is left as it is.")],
    table: Annotated[Path, typer.Argument(help="A labelled visit table from the clinic that will use it.")],
    *,
    out: Annotated[Path, typer.Option(help="The new run folder.")],
    test_share: Annotated[
        float, typer.Option(help="The patients kept back to score before and after.")
    ] = 0.5,
    new_patients: NewPatients = False,
    accept_columns: AcceptColumns = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the run that is in --out.")] = False,
    options: TableOptions,
) -> None:
    """Fit a run's calibration and thresholds to another clinic, and save that as a new run."""
    new = retinacast.recalibrate(
        run,
        table,
        out,
        test_share=test_share,
        new_patients=new_patients,
        accept_columns=accept_columns or (),
        options=options,
        overwrite=overwrite,
    )
    say(f"\nThe run is in {new.folder}.")


def export(
    run: Annotated[Path, typer.Argument(help="A forecaster's run folder.")],
    out: Annotated[Path, typer.Option(help="A folder for a SavedModel, or a file that ends in .onnx.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a forecaster, with its calibration, for use without retinacast."""
    note = retinacast.export(run, out, overwrite=overwrite)
    say(f"{out} gives the run's risks. {note} says which inputs it expects.")


def summary(
    model: Annotated[str, typer.Argument(help="A run, or a model such as glim, captioner or deepgf.")],
    preset: Preset = None,
    config: Config = None,
    assignments: Assignments = None,
    expand_nested: Annotated[
        bool, typer.Option("--expand-nested", help="Also list the layers of the models within it.")
    ] = False,
) -> None:
    """Print a model's layers and parameter counts. Nothing is downloaded."""
    from retinacast.commands.summary import print_summary
    from retinacast.settings import parse_assignments

    print_summary(model, preset, config, parse_assignments(assignments or ()), expand_nested)


def runs(
    folder: Annotated[Path, typer.Argument(help="A folder with runs, at any depth.")] = Path("runs"),
) -> None:
    """List runs, with the settings that differ and their validation scores."""
    retinacast.list_runs(folder)


def pack(
    run: Annotated[Path, typer.Argument(help="A run folder from `train`.")],
    out: Annotated[Path, typer.Option(help="The .zip file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a run as one file to share, without patient ids or paths."""
    retinacast.pack(run, out, overwrite=overwrite)
    say(f"Wrote {out} ({out.stat().st_size / 1e6:,.1f} MB). Any command takes it as a run.")


def demo(
    out: Annotated[Path, typer.Option(help="The folder for all that it makes.")] = Path("runs/demo"),
    overwrite: Overwrite = False,
    seed: Annotated[int, typer.Option(help="Decides the forecaster's split and first weights.")] = 0,
) -> None:
    """Simulate a cohort, then train, score, forecast and describe. It takes a few minutes."""
    retinacast.demo(out, seed=seed, overwrite=overwrite)


_SweepsFolder = Annotated[Path, typer.Option(help="The folder for all sweeps' runs and tables.")]
_SweepPreset = Annotated[str | None, typer.Option(help="In place of the file's preset.")]
_Seeds = Annotated[str | None, typer.Option(metavar="0,1,2", help="In place of the file's seeds.")]
_Processes = Annotated[
    int | None, typer.Option(min=1, help="Runs at a time.", show_default="one a core, up to 4; 1 with a GPU")
]
_Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Only estimate the runs' time and disk.")]


def sweep(
    experiment: Annotated[str, typer.Argument(help="A TOML file, or one of ours, such as glim-table4.")],
    out: _SweepsFolder = Path("runs/sweeps"),
    data: Annotated[
        Path | None,
        typer.Option(help="A table or published data set.", show_default="the file's, or simulated"),
    ] = None,
    preset: _SweepPreset = None,
    seeds: _Seeds = None,
    rows: Annotated[
        list[str] | None,
        typer.Option("--row", metavar="NAME", help="Train only this row. May be repeated."),
    ] = None,
    assignments: Assignments = None,
    processes: _Processes = None,
    scheduler: _Scheduler = None,
    dry_run: _DryRun = False,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Train and score every row of an experiment, and write its table. The same command again resumes it."""
    from retinacast.settings import parse_assignments

    results = retinacast.sweep(
        experiment,
        out,
        data=data,
        preset=preset,
        seeds=None if seeds is None else whole_numbers("--seeds", seeds),
        rows=rows or (),
        processes=processes,
        scheduler=scheduler,
        dry_run=dry_run,
        options=options,
        overwrite=overwrite,
        settings=parse_assignments(assignments or ()),
    )
    if results["failures"]:
        raise typer.Exit(1)


def reproduce(
    out: _SweepsFolder = Path("runs/sweeps"),
    sigf: Annotated[Path | None, typer.Option(help="SIGF's folder.", show_default="simulated")] = None,
    deepeyenet: Annotated[Path | None, typer.Option(help="Its folder.", show_default="simulated")] = None,
    cifar: Annotated[Path | None, typer.Option(help="CIFAR-10's images.", show_default="a download")] = None,
    all_rows: Annotated[bool, typer.Option("--all-rows", help="Train our own further rows too.")] = False,
    preset: _SweepPreset = None,
    seeds: _Seeds = None,
    assignments: Assignments = None,
    processes: _Processes = None,
    scheduler: _Scheduler = None,
    dry_run: _DryRun = False,
    overwrite: Overwrite = False,
    *,
    options: TableOptions,
) -> None:
    """Print what both papers' tables and figures will cost, make them, and put them on one page."""
    from retinacast.experiments.sweeps import reproduce as papers
    from retinacast.settings import parse_assignments

    if papers.reproduce(
        out,
        {"sigf": sigf, "deepeyenet": deepeyenet, "cifar": cifar},
        all_rows=all_rows,
        dry_run=dry_run,
        preset=preset,
        seeds=None if seeds is None else whole_numbers("--seeds", seeds),
        processes=processes,
        scheduler=scheduler,
        options=options,
        overwrite=overwrite,
        settings=parse_assignments(assignments or ()),
    ):
        raise typer.Exit(1)
