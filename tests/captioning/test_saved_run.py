"""A run saved in format 1, on simulated data. Users hold such runs, so it is never to be made again."""

import csv
from pathlib import Path

import pytest

from retinacast import caption

SAVED = Path(__file__).parents[1] / "fixtures" / "format-1" / "captioner"


def test_a_run_of_format_1_gives_the_captions_that_it_gave_when_saved():
    expected = list(csv.DictReader((SAVED / "expected.csv").read_text().splitlines()))
    captions = caption(SAVED / "run", SAVED / "table.csv")
    assert [draft.text for draft in captions] == [row["caption"] for row in expected]
    assert ["; ".join(draft.flags) for draft in captions] == [row["flags"] for row in expected]
    assert [draft.confidence for draft in captions] == pytest.approx(
        [float(row["confidence"]) for row in expected], abs=1e-3
    )
