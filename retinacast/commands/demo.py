"""The whole toolkit on a simulated cohort, in a few minutes."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from retinacast.commands.evaluate import evaluate
from retinacast.commands.train import train
from retinacast.console import print_table, quietly, remark, say
from retinacast.data.clips import cut
from retinacast.data.records import EyeHistory
from retinacast.data.simulation import SimulatedCohort, simulate
from retinacast.data.simulation.cohort import require_whole
from retinacast.errors import DownloadError, InputError
from retinacast.files import write_text
from retinacast.forecasting.forecasts import declare_pages, forecast_eyes, write_forecasts
from retinacast.forecasting.report import declare_files
from retinacast.outputs import Outputs
from retinacast.reporting.bootstrap import Estimate
from retinacast.reporting.held_out import REPORT, results_folder
from retinacast.runs import Run
from retinacast.runs.run import MANIFEST
from retinacast.runs.workspace import refuse_other_contents, run_outputs

if TYPE_CHECKING:
    from retinacast.backend import keras


EYES = 1200
_MONTHS = (12.0, 24.0)
# Every eye is followed for the longest horizon. Otherwise the fast eyes' conversions would go unseen.
_COHORT: dict[str, Any] = {
    "scenario": "history",
    "conversion_rate": 0.5,
    "image_size": 192,
    "graded_years": 2,
}
_SHOWN, _VISITS_SHOWN = 2, 4
_VIEW_SIZE = 32
_FORECASTER: dict[str, Any] = {
    "model": "glim-survival",
    "preset": "small",
    "outcome": "simulated glaucoma",
    "image_size": _VIEW_SIZE,
    "feature_components": 5,
    "feature_trends": True,
    "label_embedding": "learned",
    "hide_labels": 0.0,
    # Attention still reads the gaps. With Eq. 1 too, so small a cohort's eyes are learned by their dates.
    "time_encoding": False,
    "weight_decay": 0.3,
    "batch_size": 32,
    "learning_rate": 6e-3,
    "epochs": 30,
    # Calibration takes many conversions.
    "validation_share": 0.35,
}
_CAPTIONER: dict[str, Any] = {
    "image_encoder": "resnet18",
    "image_size": 128,
    "epochs": 8,
    "image_dropout": 0.3,
    # A few hundred photographs teach it these sentences.
    "validation_share": 0.04,
    "test_share": 0.84,
}
_NEW_KEYWORD = "retinal detachment"


def demo(out: Path | str = "runs/demo", *, seed: int = 0, overwrite: bool = False) -> Path:
    """Simulate a cohort in `out`, train both models on it, and return the path of the forecaster's report.

    It replaces an earlier demo in `out`, and other files only with `overwrite`. Only the captioner needs a
    download, and is left out without one. The `seed` decides the forecaster's split and first weights.
    """
    require_whole("seed", seed, 0, 2**31 - 1)
    out = Path(out)
    files, pages = _declare_outputs(out, overwrite)
    replaces = {name: _may_replace_run(out / name, overwrite) for name in ("forecaster", "captioner")}
    say(f"1. Simulating {EYES:,} eyes, built so that their history matters. No real eye appears here.")
    cohort = simulate(out / "simulated", eyes=EYES, overwrite=overwrite, **_COHORT)

    say("2. Training GLIM-Net with a hazard head, on the brightness of rings around each disc's centre.")
    with quietly():
        own = {"image_encoder": _ring_encoder(), "seed": seed, "overwrite": replaces["forecaster"]}
        run = train(cohort.visits, out / "forecaster", **own, **_FORECASTER)

    say("3. Scoring it on patients that it has not seen.")
    with quietly():
        metrics = evaluate(run, out=out / "evaluation", months=_MONTHS, by=["camera"], overwrite=overwrite)
    held_out = [eye for eye in run.training_records() if eye.split == "test"]
    _print_scores(metrics["horizons"], cohort, held_out)

    say("\n4. Forecasting.")
    _forecast(run, cohort, held_out, files, pages)

    say("\n5. Describing a photograph, with GPT-2 reading the keywords.")
    try:
        _describe(cohort, out / "captioner", replaces["captioner"])
    except DownloadError as error:
        remark(f"The captioner is left out. {error}")

    report = out / "evaluation" / REPORT
    say(f"\nA page on each eye: {out / 'eyes' / 'index.html'}")
    say(f"The report:         {report}")
    return report


def _print_scores(horizons: dict[str, Any], cohort: SimulatedCohort, held_out: list[EyeHistory]) -> None:
    """The model beside its best control, and its mean risk beside the truth that only a simulator has."""
    visits = [(eye, n) for eye in held_out for n, v in enumerate(eye.visits) if v.photograph and not v.label]
    rows = []
    for months, own in horizons.items():
        if own["scored"] and (best := own["controls"].get(own["verdict"]["best_control"])):
            truth = fmean(cohort.best_risk(eye.patient_id, eye.eye, n, float(months)) for eye, n in visits)
            aucs = (f"{scores['auc']['value']:.3f}" for scores in (own, best["scores"]))
            lead = f"{Estimate(**own['verdict']['difference']):+.3f}"
            rows.append((f"{months} months", *aucs, lead, f"{own['mean_risk']['value']:.3f}", f"{truth:.3f}"))
    header = ("converts within", "AUC", "best control", "lead (95% interval)", "mean risk", "true risk")
    print_table("Simulated eyes that were never yet positive", header, rows)
    for months, own in horizons.items():
        if "miscalibration" in own:
            say(f"Within {months} months. {own['miscalibration']}")


def _declare_outputs(out: Path, overwrite: bool) -> tuple[Outputs, Outputs]:
    """The demo's own files and its eye pages. A refusal comes now, and not at a later step."""
    files = Outputs(out, "demo", overwrite=overwrite)
    pages = Outputs(out / "eyes", "demo", overwrite=overwrite)
    files.add("forecasts.csv", "risk.svg")
    declare_pages(pages, 2 * _SHOWN)
    declare_files(results_folder(out / "evaluation", overwrite=overwrite), _MONTHS)
    if not _holds_demo_run(out / "forecaster"):  # Then a report here is about a real cohort.
        files.add(f"evaluation/{REPORT}")
    return files, pages


def _may_replace_run(folder: Path, overwrite: bool) -> bool:
    """Whether to train with `overwrite`. `train` itself resumes an unfinished run, or refuses."""
    refuse_other_contents(folder)
    run_outputs(folder, (), overwrite)
    if overwrite or _holds_demo_run(folder):
        return True
    if (folder / MANIFEST).exists():
        raise InputError(f"{folder} holds a run of your own. Choose another --out, or pass --overwrite.")
    return False


def _holds_demo_run(folder: Path) -> bool:
    try:
        run = Run.open(folder)
    except InputError:
        return False
    return run.simulated and Path("..", "simulated") in (
        Path(path).parent for path in run.manifest.data.paths
    )


def _ring_encoder() -> "keras.Model":
    """A fixed encoder of the polar view: the mean blue of each ring of the disc, where a cup shows best.

    In a demo's minutes, the paper's network does not learn the cup well enough from these labels.
    """
    from retinacast.backend import keras

    view = keras.Input((_VIEW_SIZE, _VIEW_SIZE, 3))  # (angle, radius, colour); the disc is the inner half.
    rings = keras.ops.mean(view[:, :, : _VIEW_SIZE // 2, 2], axis=1)
    return keras.Model(view, keras.layers.LayerNormalization(center=False, scale=False)(rings), name="rings")


def _forecast(
    run: Run, cohort: SimulatedCohort, held_out: list[EyeHistory], files: Outputs, pages: Outputs
) -> None:
    """Forecast for the first eyes that convert at their next visit, which is withheld, and that don't."""
    from retinacast.forecasting.explanation import courses
    from retinacast.forecasting.forecaster import Forecaster
    from retinacast.forecasting.pages import timeline_of, write_eye_pages

    negative = [eye for eye in held_out if not eye.visits[_VISITS_SHOWN - 1].label]
    chosen = [[eye for eye in negative if eye.visits[_VISITS_SHOWN].label == label] for label in (1, 0)]
    whole = [*chosen[0][:_SHOWN], *chosen[1][:_SHOWN]]
    eyes = [replace(eye, visits=eye.visits[:_VISITS_SHOWN]) for eye in whole]

    forecaster = Forecaster.from_run(run)
    forecasts = forecast_eyes(run, forecaster, eyes, _MONTHS)
    rows = []
    for eye, history in zip(eyes, whole, strict=True):
        risks = [
            f.risk and f"{f.risk:.2f}"
            for f in forecasts
            if (f.patient_id, f.eye) == (eye.patient_id, eye.eye)
        ]
        following = history.visits[len(eye.visits)]
        gap_months = following.months - eye.visits[-1].months
        outcome = f"{'positive' if following.label else 'negative'} after {gap_months:.0f} months"
        rows.append((eye.patient_id, eye.eye, *risks, outcome))
    header = ("patient", "eye", *(f"within {months:g} months" for months in _MONTHS), "came true")
    print_table(f"The risks of some held-out eyes, after {_VISITS_SHOWN} negative visits", header, rows)
    write_eye_pages(run, forecaster, cohort.visits, eyes, forecasts, pages, measure=False)
    (course,) = courses(forecaster, [cut(eyes[0], forecaster.settings)], _MONTHS)
    with files.writing() as staging:
        write_forecasts(staging / "forecasts.csv", forecasts)
        write_text(
            staging / "risk.svg", timeline_of(course, forecaster, f"simulated eye {eyes[0].patient_id}")
        )


def _describe(cohort: SimulatedCohort, out: Path, overwrite: bool) -> None:
    from retinacast.captioning.captioner import Captioner

    with quietly():
        run = train(cohort.captions, out, model="captioner", overwrite=overwrite, **_CAPTIONER)
    held_out = (row for row in run.training_records() if row.split == "test")
    example = max(held_out, key=lambda row: "drusen" in row.keywords)
    examples = [example, replace(example, keywords=f"{example.keywords}, {_NEW_KEYWORD}")]
    say(f"{example.photograph.path} (simulated, held out). Training never showed the last keyword.")
    say(f"  Reference: {example.description}")
    for each, caption in zip(examples, Captioner.from_run(run).describe(examples), strict=True):
        say(f"  Keywords:  {each.keywords}")
        say(f"  Draft:     {caption.text}")
