"""Sweeps that train, each as few and as small models as will do."""

import json
import os
import shutil
import subprocess
import time

import pytest

import retinacast
from retinacast.captioning.controls import CONTROLS
from retinacast.data.sources import read_visits
from retinacast.experiments.sweeps.experiment import find
from tests.caption_tables import TINY, write_caption_table
from tests.cohorts import QUICK, RETINACAST, flags, read_rows, rows_from

pytestmark = pytest.mark.slow


def trainings(out):
    return sum(log.read_text().count("Training ") for log in out.glob("jobs/*/log.txt"))


def test_a_sweeps_scores_are_evaluates_and_a_failed_run_stops_no_other(small_cohort, tmp_path, program):
    (mine := tmp_path / "mine.toml").write_text(
        '[settings]\nmodel = "carry-forward"\n[grid]\ntest_share = [0.0, 0.3]'
    )
    status, printed = program("sweep", mine, "--data", small_cohort, "--out", tmp_path, "--processes", 1)
    assert (status, trainings(tmp_path)) == (1, 2)
    assert "test_share = 0, seed 0, FAILED and is left out: There is nothing to score" in printed

    _, row = json.loads((tmp_path / "mine" / "results.json").read_text())["rows"]
    metrics = retinacast.evaluate(tmp_path / "runs" / row["runs"][0]["run"], out=tmp_path / "report")
    for name in ("accuracy", "auc"):
        expected = [100 * metrics["all"]["scores"][name][end] for end in ("value", "low", "high")]
        assert [row["scores"][name][end] for end in ("mean", "low", "high")] == pytest.approx(expected)


def test_folds_of_a_study_are_ordinary_runs_whose_time_and_disk_a_dry_run_estimates(small_cohort, tmp_path):
    (mine := tmp_path / "mine.toml").write_text(
        find("time-mechanisms").read_text().replace("folds = 5", "folds = 2")
    )
    options = {"data": small_cohort, "rows": "GLIM-Net", "processes": 1, "epochs": 2, **QUICK}
    dry = retinacast.sweep(mine, out := tmp_path / "out", dry_run=True, **options)
    assert [run["fold"] for run in dry["runs"] if run["state"] == "to train"] == [1, 2]
    assert dry["estimate"]["minutes"] > 0 and not out.exists()

    first, *_ = retinacast.sweep(mine, out, **options)["rows"]
    size = sum(path.stat().st_size for path in out.glob("[rj]*/**/*") if path.is_file())
    assert 0.5 < dry["estimate"]["megabytes"] * 1e6 / size < 2
    runs = [retinacast.Run.open(out / "runs" / run["run"]) for run in first["runs"]]
    tested = [sorted(patient for patient, split in run.patients.items() if split == "test") for run in runs]
    assert sorted(tested[0] + tested[1]) == sorted(runs[0].patients)
    rows = read_rows(out / "mine" / "predictions.csv")
    assert [sorted({row["patient_id"] for row in rows if row["fold"] == fold}) for fold in "12"] == tested
    assert len(first["runs"][0]["time_matrix"]["layers"]) == 3 and (out / "mine" / "figure.pdf").is_file()


def test_a_killed_sweep_resumes_on_dask_and_gives_the_run_of_a_process_that_did_another_first(
    small_cohort, tmp_path
):
    distributed = pytest.importorskip("distributed")
    (mine := tmp_path / "mine.toml").write_text(
        "figure = 'training-curves'\n[settings]\nepochs = 30\npatience = 0"
    )
    killed, whole = tmp_path / "killed", tmp_path / "whole"
    command = [*RETINACAST, "sweep", mine, "--data", small_cohort, "--out", killed, *flags(QUICK)]
    with subprocess.Popen(command) as sweep:
        while not any(" 3/30" in log.read_text() for log in killed.glob("jobs/*/log.txt")):
            assert sweep.poll() is None
            time.sleep(0.02)
        sweep.kill()
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "processes": False}
    with distributed.LocalCluster(n_workers=1, **local) as cluster:
        resumed = retinacast.sweep(
            mine, killed, data=small_cohort, scheduler=cluster.scheduler_address, **QUICK
        )
    (log,) = killed.glob("jobs/*/log.txt")
    assert (trainings(killed), log.read_text().count(" 3/30")) == (2, 1)

    second = retinacast.sweep(mine, whole, data=small_cohort, seeds=[1, 0], processes=1, **QUICK)
    runs = [retinacast.Run.open(out / "runs" / log.parent.name) for out in (killed, whole)]
    assert runs[0].history == runs[1].history == resumed["rows"][0]["runs"][0]["history"]
    assert (killed / "mine" / "figure.pdf").is_file()
    assert resumed["rows"][0]["scores"]["auc"]["mean"] == second["rows"][0]["scores"]["auc"]["values"][1]


def test_table_8_and_figure_6_by_the_papers_protocol_on_a_folder_laid_out_as_sigf(small_cohort, tmp_path):
    eyes, sigf = read_visits(small_cohort).records, tmp_path / "sigf"
    patients = sorted(
        {eye.patient_id for eye in eyes}, key=lambda p: any(e.converts for e in eyes if e.patient_id == p)
    )
    splits = {patient: ("train", "validation", "test")[n % 3] for n, patient in enumerate(patients)}
    for eye in eyes:
        name, part = f"{eye.patient_id}_{eye.eye}", sigf / splits[eye.patient_id]
        (part / "image" / name).mkdir(parents=True)
        (part / "label").mkdir(exist_ok=True)
        (part / "label" / f"{name}.txt").write_text("".join(f"{visit.label}\n" for visit in eye.visits))
        for visit in eye.visits:
            shutil.copy(
                visit.photograph.path,
                part / "image" / name / f"{eye.patient_id}_{visit.date:%Y_%m_%d}_{eye.eye}.JPG",
            )
    smaller = {
        "image_encoder": "linear",
        "image_size": 16,
        "d_model": 16,
        "encoder_layers": 1,
        "decoder_layers": 1,
    }
    options = {"data": sigf, "preset": "paper", "seeds": [0], "epochs": 6, "stage_epochs": 1, **smaller}
    table, figure = (
        retinacast.sweep(name, tmp_path / "out", **options) for name in ("glim-table8", "glim-fig6")
    )

    test = [eye.visits for eye in eyes if splits[eye.patient_id] == "test"]
    for row, target in zip(table["rows"], (4, 4, 5), strict=True):
        labels = [visits[start + target].label for visits in test for start in range(len(visits) - 5)]
        assert [(run["scored"], run["positive"]) for run in row["runs"]] == [(len(labels), sum(labels))]
        assert row["threshold"] == "half"
    assert trainings(tmp_path / "out") == 2
    run = retinacast.Run.open(tmp_path / "out" / "runs" / figure["rows"][0]["runs"][0]["run"])
    assert run.patients == splits
    assert [entry["stage"] for entry in run.history] == [1, 2, 3, 4, 5, 6]
    changes = figure["rows"][0]["runs"][0]["changes"]
    assert (changes["positive"]["clips"], changes["positive"]["change"][0]) == (sum(labels), 0)
    assert "compared" not in " ".join(table["notes"])
    assert (tmp_path / "out" / "glim-fig6" / "figure.png").is_file()


def test_figure_3_by_the_papers_protocol_on_a_folder_laid_out_as_deepeyenet(small_cohort, tmp_path):
    rows, folder = rows_from(small_cohort.with_name("captions.csv")), tmp_path / "DeepEyeNet"
    (folder / "eyenet0420").mkdir(parents=True)
    for split, part in (("train", rows[:20]), ("valid", rows[20:26]), ("test", rows[26:])):
        images = [os.path.relpath(shutil.copy(row["image"], folder / "eyenet0420"), folder) for row in part]
        entries = [
            {i: {"keywords": r["keywords"], "clinical-description": r["description"]}}
            for i, r in zip(images, part, strict=True)
        ]
        (folder / f"DeepEyeNet_{split}.json").write_text(json.dumps(entries))
    # VGG and GPT-2 are stood in for, to spare their downloads.
    options = {"data": folder, "preset": "paper", "image_encoder": "none", "gpt2_weights": ""}
    results = retinacast.sweep("caption-fig3", tmp_path, **options)

    (run,) = results["rows"][0]["runs"]
    assert run["scored"] == len(rows[26:])
    assert {example["reference"] for example in run["examples"]} <= {row["description"] for row in rows[26:]}
    settings = retinacast.Run.open(tmp_path / "runs" / run["run"]).settings
    assert (settings.epochs, settings.batch_size, settings.text) == (2, 64, "letters")
    assert (tmp_path / "caption-fig3" / "figure.png").is_file()


def test_a_captioner_beside_its_controls_with_paired_differences(tmp_path, capsys):
    options = {"data": write_caption_table(tmp_path), "preset": "small", "max_words": 9, **TINY}
    results = retinacast.sweep(
        "caption-odir", tmp_path / "out", rows=["GPT-2, 3 beams", "GPT-2, 1 beam"], **options
    )
    assert "GloVe, 3 beams; GloVe, 1 beam were skipped: GloVe's vectors are needed" in capsys.readouterr().out
    assert trainings(tmp_path / "out") == 1
    ours, one_beam, *controls = (row for row in results["rows"] if row["seeds"])
    assert [row["name"].lower() for row in controls] == [
        f"control: {title.lower()}" for title in CONTROLS.values()
    ]
    differences = {(each["row"], each["metric"]): each["difference"] for each in results["differences"]}
    for other in (one_beam, *controls):
        lead = ours["scores"]["cider"]["mean"] - other["scores"]["cider"]["mean"]
        assert differences[other["name"], "cider"] == pytest.approx(lead)
    assert json.loads((tmp_path / "out" / "caption-odir" / "results.json").read_text()) == results
