"""What the benchmark measures, though not how long that takes."""

import pytest

from retinacast.errors import InputError
from retinacast.experiments.benchmark import Timings, main, timed_training, write_clips


def test_a_step_is_the_quickest_after_the_first_however_many_keras_runs_at_once():
    one_by_one = Timings([(0, 5.0), (1, 6.0), (2, 9.0), (3, 11.0)], [], 0)
    in_fours = Timings([(0, 5.0), (4, 26.0), (8, 38.0), (12, 46.0)], [], 0)
    assert (one_by_one.step_seconds, one_by_one.first_step_seconds) == (2, 6)
    assert (in_fours.step_seconds, in_fours.first_step_seconds) == (2, 20)


@pytest.mark.slow
def test_thirteen_whole_batches_of_the_paper_preset_are_timed(tmp_path):
    tiny = {"image_encoder": "linear", "image_size": 16, "d_model": 16, "encoder_layers": 1}
    timings = timed_training(write_clips(tmp_path, 96), preset="paper", epochs=1, decoder_layers=1, **tiny)
    numbers, starts = zip(*timings.steps, strict=True)
    assert (numbers[0], numbers[-1], len(timings.epoch_starts)) == (0, 12, 1)
    assert timings.epoch_starts[0] < starts[0] and list(starts) == sorted(starts)
    assert 0.1 < timings.peak_gigabytes < 100


def test_a_misspelt_part_is_named_before_anything_is_measured():
    with pytest.raises(InputError, match="Did you mean 'step'"):
        main(["sweep", "stepp"])
