"""Writing the simulated cohort as an ordinary folder of tables, captions and JPEGs."""

import datetime
import math
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from retinacast import console, files
from retinacast.data.records import DAYS_PER_MONTH
from retinacast.data.simulation.cohort import Scenario, require_whole, simulate_truth
from retinacast.data.simulation.drawing import Retina, photograph
from retinacast.data.simulation.truth import CohortTruth, SimulatedEye, SimulatedVisit
from retinacast.outputs import Outputs

_Cells = dict[str, object]

MARKER = "simulation.json"
_COLUMNS = {
    "truth.csv": (
        *("patient_id", "eye", "date", "image", "label"),
        *("cup_to_disc", "growth_per_year", "disc_x", "disc_y", "disc_radius"),
    ),
    "captions.csv": ("image", "patient_id", "eye", "age", "sex", "keywords", "description"),
    "visits.csv": ("patient_id", "eye", "date", "image", "label", "camera", "sex", "age", "iop"),
}
# The keywords, and how a sentence names the lesions.
_WORDS = {
    None: ("no lesions", "a clear macula"),
    "drusen": ("drusen", "soft drusen at the macula"),
    "haemorrhages": ("retinal haemorrhages", "scattered blot haemorrhages"),
    "exudates": ("hard exudates", "hard exudates around the fovea"),
}
_PHRASINGS = (
    "The {side} eye of {patient} shows {lesions} and a {cup} optic cup.",
    "Colour photograph of the {side} eye of {patient} with a {cup} optic cup and {lesions}.",
    "In the {side} eye of {patient} there is a {cup} optic cup with {lesions}.",
)


@dataclass(frozen=True)
class SimulatedCohort:
    """The paths of a simulated visit table and caption table, with the truth behind them."""

    visits: Path
    captions: Path
    truth: CohortTruth = field(repr=False)

    def best_risk(self, patient_id: str, eye: str, visit_index: int, months_ahead: float | None) -> float:
        """The true probability of a positive label: see `CohortTruth.best_risk`."""
        return self.truth.best_risk(patient_id, eye, visit_index, months_ahead)

    def best_auc(
        self, eyes: Iterable[tuple[str, str]] | None = None, *, date_known: bool = True
    ) -> float | None:
        """The best score that the truth allows on eyes negative now: see `CohortTruth.best_auc`."""
        return self.truth.best_auc(eyes, date_known=date_known)

    def ceilings(
        self, eyes: Iterable[tuple[str, str]] | None = None, *, date_known: bool = True
    ) -> dict[str, float | None]:
        """The best scores from less than the truth, in the scenario "history": see `CohortTruth.ceilings`."""
        return self.truth.ceilings(eyes, date_known=date_known)


def simulate(
    out: Path | str,
    *,
    eyes: int = 405,
    conversion_rate: float = 37 / 405,
    seed: int = 0,
    image_size: int = 256,
    lost_share: float = 0.0,
    scenario: Scenario = "size",
    graded_years: int = 0,
    overwrite: bool = False,
) -> SimulatedCohort:
    """Write a simulated cohort to `out`: visits.csv, captions.csv, truth.csv and images/.

    The defaults give SIGF's published shape. `out` must be new, empty, or hold only an earlier simulated
    cohort, which is replaced once the new one is whole. `overwrite` lets it write among other files.
    `lost_share` of the eyes stop coming after a random visit, the second at the earliest. In the `scenario`
    "size" an eye converts by the size of its cup, and in "history" by how far and how fast that has changed.
    There, each eye may be graded yearly, without a photograph, for `graded_years` after its last photograph.
    """
    require_whole(f"In the scenario {scenario}, graded_years", graded_years, 0, 20 * (scenario == "history"))
    require_whole("image_size", image_size, 32, 2048)
    truth = simulate_truth(
        eyes=eyes, conversion_rate=conversion_rate, seed=seed, lost_share=lost_share, scenario=scenario
    )
    folder = Path(out)
    outputs = Outputs(folder, "simulate", overwrite=overwrite, private=False)
    images = (_image_name(eye, index) for eye in truth.eyes for index in range(len(eye.visits)))
    outputs.add(MARKER, *_COLUMNS, *images)
    outputs.require_own_folder()
    arguments = {"eyes": int(eyes), "seed": int(seed), "image_size": int(image_size)}
    rngs = [np.random.default_rng([seed, index, 1]) for index in range(eyes)]
    with outputs.writing(last="visits.csv") as staging:
        files.write_json(
            staging / MARKER,
            {
                "simulated_by": "retinacast",
                "conversion_rate": float(conversion_rate),
                "lost_share": float(lost_share),
                **arguments,
                **({} if scenario == "size" else {"scenario": scenario, "graded_years": graded_years}),
            },
        )
        with _drawing_threads() as pool:
            drawn = pool.map(partial(_draw_eye, staging, image_size), truth.eyes, rngs)
            rows = [row for own in console.track(drawn, "Drawing simulated eyes", eyes) for row in own]
        tables = {
            "truth.csv": rows,
            "captions.csv": [row for row in rows if "description" in row],
            "visits.csv": rows + [row for eye in truth.eyes for row in _later_gradings(eye, graded_years)],
        }
        for name, columns in _COLUMNS.items():
            files.write_csv(staging / name, columns, tables[name])
    return SimulatedCohort(folder / "visits.csv", folder / "captions.csv", truth)


def _later_gradings(eye: SimulatedEye, years: int) -> Iterator[_Cells]:
    """Fast eyes have their photographs sooner, so without these they would also leave follow-up sooner."""
    last = eye.visits[-1]
    for days in (math.ceil(12 * year * DAYS_PER_MONTH) for year in range(1, years + 1)):
        label = int(last.months + days / DAYS_PER_MONTH > eye.conversion_months)
        date = (last.date + datetime.timedelta(days)).isoformat()
        yield {"patient_id": eye.patient_id, "eye": eye.eye, "date": date, "label": label, "sex": eye.sex}


@contextmanager
def _drawing_threads() -> Iterator[ThreadPoolExecutor]:
    """OpenCV's own threads cost more than they save on such small pictures."""
    opencv_threads = cv2.getNumThreads()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    cv2.setNumThreads(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)


def _image_name(eye: SimulatedEye, index: int) -> str:
    return f"images/{eye.patient_id}_{eye.eye}_{index + 1:02d}.jpg"


def _draw_eye(folder: Path, image_size: int, eye: SimulatedEye, rng: np.random.Generator) -> list[_Cells]:
    """Write an eye's photographs, and return a row for each with the columns of every table."""
    retina = Retina(eye.finding, eye.many_lesions, image_size, rng)
    rows = []
    for index, visit in enumerate(eye.visits):
        shot = photograph(retina.with_cup(visit.cup_to_disc), eye.eye, visit.camera, image_size, rng)
        image = _image_name(eye, index)
        _, jpeg = cv2.imencode(
            ".jpg", cv2.cvtColor(shot.pixels, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 92)
        )
        with files.replacing(folder / image, durable=False) as temporary:
            temporary.write_bytes(jpeg.tobytes())
        disc_x, disc_y = shot.to_pixels @ (retina.disc.real, retina.disc.imag, 1)
        row: _Cells = {
            "patient_id": eye.patient_id,
            "eye": eye.eye,
            "date": visit.date.isoformat(),
            "image": image,
            "label": visit.label,
            "camera": visit.camera,
            "sex": eye.sex,
            "age": visit.age,
            "iop": visit.iop_mmhg,
            "cup_to_disc": round(visit.cup_to_disc, 4),
            "growth_per_year": round(eye.growth_per_year, 5),
            "disc_x": round(float(disc_x), 1),
            "disc_y": round(float(disc_y), 1),
            "disc_radius": round(retina.disc_radius * float(np.hypot(*shot.to_pixels[0, :2])), 1),
        }
        if index in (0, len(eye.visits) - 1):
            row["keywords"], row["description"] = _caption(eye, visit, rng)
        rows.append(row)
    return rows


def _caption(eye: SimulatedEye, visit: SimulatedVisit, rng: np.random.Generator) -> tuple[str, str]:
    """The keywords name the finding alone. The description adds what only the photograph shows."""
    keywords, lesions = _WORDS[eye.finding]
    if eye.finding:
        lesions = f"{'many' if eye.many_lesions else 'a few'} {lesions}"
    article = "an" if 80 <= visit.age < 90 else "a"
    return keywords, _PHRASINGS[rng.integers(len(_PHRASINGS))].format(
        side="right" if eye.eye == "OD" else "left",
        patient=f"{article} {visit.age}-year-old {'woman' if eye.sex == 'female' else 'man'}",
        lesions=lesions,
        cup="small" if visit.cup_to_disc < 0.4 else "moderate" if visit.cup_to_disc < 0.6 else "large",
    )
