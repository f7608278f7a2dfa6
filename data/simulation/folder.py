"""Writing the simulated cohort as an ordinary folder of tables and JPEGs."""

import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from retinacast import console, files
from retinacast.data.simulation.anatomy import Retina
from retinacast.data.simulation.camera import photograph
from retinacast.data.simulation.cohort import require_whole, simulate_truth
from retinacast.data.simulation.descriptions import describe
from retinacast.data.simulation.truth import CohortTruth, SimulatedEye
from retinacast.errors import InputError

Row = dict[str, object]

MARKER = "simulation.json"
_COLUMNS = {
    "truth.csv": (
        *("patient_id", "eye", "date", "image", "label"),
        *("cup_to_disc", "growth_per_year", "disc_x", "disc_y", "disc_radius"),
    ),
    "captions.csv": ("image", "patient_id", "eye", "age", "sex", "keywords", "description"),
    "visits.csv": ("patient_id", "eye", "date", "image", "label", "camera", "sex", "age", "iop"),
}
_OUR_FILE = re.compile(
    r"(truth|captions|visits)\.csv|images/SIM\d+_O[DS]_\d+\.jpg|(images/)?\.[0-9a-f]+\.partial\.\w+"
)
_FILE_BROWSERS_LITTER = (".DS_Store", "Thumbs.db")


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


def simulate(
    out: Path | str,
    *,
    eyes: int = 405,
    conversion_rate: float = 37 / 405,
    seed: int = 0,
    image_size: int = 256,
) -> SimulatedCohort:
    """Write a simulated cohort to `out`: visits.csv, captions.csv, truth.csv and images/.

    The defaults give SIGF's published shape. `out` must be new, empty, or hold only an earlier simulated
    cohort, which is replaced. The tables are written last, so an interrupted run leaves none.
    """
    require_whole("image_size", image_size, 32, 2048)
    truth = simulate_truth(eyes=eyes, conversion_rate=conversion_rate, seed=seed)
    folder = Path(out)
    _clear(folder)
    arguments = {"eyes": int(eyes), "seed": int(seed), "image_size": int(image_size)}
    files.write_json(
        folder / MARKER,
        {"simulated_by": "retinacast", "conversion_rate": float(conversion_rate), **arguments},
    )

    rngs = [np.random.default_rng([seed, index, 1]) for index in range(eyes)]
    with _drawing_threads() as pool:
        drawn = pool.map(partial(_draw_eye, folder, image_size), truth.eyes, rngs)
        rows = [row for own in console.track(drawn, "Drawing simulated eyes", eyes) for row in own]
    try:
        for name, columns in _COLUMNS.items():
            chosen = [row for row in rows if name != "captions.csv" or "description" in row]
            files.write_csv(folder / name, columns, chosen)
    except BaseException:
        for name in _COLUMNS:
            (folder / name).unlink(missing_ok=True)
        raise
    return SimulatedCohort(folder / "visits.csv", folder / "captions.csv", truth)


@contextmanager
def _drawing_threads() -> Iterator[ThreadPoolExecutor]:
    """A thread for each eye in hand. OpenCV's own threads cost more than they save on such small pictures."""
    opencv_threads = cv2.getNumThreads()
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
    cv2.setNumThreads(1)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        cv2.setNumThreads(opencv_threads)


def _clear(folder: Path) -> None:
    """Remove an earlier simulated cohort, tables first. If anything else is there, remove nothing."""
    marker, images = folder / MARKER, folder / "images"
    try:
        if not folder.exists():
            return
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a new or empty folder for the simulated cohort.")
        ours = marker.is_file() and b'"simulated_by": "retinacast"' in marker.read_bytes()
        found = sorted(folder.iterdir())
        if ours:
            found.remove(marker)
            if images.is_dir() and not images.is_symlink():
                found.remove(images)
                found += sorted(images.iterdir())
        found = [path for path in found if path.name not in _FILE_BROWSERS_LITTER]
        for path in found:
            name = path.relative_to(folder).as_posix()
            if not (ours and _OUR_FILE.fullmatch(name) and path.is_file()):
                raise InputError(
                    f"{folder} holds {name}, which is no part of a simulated cohort. "
                    "Give a new or empty folder."
                )
        for path in found:
            path.unlink()
    except OSError as error:
        raise InputError(f"{folder} could not be written: {error.strerror or error}.") from error


def _draw_eye(folder: Path, image_size: int, eye: SimulatedEye, rng: np.random.Generator) -> list[Row]:
    """Write an eye's photographs, and return a row for each with the columns of every table."""
    retina = Retina(eye.finding, eye.many_lesions, image_size, rng)
    rows = []
    for index, visit in enumerate(eye.visits):
        shot = photograph(retina.with_cup(visit.cup_to_disc), eye.eye, visit.camera, image_size, rng)
        image = f"images/{eye.patient_id}_{eye.eye}_{index + 1:02d}.jpg"
        _, jpeg = cv2.imencode(
            ".jpg", cv2.cvtColor(shot.pixels, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, 92)
        )
        with files.replacing(folder / image, durable=False) as temporary:
            temporary.write_bytes(jpeg.tobytes())
        disc_x, disc_y = shot.to_pixels @ (retina.disc.real, retina.disc.imag, 1)
        row: Row = {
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
            row["keywords"], row["description"] = describe(eye, visit, rng)
        rows.append(row)
    return rows
