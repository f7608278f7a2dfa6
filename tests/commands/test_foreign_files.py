"""No command changes a file that it did not write. The names to try come from running it once."""

import shutil
from functools import cached_property
from inspect import isfunction, signature
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

import retinacast
from retinacast import InputError
from retinacast.experiments.evaluation import cross_validation
from retinacast.measuring.results import Measurement
from tests.caption_tables import TINY, write_caption_table
from tests.cohorts import QUICK, eagerly, rows_from, write_rows
from tests.foreign_files import assert_spares_foreign_files, contents

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1"
RUN, VISITS = SAVED / "forecasters" / "c-glim", SAVED / "forecasters" / "simulated" / "visits.csv"
SKIPPING = retinacast.TableOptions(skip_bad_rows=True)
NAMED = "named.csv"


SEES_NO_DISC = SimpleNamespace(
    measure=lambda _, photograph, trusted: Measurement(photograph.path, None, None, ())
)


class Commands:
    """Each writes in `out`. The tables have a bad row, so that the list of skipped rows is written too."""

    def __init__(self, folder):
        self.folder, rows = folder, rows_from(VISITS)
        bad = rows[0] | {"eye": "both", "image": "absent.jpg"}
        self.table = write_rows(folder / "visits.csv", [*rows, bad])
        self.one_eye = write_rows(folder / "one.csv", [*rows[:2], bad])
        captions = rows_from(SAVED / "captioner" / "table.csv")
        self.captions = write_rows(folder / "captions.csv", [captions[0], captions[1] | {"image": "no.png"}])
        self.run = retinacast.Run.open(RUN)

    def check(self, out):
        retinacast.check(self.table, out / NAMED, options=SKIPPING)

    def prepare(self, out):
        retinacast.prepare(self.one_eye, out, options=SKIPPING)

    def measure(self, out):
        retinacast.measure(self.one_eye, out, options=SKIPPING)

    def simulate(self, out):
        retinacast.simulate(out, eyes=1, conversion_rate=0, image_size=32)

    def tumor_cifar(self, out):
        (self.folder / "cifar").mkdir(exist_ok=True)
        for number in range(6):
            Image.new("RGB", (32, 32), 40 * number).save(self.folder / "cifar" / f"{number}.png")
        retinacast.tumor_cifar(out, self.folder / "cifar", samples=(2, 2, 2))

    def forecast(self, out):
        retinacast.forecast(self.run, self.one_eye, out / NAMED, report=out, measure=False, options=SKIPPING)

    def caption(self, out):
        retinacast.caption(SAVED / "captioner" / "run", self.captions, out / NAMED, beams=1, options=SKIPPING)

    def evaluate(self, out):
        retinacast.evaluate(self.run, self.table, out=out, options=SKIPPING)

    def export(self, out):
        retinacast.export(self.run, out)

    def export_onnx(self, out):
        pytest.importorskip("tf2onnx")
        retinacast.export(self.run, out / "model.onnx")

    def train(self, out):
        retinacast.train(self.table, out, model="carry-forward", options=SKIPPING)

    def train_captioner(self, out):
        table = write_caption_table(self.folder)
        settings = TINY | {"preset": "small", "keyword_encoder": "bag-of-words", "csv_log": True}
        retinacast.train(table, out, model="captioner", **settings)

    @cached_property
    def _scripted(self):
        data = retinacast.datasets(self.table, model="glim", options=SKIPPING, **QUICK)
        return retinacast.models.build("glim", adapt_to=data.train, **QUICK), data

    def save_run(self, out):
        retinacast.save_run(*self._scripted, out)


QUICK_COMMANDS = ["check", "prepare", "simulate", "tumor_cifar"]
SLOW_COMMANDS = ["measure", "forecast", "caption", "evaluate", "export", "export_onnx"]
SLOW_COMMANDS += ["train", "train_captioner", "save_run"]
TRIED_IN_THEIR_OWN_TESTS = ["demo", "pack", "recalibrate", "sweep"]


def test_every_public_function_that_writes_is_tried():
    public = (getattr(retinacast, name) for name in retinacast.__all__)
    writers = {each.__name__ for each in public if isfunction(each) and "out" in signature(each).parameters}
    assert "train" in writers
    assert writers <= {*QUICK_COMMANDS, *SLOW_COMMANDS, *TRIED_IN_THEIR_OWN_TESTS}


@pytest.mark.parametrize(
    "name", [*QUICK_COMMANDS, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW_COMMANDS)]
)
@eagerly
def test_foreign_files_are_left_as_they_are(name, tmp_path, monkeypatch):
    monkeypatch.setattr("retinacast.forecasting.figures.next_visit_curves", lambda *_: {})
    monkeypatch.setattr("retinacast.measuring.photographs._outliner", lambda *_: SEES_NO_DISC)
    monkeypatch.setattr("retinacast.forecasting.training.require_sound", lambda *_: None)  # 3 s an attempt.
    command = getattr(Commands(tmp_path), name)
    command(tmp_path / "earlier")
    assert_spares_foreign_files(command, tmp_path / "earlier", tmp_path / "out")
    if name in QUICK_COMMANDS:
        command(tmp_path / "earlier")  # Its own output is no obstacle.


@pytest.mark.parametrize("name", ["metrics.json", "predictions.csv", "report.html"])
def test_cross_validation_spares_foreign_files_and_its_config(name, tmp_path):
    (tmp_path / name).write_text("epochs = 1")
    with pytest.raises(InputError, match="--overwrite"):
        cross_validation.main(VISITS, tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        retinacast.evaluate(RUN, out=tmp_path, folds=2)
    with pytest.raises(InputError, match="never replaced"):
        cross_validation.main(VISITS, tmp_path, config=tmp_path / name, overwrite=True)


def test_overwrite_replaces_foreign_files_but_no_photograph_or_training_table(tmp_path, program):
    shutil.copytree(VISITS.parent, tmp_path / "simulated")
    run, table = shutil.copytree(RUN, tmp_path / "run"), tmp_path / "simulated" / "visits.csv"
    (out := tmp_path / "out").mkdir()
    before = contents(tmp_path)
    for target in (table, next(table.parent.glob("images/*")), run / "model.keras"):
        (out / "report.html").unlink(missing_ok=True)
        (out / "report.html").symlink_to(target)
        status, printed = program("evaluate", run, "--out", out, "--overwrite")
        assert (status, "never replaced" in " ".join(printed.split())) == (2, True)
    assert program("forecast", run, VISITS, "--out", table, "--overwrite")[0] == 2

    (out / "visits.csv").write_text("mine")
    retinacast.simulate(out, eyes=1, conversion_rate=0, image_size=32, overwrite=True)
    assert (out / "visits.csv").read_text().startswith("patient_id")
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.slow
def test_a_run_shared_without_its_split_replaces_its_pages_and_takes_a_dataframe(tmp_path):
    pandas = pytest.importorskip("pandas")
    run = shutil.copytree(RUN, tmp_path / "run", ignore=shutil.ignore_patterns("split.csv"))
    run, rows, pages = retinacast.Run.open(run), rows_from(VISITS), tmp_path / "pages"
    retinacast.forecast(run, pandas.DataFrame([rows[0], rows[-1]]), report=pages, measure=False)
    shutil.copy(pages / "eye-0002.html", pages / "eye-2019.html")
    retinacast.forecast(run, pandas.DataFrame(rows[:1]), report=pages, measure=False)
    assert sorted(contents(pages)) == ["eye-0001.html", "eye-2019.html", "index.html"]
    assert "the DataFrame" in (pages / "index.html").read_text(encoding="utf-8")
