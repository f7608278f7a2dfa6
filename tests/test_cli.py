"""The program as a user meets it."""

import subprocess
import sys

import pytest

from tests.cohorts import read_rows, rows_from, run_program, write_rows


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["--version"], ["train", "--help"], ["train", "absent.csv"], ["summary", "glimm"]],
)
def test_help_and_mistakes_do_not_wait_for_tensorflow(arguments, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "retinacast", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path).stderr
    assert "typer" in imports
    assert "tensorflow" not in imports


@pytest.mark.slow
def test_forecast_prints_nothing_of_tensorflows(small_run, small_cohort, tmp_path, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
    result = run_program(
        "forecast", small_run.folder, small_cohort, "--months", "6,12", "--out", tmp_path / "f.csv"
    )
    assert (result.returncode, result.stderr) == (0, "")
    risks = [row["risk"] for row in read_rows(tmp_path / "f.csv")]
    assert len(risks) == 32 and any(risks)
    assert f"Wrote {sum(map(bool, risks))} risks" in result.stdout


@pytest.mark.parametrize(
    ("cells", "more", "named"),
    [
        ({"image": "lost.jpg"}, [], ["visits.csv", "row 4", "lost.jpg"]),
        ({"date": "soon"}, [], ["visits.csv", "row 4", "soon"]),
        ({"iop": "high"}, ["--set", "covariates=iop"], ["visits.csv", "row 4", "high"]),
        ({}, ["--set", "covariates=pressure"], ["pressure", "'age', 'iop'"]),
        ({}, ["--set", "epoch=3"], ["'epoch'"]),
        ({}, ["--set", "epochs"], ["KEY=VALUE"]),
        ({}, ["--config", "absent.toml"], ["absent.toml"]),
    ],
)
def test_a_mistake_is_named_before_any_training(program, small_cohort, tmp_path, cells, more, named):
    rows = rows_from(small_cohort)
    rows[2] |= cells
    status, printed = program(
        "train", write_rows(tmp_path / "visits.csv", rows), "--out", tmp_path / "run", *more
    )
    assert status == 2
    assert [word for word in named if word not in printed] == []
    assert not (tmp_path / "run").exists()


def test_a_table_of_one_class_is_refused(program, small_cohort, tmp_path):
    table = write_rows(tmp_path / "visits.csv", [{**row, "label": 0} for row in rows_from(small_cohort)])
    status, printed = program("train", table, "--out", tmp_path / "run")
    assert status == 2
    assert "positive" in printed
    assert not (tmp_path / "run").exists()


def test_the_summary_reads_like_figure_1(program):
    status, printed = program("summary", "glim", "--preset", "small")
    names = [line.split()[1] for line in printed.splitlines() if line.startswith("│ ")]
    parts = ["image_embedding", "encoder_input", "encoder_1", "decoder_1", "head", "risk"]
    assert status == 0
    assert [name for name in names if name in parts] == parts
    assert {"time_positional_encoding", "label_embedding"} < set(names)
