import re

import pytest

from retinacast.experiments.studies import caption_checks
from tests.caption_tables import TINY_ATTENTION


@pytest.mark.slow
def test_the_study_measures_attention_and_names_a_finding_that_training_never_showed(tmp_path, monkeypatch):
    monkeypatch.setattr(caption_checks, "_EYES", 100)
    monkeypatch.setattr(caption_checks, "_NEW_EYES_OF_A_KIND", 2)
    settings = TINY_ATTENTION | {"epochs": 3, "min_epoch_examples": 512, "learning_rate": 0.02}
    attention, named = caption_checks.report(tmp_path, {"preset": "small", **settings})

    assert "exudates" not in (tmp_path / "run" / "vocabulary.json").read_text()
    assert list(attention) == ["drusen", "haemorrhages"]
    for on_lesions, even, near, even_near in attention.values():
        assert 0 < on_lesions < near < 1 and 0 < even < even_near < 0.5
    assert named["hard exudates"] == (1, 0, "hard exudates.")
    share, confidence, draft = named["drusen"]
    assert share == 1 and confidence > 0.5 and re.search(r"eye of .* soft drusen", draft)
