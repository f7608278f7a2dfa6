"""Sweeps that train. Most use the controls, which are quickest to."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

import retinacast
from retinacast.captioning.metrics import has_wordnet
from retinacast.data.sources import read_visits
from tests.cohorts import free_port, read_rows, rows_from

pytestmark = pytest.mark.slow
NAME = "=1+1 & <b>50%_|"
EXPERIMENT = f"""
seeds = [0, 1]
[settings]
model = "carry-forward"
[rows]
"{NAME}" = {{}}
"the same" = {{ epochs = 1 }}
[grid]
test_share = [0.3]
[paper]
source = "a made-up table"
rows."the same, test_share = 0.3".accuracy = [89.5, 0.8]
"""


def trainings(out):
    return sum(log.read_text().count("Training ") for log in out.glob("jobs/*/log.txt"))


def test_a_table_over_seeds_with_each_configuration_trained_once_and_a_failure_reported(
    small_cohort, tmp_path, program
):
    (mine := tmp_path / "mine.toml").write_text(EXPERIMENT)
    out = tmp_path / "out"
    status, printed = program("sweep", mine, "--data", small_cohort, "--out", out)
    assert (status, trainings(out)) == (0, 2)
    assert "paper 89.5 ± 0.8" in " ".join(printed.split())

    accuracies = []
    for run in map(retinacast.Run.open, out.glob("runs/*")):
        eyes = [eye.visits for eye in run.training_records() if eye.split == "test"]
        accuracies.append(100 * np.mean([a.label == b.label for v in eyes for a, b in pairwise(v)]))
    first, second = read_rows(out / "mine" / "table.csv")
    assert float(first["accuracy_mean"]) == pytest.approx(statistics.mean(accuracies))
    assert float(first["accuracy_sd"]) == pytest.approx(statistics.stdev(accuracies))
    assert (first["row"], first["paper_accuracy"], second["paper_accuracy"]) == (
        f"'{NAME}, test_share = 0.3",
        "",
        "89.5",
    )
    markdown, latex = ((out / "mine" / f"table.{kind}").read_text() for kind in ("md", "tex"))
    assert r"| =1+1 \& \<b\>50%\_\|, test_share = 0.3 |" in markdown
    assert r"=1+1 \& \textless{}b\textgreater{}50\%\_\textbar{}" in latex
    assert f"{statistics.mean(accuracies):.1f} $\\pm$ {statistics.stdev(accuracies):.1f}" in latex
    for text in (markdown, latex, first["notes"]):
        assert "visits.csv (simulated). Preset: default. Seeds: 0, 1." in text
        assert "can't be compared with the paper's" in text

    # The scores that a deleted run left must not pass for its successor's.
    (stale := next(out.glob("jobs/*/visits-1.json")).with_name("clips-1.json")).write_text('{"scores": {}}')
    shutil.rmtree(out / "runs" / stale.parent.name)
    assert program("sweep", mine, "--data", small_cohort, "--out", out)[0] == 0
    assert not stale.exists()

    # Another table shares those runs. With no patient to test on, its other row fails.
    (tmp_path / "other.toml").write_text(
        '[settings]\nmodel = "carry-forward"\n[grid]\ntest_share = [0.0, 0.3]'
    )
    status, printed = program("sweep", tmp_path / "other.toml", "--data", small_cohort, "--out", out)
    assert (status, trainings(out)) == (1, 4)
    assert "test_share = 0, seed 0, FAILED and is left out: There is nothing to score" in printed
    assert [row["seeds"] for row in read_rows(out / "other" / "table.csv")] == ["", "0"]
    assert Image.open(out / "other" / "figure.png").width > 1000

    states = [
        run["state"]
        for run in retinacast.sweep(mine, out, data=small_cohort, seeds=[1, 2], dry_run=True)["runs"]
    ]
    assert states == ["finished", "to train", "finished", "shares a training"]


def test_on_dask_every_run_finishes_once_though_a_worker_is_killed(small_cohort, tmp_path):
    distributed = pytest.importorskip("distributed")
    (mine := tmp_path / "mine.toml").write_text('seeds = [0, 1, 2]\n[settings]\nmodel = "carry-forward"')
    port, out, dask = free_port(), tmp_path / "out", [sys.executable, "-m", "dask"]
    address, local = (
        f"tcp://127.0.0.1:{port}",
        ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )

    def start(*command):
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL, start_new_session=True)

    started = [start(*dask, "scheduler", "--port", str(port), *local)]
    started += [start(*dask, "worker", address, "--nthreads", "1", "--no-nanny", *local) for _ in range(2)]
    try:
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        command = ["sweep", mine, "--data", small_cohort, "--out", out, "--scheduler", address]
        started.append(sweep := start(sys.executable, "-m", "retinacast", *command))
        while trainings(out) < 2 and sweep.poll() is None:
            time.sleep(0.05)
        assert not list(out.glob("runs/*/run.json"))
        os.killpg(started[1].pid, signal.SIGKILL)  # With its training, as when a machine is lost.
        assert sweep.wait(timeout=400) == 0
    finally:
        for process in started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    assert json.loads((out / "mine" / "results.json").read_text())["rows"][0]["seeds"] == [0, 1, 2]
    assert [log.read_text().count("Finished in") for log in out.glob("jobs/*/log.txt")] == [1, 1, 1]
    assert trainings(out) == 4  # The killed one began twice.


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

    if has_wordnet():  # Scores from before it was installed are made again.
        scores = next(tmp_path.glob("jobs/*/captions-*.json"))
        whole, saved = (json.loads(scores.read_text()) for _ in range(2))
        saved["scores"]["meteor_2005"]["value"] = None
        scores.write_text(json.dumps(saved))
        retinacast.sweep("caption-fig3", tmp_path, **options)
        assert (json.loads(scores.read_text()), trainings(tmp_path)) == (whole, 1)
