"""What no command that uses a run may replace."""

import os
from pathlib import Path

from retinacast.runs.run import MANIFEST, Run


def inputs_of(run: Run) -> list[Path]:
    """The run's own files, present or not, and the table or folder that it was trained on."""
    own = [run.folder / name for name in (MANIFEST, *run.manifest.files, "model-card.md", "skipped-rows.csv")]
    tables = [Path(os.path.normpath(run.folder.absolute() / path)) for path in run.manifest.data.paths]
    return [*own, *tables]
