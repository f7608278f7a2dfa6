import re

import pytest

import retinacast
from retinacast.experiments.studies import simulated_checks
from tests.cohorts import eagerly, read_rows


@pytest.mark.slow
@eagerly
def test_the_study_reports_the_risks_that_evaluate_scores_and_a_share_of_the_map(tmp_path, capsys):
    simulated_checks.report(tmp_path, {"epochs": 1, "image_size": 32, "d_model": 16, "cnn_blocks": 2}, 24)
    printed = capsys.readouterr().out
    metrics = retinacast.evaluate(tmp_path / "run", out=tmp_path / "scores", months=12)
    line = next(line for line in printed.splitlines() if re.search(r"calibrated\W+all\W+\d", line))
    assert f" {len(read_rows(tmp_path / 'scores' / 'predictions.csv'))} " in line
    assert f"{metrics['mean_risk']['value']:.3f}" in line
    on_disc, even = map(int, re.findall(r"(\d+)%", printed.split("Grad-CAM")[-1])[-2:])
    assert 0 <= on_disc <= 100 and 10 < even < 40
