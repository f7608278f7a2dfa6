"""Captioners beside their controls."""

import json
import re
import subprocess
from pathlib import Path

import pytest

import retinacast
from retinacast.captioning.controls import CONTROLS
from retinacast.experiments.sweeps.experiment import Experiment
from retinacast.experiments.sweeps.jobs import Job
from retinacast.experiments.sweeps.notes import DataFacts
from retinacast.experiments.sweeps.plan import plan_rows
from retinacast.experiments.sweeps.results import results_of
from retinacast.files import write_json
from tests.caption_tables import TINY, write_caption_table
from tests.cohorts import read_rows


@pytest.mark.slow
def test_chosen_rows_fill_the_table_bit_by_bit_beside_every_control(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", "")  # Java's METEOR would double the time.
    options = {"data": write_caption_table(tmp_path), "preset": "small", "max_words": 9, **TINY}
    out = tmp_path / "out"
    retinacast.sweep("caption-odir", out, rows=["GPT-2, 3 beams", "GloVe, 1 beam"], **options)
    assert "GloVe, 3 beams; GloVe, 1 beam were skipped: GloVe's vectors are needed" in capsys.readouterr().out
    (model,) = out.glob("runs/*/model.keras")
    trained = model.stat().st_mtime_ns

    (glove := tmp_path / "glove.txt").write_text("drusen 1 0\nexudates 0 1\n")
    results = retinacast.sweep("caption-odir", out, rows=["GloVe, 1 beam"], glove_file=glove, **options)
    assert (model.stat().st_mtime_ns, len(list(out.glob("runs/*")))) == (trained, 2)
    rows = {row["name"].lower(): row["scores"] for row in results["rows"] if row["seeds"]}
    controls = {name: f"control: {title.lower()}" for name, title in CONTROLS.items()}
    assert list(rows) == ["gpt-2, 3 beams", "glove, 1 beam", *controls.values()]
    # The neighbour has the right colour and finding, and lacks only "today": 8 words of 9, by Eq. 14.
    rouge = (1 + 1.2**2) * (8 / 9) / (8 / 9 + 1.2**2)
    nearest = rows[controls["nearest"]]
    assert rows[controls["commonest"]]["rouge_l"]["mean"] < nearest["rouge_l"]["mean"] == pytest.approx(rouge)
    lead = rows["gpt-2, 3 beams"]["cider"]["mean"] - nearest["cider"]["mean"]
    assert nearest["cider_difference"]["mean"] == pytest.approx(lead)
    assert len(read_rows(out / "caption-odir" / "table.csv")) == len(results["rows"])
    assert json.loads((out / "caption-odir" / "results.json").read_text()) == results


def test_a_lead_is_claimed_only_where_its_paired_interval_leaves_out_zero(tmp_path):
    # The first row's own draws spread far wider than any difference, so only pairing can find a lead.
    spread = [2.0, *range(100)]
    lower_by = {"ours": [0], "worse": [0.1, 0.3], "better": [-0.1, -0.3], "level": [0.2, -0.1], "apart": [1]}
    experiment = Experiment(
        settings={"model": "captioner"},
        rows={name: {"epochs": n} for n, name in enumerate(lower_by, 1)},
        differences=["cider"],
    )
    planned = plan_rows(experiment, None, [0], {})
    jobs = {each.settings[0]: Job(tmp_path, each.row.name) for each in planned}
    for job in jobs.values():
        write_json(job.run_folder / "run.json", {})
        draws = [draw - by for draw, by in zip(spread, lower_by[job.name] * 101, strict=False)]
        saved = {"scores": {}, "scored": 9, "draws": {"cider": draws}, "test_digest": job.name == "apart"}
        write_json(job.scores_file(planned[0].scoring), saved)

    results = results_of("mine", experiment, DataFacts("a table", False, True), planned, jobs, {}, {})
    ours, worse, *_, apart = (row["scores"]["cider_difference"] for row in results["rows"])
    assert (ours, apart) == (None, None)
    assert [worse[key] for key in ("mean", "low", "high")] == pytest.approx([0.1, 0.1, 0.3])
    assert [note for note in results["notes"] if note.startswith("By CIDEr")] == [
        "By CIDEr, the first row is ahead of: worse.",
        "By CIDEr, the first row is behind: better.",
        "By CIDEr, the first row is not clearly different from: level.",
    ]


@pytest.mark.parametrize(
    ("keywords", "flags", "message"),
    [
        (True, ["--set", "glove_file=absent.txt"], "absent.txt is not a file"),
        (True, ["--row", "GPT2, 3 beams"], "Did you mean 'GPT-2, 3 beams'"),
        (False, [], "has no keywords"),
    ],
)
def test_a_mistake_stops_it_before_any_training(keywords, flags, message, tmp_path, program):
    table = write_caption_table(tmp_path, keywords)
    status, printed = program("sweep", "caption-odir", "--data", table, "--out", tmp_path / "out", *flags)
    assert (status, message in printed) == (2, True), printed
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", ["caption-odir", "caption-medpix"])
def test_make_passes_on_the_data_the_vectors_and_the_settings(target, tmp_path):
    (tmp_path / "captions.csv").touch()
    command = ["make", "--dry-run", target, f"DATA={tmp_path}", "GLOVE=my glove.txt", "SET=epochs=2"]
    printed = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True).stdout
    wanted = f'sweep {target} .*--data "{tmp_path}/captions.csv" .*--set epochs=2 .*"glove_file=my glove.txt"'
    assert re.search(wanted, printed), printed
