"""From predictions to a sweep's files. Made-up predictions stand in for training."""

import shutil
import statistics
import subprocess

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_auc_score

import retinacast
from retinacast.errors import InputError
from retinacast.experiments.sweeps import figures, pool
from retinacast.experiments.sweeps.run import work
from retinacast.experiments.sweeps.scores import save_predictions
from retinacast.files import write_csv, write_json
from tests.cohorts import read_rows, rows_from
from tests.experiments.sweeps.test_scores import made_up_predictions

NAME = "=1+1 & <b>50%_| [δ]"
GRID = '[settings]\npreset = "small"\n[grid]\ndropout = [0.1, 0.3]'
LABELS = np.arange(120) % 3 == 0


def risks(settings, split="test"):
    """More dropout gives worse risks for test patients, and better ones for validation patients."""
    spread = 0.5 + 4 * (settings.dropout if split == "test" else 0.5 - settings.dropout)
    patients, seed = (np.random.default_rng(n).normal(size=len(LABELS)) for n in (9, settings.seed))
    return 1 / (1 + np.exp(-(2 * LABELS - 1 + spread * (patients + 0.2 * seed))))


@pytest.fixture
def trained(monkeypatch):
    """The jobs that were done. A run of 13 epochs fails, unless it has a fold other than the second."""
    done = []

    def pretend(work, jobs, processes):
        for job in jobs:
            done.append(job)
            run, fold = job.run, job.run.fold.number if job.run.fold else 2
            if run.settings.epochs == 13 and fold == 2:
                yield job, "It was unlucky."
                continue
            write_json(run.folder / "run.json", {})
            for request in run.requests:
                table = made_up_predictions(LABELS, risks(run.settings, request.split), f"{fold}-")
                save_predictions(table.assign(control_always_negative=0.0), run.file(request))
            yield job, ""

    monkeypatch.setattr(pool, "on_this_machine", pretend)
    return done


@pytest.fixture
def sweep(small_cohort, tmp_path, trained):
    def run(text, **options):
        (tmp_path / "mine.toml").write_text(text, encoding="utf-8")
        return retinacast.sweep(tmp_path / "mine.toml", tmp_path, **{"data": small_cohort, **options})

    return run


def test_the_views_are_in_the_cache_before_any_run_starts(sweep, small_cohort, tmp_path, monkeypatch):
    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path / "cache"))
    sweep("[rows]\nA = { image_size = 42 }\nB = { image_size = 28 }")
    assert len(list(tmp_path.glob("cache/views/*/*"))) == 2 * len(read_rows(small_cohort))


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
    run = trained[0].run
    assert run.is_finished
    write_json(run.folder / "run.json", {"training": "another"})
    assert run.is_trained and not run.is_finished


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
        == "a DataFrame (simulated)"
    )
    sweep("seeds = [0]")
    assert len(trained) == 1


def test_every_row_and_seed_has_the_same_folds_and_each_patient_is_tested_once(sweep, trained, tmp_path):
    results = sweep("""
        seeds = [0, 1]
        folds = 3
        [rows]
        photographs = {}
        pressure = { image_encoder = "none", covariates = ["iop"], validation_share = 0.3 }
        unlucky = { epochs = 13 }
        """)
    tested = {
        (job.run.fold.number, frozenset(key for key, split in job.run.fold.splits.items() if split == "test"))
        for job in trained
    }
    assert (len(trained), len(tested)) == (18, 3)
    assert sorted(key for _, keys in tested for key in keys) == sorted(trained[0].run.fold.splits)
    assert [row["seeds"] for row in results["rows"]] == [[0, 1], [0, 1], []]

    rows = read_rows(tmp_path / "mine" / "predictions.csv")
    assert list(rows[0])[:9] == [
        "row",
        "seed",
        "fold",
        "patient_id",
        "eye",
        "months",
        "current_label",
        "label",
        "risk",
    ]
    own = [row for row in rows if (row["row"], row["seed"]) == ("pressure", "1")]
    auc = roc_auc_score(*([float(row[name]) for row in own] for name in ("label", "risk")))
    assert (len(own), results["rows"][1]["scores"]["auc"]["values"][1]) == (360, pytest.approx(100 * auc))


@pytest.mark.parametrize("select", ["val_loss", "val_auc"])
def test_select_goes_by_validation_and_only_the_chosen_point_is_scored(select, sweep, trained, tmp_path):
    results = sweep(f'select = "{select}"\nfolds = 2\n{GRID}')
    (row,) = results["rows"]
    tested = [job.run for job in trained if any(request.split == "test" for request in job.run.requests)]
    assert (row["chosen"], [run.settings.dropout for run in tested]) == ("dropout = 0.3", [0.3, 0.3])
    assert row["scores"]["auc"]["mean"] == pytest.approx(
        100 * roc_auc_score(LABELS, risks(tested[0].settings))
    )
    assert [each["name"] for each in results["validation"]] == ["dropout = 0.1", "dropout = 0.3"]
    assert "Scores on validation patients" in (tmp_path / "mine" / "notes.txt").read_text("utf-8")


def test_a_fold_chooses_by_its_own_validation_patients_and_passes_over_a_failed_point(sweep):
    (row,) = sweep('select = "val_auc"\nfolds = 2\n[grid]\nepochs = [13, 2]')["rows"]
    assert [(run["fold"], run["point"]) for run in row["runs"]] == [(1, {"epochs": 13}), (2, {"epochs": 2})]


def test_a_selected_row_is_described_and_marked_by_the_point_that_was_chosen(sweep, monkeypatch):
    monkeypatch.setattr(
        "retinacast.experiments.sweeps.results._merit",
        lambda run, select: run.settings.sees_future + (run.settings.image_encoder == "linear"),
    )
    grid = 'image_encoder = ["multiscale", "linear"]\nsees_future = [false, true]'
    (row,) = sweep(f'select = "val_loss"\n[settings]\npreset = "small"\n[grid]\n{grid}')["rows"]
    assert (row["name"], row["encoder"], row["sees_future"]) == ("base (SEES THE FUTURE)", "linear", True)


def test_rows_that_would_draw_other_test_patients_need_folds(sweep, small_cohort, tmp_path):
    rows = rows_from(small_cohort)
    rows = [row | {"iop": "high"} if row["patient_id"] == rows[0]["patient_id"] else row for row in rows]
    write_csv(table := tmp_path / "visits.csv", list(rows[0]), rows)
    text = 'differences = ["auc"]\n[rows]\na = {}\nb = { covariates = ["iop"] }'
    given = {"data": table, "options": retinacast.TableOptions(skip_bad_rows=True)}
    with pytest.raises(InputError, match="not be tested on the same patients"):
        sweep(text, **given)
    assert sweep(f"folds = 2\n{text}", **given)["differences"]
    assert sweep(text)["differences"]


def test_a_table_that_is_edited_during_a_sweep_is_not_trained_on_under_the_old_name(
    sweep, trained, small_cohort, tmp_path, monkeypatch
):
    rows = rows_from(small_cohort)
    write_csv(table := tmp_path / "visits.csv", list(rows[0]), rows)
    sweep("seeds = [0]", data=table)
    shutil.rmtree(trained[0].run.folder)
    write_csv(table, list(rows[0]), rows[:-1])
    with monkeypatch.context() as patch, pytest.raises(InputError, match="changed during the sweep"):
        patch.setattr("os.dup2", lambda *_: None)  # A worker sends its output to the run's log.
        work(trained[0])
    assert not trained[0].run.folder.exists()


def test_a_grid_without_select_shows_validation_scores_too(sweep, tmp_path):
    sweep(GRID)
    little, much = read_rows(tmp_path / "mine" / "table.csv")
    assert float(little["auc_mean"]) > float(much["auc_mean"])
    assert float(little["val_auc_mean"]) < float(much["val_auc_mean"])
    assert "## The grid, on validation patients" in (tmp_path / "mine" / "table.md").read_text("utf-8")


DIFFERENCES = f"""
    title = "100% of α & β?"
    seeds = [0, 1, 2]
    differences = ["auc", "brier"]
    [rows]
    ours = {{ dropout = 0.2 }}
    "{NAME}" = {{ dropout = 0.5 }}
    better = {{ dropout = 0.0 }}
    level = {{ dropout = 0.2, epochs = 2 }}
    """


def test_differences_have_their_verdicts_a_file_and_a_forest_plot(sweep, tmp_path):
    results, folder = sweep(DIFFERENCES), tmp_path / "mine"
    worse, *_ = rows = read_rows(folder / "differences.csv")
    assert (list(worse)[:5], len(rows)) == (["row", "metric", "difference", "low", "high"], 6)
    ours, theirs = (row["scores"]["auc"]["mean"] for row in results["rows"][:2])
    assert float(worse["difference"]) == pytest.approx(ours - theirs)
    assert [note for note in results["notes"] if note.startswith("By AUC")] == [
        f"By AUC, the first row is ahead of: {NAME}.",
        "By AUC, the first row is behind: better.",
        "By AUC, the first row is not clearly different from: level.",
    ]
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF") and (folder / "figure.png").is_file()
    notes, latex = ((folder / name).read_text("utf-8") for name in ("notes.txt", "table.tex"))
    assert "Between seeds, the split, the first weights" in notes
    assert ("medical device" in notes, "medical device" in latex, "(simulated)" in latex) == (
        True,
        False,
        True,
    )


def test_the_forest_plot_fills_clear_differences_and_says_which_side_is_better(sweep):
    figures._forest(figure := Figure(), results := sweep(DIFFERENCES))
    for axes, metric in zip(figure.axes, results["differences"][::3], strict=True):
        more_is_better = results["columns"][metric["metric"]]["sign"] > 0
        assert axes.get_xlabel().startswith("←") == more_is_better
    dots = [line for line in figure.axes[0].lines if line.get_marker() == "o"]
    assert [dot.get_markerfacecolor() == "white" for dot in dots] == [False, False, True]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_the_latex_tables_and_the_figure_compile(sweep, tmp_path):
    sweep(DIFFERENCES)
    (tmp_path / "mine" / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}"
        r"\begin{document}\input{table}\noindent\includegraphics[width=\linewidth]{figure.pdf}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    finished = subprocess.run(command, cwd=tmp_path / "mine", capture_output=True, errors="replace")
    assert (finished.returncode, "Overfull" in finished.stdout) == (0, False), finished.stdout


def test_the_history_cohort_can_have_measured_cups_in_place_of_photographs(sweep, trained):
    settings = '[settings]\nimage_encoder = "none"\ncovariates = ["cup"]'
    results = sweep(
        f'simulated = {{ scenario = "history", eyes = 20, photographs = false }}\n{settings}', data=None
    )
    rows = read_rows(trained[0].table)
    assert (len(rows), results["simulated"]) == (120, True)
    assert all(0 < float(row["cup"]) < 1 and "image" not in row for row in rows)


def test_each_simulated_cohort_is_made_once_with_one_split(sweep, trained):
    for eyes in (8, 9, 8):
        sweep(f'simulated = {{ scenario = "history", eyes = {eyes}, image_size = 96 }}', data=None)
    assert [len(read_rows(job.table)) for job in trained] == [48, 54]
    assert {row["split"] for row in read_rows(trained[0].table)} == {"train", "validation", "test"}
