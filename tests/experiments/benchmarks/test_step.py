"""What the benchmarks of the paper preset measure, though not how long that takes."""

import sys

import pytest

from retinacast.console import run_script
from retinacast.experiments.benchmarks import reuse, step
from retinacast.experiments.benchmarks.__main__ import main
from retinacast.experiments.benchmarks.timed_training import Steps

TINY = {"image_encoder": "linear", "image_size": 16, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}


def test_a_step_waits_only_for_a_batch_that_is_made_after_it_began():
    steps = Steps(began=[10.0, 12.0, 14.0], ready=[1.0, 2.0, 10.5, 11.0, 14.25])
    assert steps.waits().tolist() == [0.5, 0, 0.25]


@pytest.mark.slow
def test_seven_steps_of_twenty_photographs_are_timed(tmp_path):
    what = [figure.what for figure in step.measure(tmp_path, 100.0, **TINY)]
    assert (what[0], what[-1]) == ("Paper-size training step, best of 7", "Inference on 20 photographs")


@pytest.mark.slow
def test_one_new_visit_is_one_photograph_to_embed(tmp_path, monkeypatch):
    monkeypatch.setenv("RETINACAST_CACHE", "restored after the test")
    monkeypatch.setattr(reuse, "_EYES", 4)
    assert reuse.measure(tmp_path, **TINY)[-1].measured == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["stepp"], "Did you mean 'step'"), (["--against", "absent"], "not a checkout")],
)
def test_a_mistake_is_named_before_anything_is_measured(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmarks", *arguments])
    monkeypatch.setenv("RETINACAST_CACHE", "restored after the test")
    with pytest.raises(SystemExit, match="2"):
        run_script(main)
    assert message in capsys.readouterr().err
