"""Small cohorts and quick settings for the forecasters' tests."""

import csv
import socket
import subprocess
import sys
from functools import partialmethod
from pathlib import Path
from unittest import mock

from retinacast.data.records import EyeHistory, Photograph, Visit
from retinacast.models import SequenceModel
from retinacast.runs.facts import ForecasterFacts

# The linear image embedding is traced in a fraction of the time of the convolutional one.
QUICK = {"preset": "small", "image_encoder": "linear", "image_size": 16, "d_model": 16, "feed_forward": 16}
UNCALIBRATED = ForecasterFacts(horizon_months=(1, 60), calibration=None)
RETINACAST = [sys.executable, "-m", "retinacast"]
# A decorator for tests that train for a few steps and are not about the step, which takes longer to trace.
eagerly = mock.patch.object(SequenceModel, "compile", partialmethod(SequenceModel.compile, run_eagerly=True))


def eye_of(labels, months=None, patient="1"):
    """An eye with a photograph, which need not exist, at each visit."""
    months = months or [12.0 * n for n in range(len(labels))]
    photographs = [Photograph(Path(f"{patient}-{n}.jpg")) for n in range(len(labels))]
    return EyeHistory(patient, "OD", tuple(map(Visit, months, photographs, labels)))


def flags(settings):
    """Settings as they are typed."""
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def run_program(*arguments, **keywords):
    return subprocess.run([*RETINACAST, *map(str, arguments)], capture_output=True, text=True, **keywords)


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def rows_from(table):
    """A table's rows with full image paths, ready to be changed and written elsewhere."""
    return [{**row, "image": str(table.parent / row["image"])} for row in read_rows(table)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
