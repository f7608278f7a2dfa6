"""From predictions to a sweep's files. Made-up predictions stand in for training."""

import statistics

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import retinacast
from retinacast.errors import InputError
from retinacast.experiments.sweeps import pool
from retinacast.experiments.sweeps.scores import load_predictions, save_predictions
from retinacast.files import write_csv, write_json
from tests.cohorts import read_rows, rows_from

NAME = "=1+1 & <b>50%_| [δ]"
GRID = '[settings]\npreset = "small"\n[grid]\ndropout = [0.1, 0.3]'
LABELS = np.arange(120) % 3 == 0


def risks(settings):
    """More dropout gives worse risks."""
    noise = np.random.default_rng(settings.seed).normal(0, 0.5 + 4 * settings.dropout, len(LABELS))
    return 1 / (1 + np.exp(-(2 * LABELS - 1 + noise)))


@pytest.fixture
def trained(monkeypatch):
    """The jobs that were done. A run of 13 epochs fails."""
    done = []

    def pretend(work, jobs, processes):
        for job in jobs:
            done.append(job)
            if (settings := job.run.settings).epochs == 13:
                yield job, "It was unlucky."
                continue
            write_json(job.run.folder / "run.json", {"training": len(done)})
            table = pd.DataFrame(
                {"patient_id": [f"{n // 2:04d}" for n in range(len(LABELS))], "eye": ["OD", "OS"] * 60}
            ).assign(visit=0, horizon=np.nan, at_risk=True, label=LABELS * 1.0, risk=risks(settings))
            table = table.assign(threshold=0.5, threshold_negative_now=0.5, control_always_negative=0.0)
            for request in job.requests:
                save_predictions(table, job.run.file(request))
            yield job, ""

    monkeypatch.setattr(pool, "on_this_machine", pretend)
    return done


@pytest.fixture
def sweep(small_cohort, tmp_path, trained):
    def run(text, **options):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        return retinacast.sweep(tmp_path / "mine.toml", tmp_path, **{"data": small_cohort, **options})

    return run


def test_predictions_come_back_exactly(tmp_path):
    table = pd.DataFrame({"id": ["0041", "NA", "=1"], "risk": [1e-300, np.nan, 1 / 3], "none": np.nan})
    save_predictions(table, tmp_path / "table.json")
    pd.testing.assert_frame_equal(load_predictions(tmp_path / "table.json"), table, check_exact=True)


def test_a_table_has_the_mean_over_seeds_beside_the_papers_figure_and_the_controls(sweep, trained, tmp_path):
    sweep(f"""
        seeds = [0, 1]
        controls = true
        [rows]
        "{NAME}" = {{}}
        "the same" = {{}}
        [paper]
        source = "a made-up table"
        rows."the same".auc = [89.5, 0.8]
        """)
    aucs = [100 * roc_auc_score(LABELS, risks(job.run.settings)) for job in trained]
    first, second, control = read_rows(tmp_path / "mine" / "table.csv")
    assert len(aucs) == 2
    assert float(first["auc_mean"]) == pytest.approx(statistics.mean(aucs))
    assert float(first["auc_sd"]) == pytest.approx(statistics.stdev(aucs))
    assert (first["row"], first["paper_auc"], second["paper_auc"]) == (f"'{NAME}", "", "89.5")
    assert (control["row"], control["specificity_mean"]) == ("Control: always negative", "100.0")
    markdown, latex = ((tmp_path / "mine" / f"table.{kind}").read_text("utf-8") for kind in ("md", "tex"))
    assert r"| =1+1 \& \<b\>50%\_\| \[δ\] " in markdown
    assert r"=1+1 \& \textless{}b\textgreater{}50\%\_\textbar{}" in latex
    assert f"{statistics.mean(aucs):.1f} $\\pm$ {statistics.stdev(aucs):.1f}" in latex
    for text in (markdown, first["notes"]):
        assert "visits.csv (simulated). Preset: default. Seeds: 0, 1." in text
        assert "can't be compared with the paper's" in text


def test_chosen_rows_fill_the_table_in_parts_and_a_failure_leaves_a_marked_gap(sweep, trained, capsys):
    text = "[rows]\na = {}\nb = { epochs = 13 }\nc = { epochs = 2 }"
    assert [row["skipped"] for row in sweep(text, rows="a")["rows"]] == ["", *["not chosen with --row"] * 2]
    results = sweep(text, rows=["b", "c"])
    assert ([row["seeds"] for row in results["rows"]], len(trained)) == ([[0], [], [0]], 3)
    assert [(each["row"], each["cause"]) for each in results["failures"]] == [("b", "It was unlucky.")]
    assert "b, seed 0, FAILED and is left out: It was unlucky." in capsys.readouterr().out


def test_the_predictions_of_a_deleted_run_do_not_pass_for_its_successors(sweep, trained):
    sweep("seeds = [0]")
    run, (request,) = trained[0].run, trained[0].requests
    write_json(run.folder / "run.json", {"training": "another"})
    assert run.is_trained and not run.has([request])


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_table_that_is_read_is_never_replaced(overwrite, sweep, trained, small_cohort, tmp_path):
    rows = rows_from(small_cohort)
    write_csv(table := tmp_path / "mine" / "table.csv", list(rows[0]), rows)
    before = table.read_bytes()
    with pytest.raises(InputError, match="is read by this command"):
        sweep(GRID, data=table, overwrite=overwrite)
    assert (table.read_bytes(), trained) == (before, [])


def test_an_edited_file_is_the_users_and_a_figure_that_is_no_longer_drawn_goes(sweep, trained, tmp_path):
    sweep(GRID)
    figure, table = tmp_path / "mine" / "figure.png", tmp_path / "mine" / "table.md"
    assert Image.open(figure).width > 1000
    table.write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        sweep("seeds = [5]")
    assert (table.read_text(), len(trained)) == ("mine", 2)
    sweep("seeds = [5]", overwrite=True)
    assert "Seeds: 5." in table.read_text("utf-8") and not figure.exists()


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_dataframe_names_the_runs_as_its_file_does(library, sweep, trained, small_cohort, monkeypatch):
    monkeypatch.chdir(small_cohort.parent)
    assert (
        sweep("seeds = [0]", data=pytest.importorskip(library).read_csv(small_cohort))["data"]
        == "a DataFrame"
    )
    sweep("seeds = [0]")
    assert len(trained) == 1


def test_each_simulated_cohort_is_made_once_with_one_split(sweep, trained):
    for eyes in (8, 9, 8):
        sweep(f'simulated = {{ scenario = "history", eyes = {eyes}, image_size = 96 }}', data=None)
    assert [len(read_rows(job.table)) for job in trained] == [48, 54]
    assert {row["split"] for row in read_rows(trained[0].table)} == {"train", "validation", "test"}
