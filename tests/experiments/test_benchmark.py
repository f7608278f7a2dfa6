"""What the benchmark measures, though not how long that takes."""

import pytest

from retinacast.errors import InputError
from retinacast.experiments.benchmark import Timings, main, step_lines, timed_training, write_clips


def test_the_figures_of_a_step_follow_from_the_times_at_which_steps_ended():
    lines = step_lines(Timings([13.0, 16.0, 18.0, 20.5], [], 3.251), "float32", gflops=211)
    assert [figure for _, figure in lines] == ["2.00 s, 50% of that rate", "13 s", "3.25 GB"]


@pytest.mark.slow
def test_eight_whole_batches_of_the_paper_preset_are_timed(tmp_path):
    tiny = {"image_encoder": "linear", "image_size": 16, "d_model": 16, "encoder_layers": 1}
    timings = timed_training(write_clips(tmp_path, 96), preset="paper", epochs=1, decoder_layers=1, **tiny)
    ends = [0, *timings.step_ends, *timings.epoch_ends]
    assert (len(timings.step_ends), len(timings.epoch_ends), ends) == (8, 1, sorted(set(ends)))
    assert 0.1 < timings.peak_gigabytes < 100


def test_a_misspelt_part_is_named_before_anything_is_measured():
    with pytest.raises(InputError, match="Did you mean 'step'"):
        main(["sweep", "stepp"])
