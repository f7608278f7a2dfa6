import functools
import json

import pytest

from retinacast.experiments import caption_comparison
from retinacast.experiments.caption_comparison import advantage, main
from retinacast.reporting.bootstrap import Estimate
from tests.caption_tables import TINY, narrow_vgg_weights, write_caption_table
from tests.tiny_gpt2 import write_tiny_gpt2


def test_glove_is_skipped_without_vectors_and_added_without_retraining_the_rest(
    tmp_path, capsys, monkeypatch
):
    quick = functools.partial(caption_comparison.score_captions, meteor=False)
    monkeypatch.setattr(caption_comparison, "score_captions", quick)
    two = {name: caption_comparison.VARIANTS[name] for name in ("gpt2", "glove")}
    monkeypatch.setattr(caption_comparison, "VARIANTS", two)
    settings = TINY | {"reinforcement": 8, "max_words": 9, "gpt2_weights": write_tiny_gpt2(tmp_path / "gpt2")}
    settings |= narrow_vgg_weights(tmp_path, monkeypatch)
    arguments = [str(write_caption_table(tmp_path)), "--out", str(tmp_path / "out"), "--preset", "small"]
    arguments += [f"--set={name}={value}" for name, value in settings.items()]

    main(arguments)
    assert "GloVe was skipped" in capsys.readouterr().out
    trained = (tmp_path / "out/gpt2/model.keras").stat().st_mtime_ns
    (tmp_path / "glove.txt").write_text("drusen 1 0\nexudates 0 1\n")
    main([*arguments, "--glove", str(tmp_path / "glove.txt")])

    assert (tmp_path / "out/gpt2/model.keras").stat().st_mtime_ns == trained
    rows = json.loads((tmp_path / "out/comparison.json").read_text())["rows"]
    assert {"GPT-2, 1 beam", "GloVe, 3 beams", "GPT-2, 3 beams, images shuffled"} < rows.keys()
    # The neighbour has the right colour and finding, and lacks only "today": 8 words of 9, by Eq. 14.
    rouge = (1 + 1.2**2) * (8 / 9) / (8 / 9 + 1.2**2)
    assert rows["Commonest for the keywords"]["scores"]["rouge_l"]["value"] < rouge
    assert rows["Nearest neighbour"]["scores"]["rouge_l"]["value"] == pytest.approx(rouge)


def test_an_advantage_is_claimed_only_where_its_interval_excludes_zero():
    assert advantage(Estimate(0.2, 0.1, 0.3)) == "GPT-2 is ahead"
    assert advantage(Estimate(-0.2, -0.3, -0.1)) == "GPT-2 is behind"
    assert advantage(Estimate(0.2, -0.1, 0.3)) == advantage(Estimate(0.2)) == "no clear difference"


def test_a_missing_glove_file_stops_it_before_any_training(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["table.csv", "--out", str(tmp_path / "out"), "--glove", str(tmp_path / "absent.txt")])
    assert "absent.txt is not a file" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
