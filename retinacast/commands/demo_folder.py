"""Checking the demo's whole folder before its first step, so that no later step is refused."""

from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from retinacast.data.simulation.folder import holds_simulation
from retinacast.errors import InputError
from retinacast.forecasting.evaluation.folder import declare_files
from retinacast.forecasting.eye_pages.folder import INDEX, declare_pages
from retinacast.forecasting.forecasts import IS_FORECASTS
from retinacast.forecasting.months import CLINICS_MONTHS
from retinacast.outputs import IsOurs, Outputs, containing, never, starting
from retinacast.reporting.outputs import REPORT, results_folder
from retinacast.runs import Run
from retinacast.runs.run import HISTORY, MANIFEST, MODEL, SPLIT
from retinacast.runs.workspace import refuse_other_contents

PICTURE_DPI = 130
_CARD = "model-card.md"


@dataclass(frozen=True)
class DemoFolder:
    """`replaces` says, for each run's folder, whether training may replace what is there."""

    files: Outputs
    pages: Outputs
    replaces: dict[str, bool]


def demo_folder(out: Path, pages_at_most: int, overwrite: bool) -> DemoFolder:
    """Raises InputError for a file that no demo wrote, such as a real cohort's run or report."""

    def after_a_demo(ours: IsOurs) -> IsOurs:
        return ours if holds_simulation(out / "simulated") else never

    files = Outputs(out, overwrite=overwrite)
    files.add("forecasts.csv", after_a_demo(_is_simulated_forecasts))
    files.add("risk.png", after_a_demo(_is_picture))
    for page in (f"evaluation/{REPORT}", f"eyes/{INDEX}"):
        files.add(page, after_a_demo(containing("<b>Simulated data.</b>")))
    declare_files(results_folder(out / "evaluation", overwrite=overwrite), CLINICS_MONTHS)
    declare_pages(pages := Outputs(out / "eyes", overwrite=overwrite), pages_at_most)
    replaces = {name: _check_run(out / name, overwrite) for name in ("forecaster", "captioner")}
    return DemoFolder(files, pages, replaces)


def _check_run(folder: Path, overwrite: bool) -> bool:
    """Whether to replace the run in `folder`. `train` itself resumes an unfinished one, or refuses."""
    outputs, run = Outputs(folder, overwrite=overwrite), _demos_run(folder)
    outputs.add(MANIFEST, lambda path: run is not None)
    outputs.add(_CARD, starting(b"# Model card") if run else never)
    for name in run.manifest.files if run else (MODEL, HISTORY, SPLIT):
        outputs.add(name, lambda path: bool(run and run.file(path.name)))  # It verifies the checksum.
    refuse_other_contents(folder)
    return overwrite or run is not None


def _demos_run(folder: Path) -> Run | None:
    try:
        run = Run.open(folder)
    except InputError:
        return None
    beside = any(Path(path).parent == Path("..", "simulated") for path in run.manifest.data.paths)
    return run if run.simulated and beside else None


def _is_simulated_forecasts(path: Path) -> bool:
    return IS_FORECASTS(path) and all(row.startswith(b"SIM") for row in path.read_bytes().splitlines()[1:])


def _is_picture(path: Path) -> bool:
    with Image.open(path) as picture:
        return "Matplotlib" in picture.info["Software"] and round(picture.info["dpi"][0]) == PICTURE_DPI
