"""`reproduce`, with our tables replaced by two that need no training."""

import pytest

from retinacast.experiments.sweeps import reproduce

TABLE = """
protocol = "clips"
[rows]
"Theirs <b>" = { model = "carry-forward" }
"Ours" = { model = "always-negative" }
[paper]
source = "Table 9"
rows."Theirs <b>".auc = [%s]
"""


@pytest.mark.slow
def test_it_prints_the_cost_first_trains_the_papers_rows_once_and_ends_in_one_page(
    small_cohort, tmp_path, monkeypatch, program
):
    (tmp_path / "first.toml").write_text(TABLE % "87.6, 0.5")
    (tmp_path / "second.toml").write_text(TABLE % "65.4")
    (tmp_path / "broken.toml").write_text("[rows]\nA = { colour = 1 }")
    monkeypatch.setattr("retinacast.experiments.sweeps.experiment.PAPERS", tmp_path)
    monkeypatch.setattr(reproduce, "EXPERIMENTS", dict.fromkeys(("broken", "first", "second"), "sigf"))
    flags = "--sigf", small_cohort, "--out", tmp_path / "out", "--processes", 1

    assert "6 runs to train" in program("reproduce", *flags, "--all-rows", "--dry-run")[1]
    assert not (tmp_path / "out").exists()
    status, printed = program("reproduce", *flags)
    assert status == 1 and printed.index("3 runs to train") < printed.index("Theirs")
    assert len(list(tmp_path.glob("out/runs/*/run.json"))) == 3
    page = (tmp_path / "out" / reproduce.PAGE).read_text(encoding="utf-8")
    for text in ("87.6 ± 0.5", "65.4", "Theirs &lt;b&gt;", "broken was not run", "every run of six visits"):
        assert text in page
    assert "<th>Ours" not in page
