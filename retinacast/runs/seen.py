"""Telling whether a run met a photograph in training, under whatever patient id or file name.

The digests are sorted and stand alone, so their file holds no id, label or order of visits.
"""

from collections.abc import Sequence
from pathlib import Path

from retinacast.data.photographs.inspection import inspect_photographs
from retinacast.data.records import CaptionExample, EyeHistory, Frame
from retinacast.runs.run import Run

DIGESTS = "photograph-digests.txt"
_HEX_DIGITS = 16


def digests_file(records: Sequence[EyeHistory | CaptionExample], earlier: bytes = b"") -> dict[str, bytes]:
    """The run's file, by name: the photographs of training and validation, and the `earlier` ones."""
    seen = set(earlier.decode().split()).union(
        *_digests([record for record in records if record.split != "test"])
    )
    return {DIGESTS: "".join(f"{digest}\n" for digest in sorted(seen)).encode()}


def digests_kept(run: Run | None) -> dict[str, bytes]:
    """A run's file, if it has one, for a run that goes on from its weights."""
    return {DIGESTS: run.file(DIGESTS).read_bytes()} if run and _has_digests(run) else {}


def _has_digests(run: Run) -> bool:
    return DIGESTS in run.manifest.files and (run.folder / DIGESTS).exists()


def seen_by_photograph(run: Run, records: Sequence[EyeHistory | CaptionExample]) -> list[bool] | None:
    """Whether each record has such a photograph. None for a run saved or shared without its digests."""
    if not _has_digests(run):
        return None
    seen = set(run.file(DIGESTS).read_text(encoding="ascii").split())
    return [bool(own & seen) for own in _digests(records)]


def _digests(records: Sequence[EyeHistory | CaptionExample]) -> list[set[str]]:
    """Unusable pictures are left out: a camera's black frame is the same file for every patient."""
    own = [_paths(record) for record in records]
    paths = [path for some in own for path in some]
    found = dict(zip(paths, inspect_photographs(paths), strict=True))
    return [{found[path].digest[:_HEX_DIGITS] for path in some if not found[path].flags} for some in own]


def _paths(record: EyeHistory | CaptionExample) -> list[Path]:
    photographs = record.photographs if isinstance(record, EyeHistory) else [record.photograph]
    return [photograph.path for photograph in photographs if not isinstance(photograph, Frame)]
