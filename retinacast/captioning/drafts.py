"""From a saved run and a photograph, or a table of them, to captions."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from retinacast.console import remark
from retinacast.data.photographs.inspection import inspect_photographs
from retinacast.data.photographs.reading import SUFFIXES
from retinacast.data.records import CaptionExample, Photograph
from retinacast.data.sources import Source, path_of, read_captions, source_name
from retinacast.data.tables import cells
from retinacast.data.tables.options import TableOptions
from retinacast.data.tables.reading import announce
from retinacast.data.tables.table import MAX_KEYWORD_CHARACTERS
from retinacast.errors import InputError
from retinacast.files import write_csv
from retinacast.outputs import Outputs
from retinacast.runs import Run
from retinacast.runs.run import files_read
from retinacast.settings import CaptionerSettings

MAX_BEAMS = 100
_COLUMNS = ("image", "caption", "confidence", "keywords", "flags")


@dataclass(frozen=True)
class Caption:
    """A draft description of one photograph. An unusable photograph has no `text` and no `confidence`.

    `confidence` is the geometric mean of the probabilities that the model gave its words, lowered for
    keywords' words that it lacks. It ranks a model's captions, and is not the chance that one is right.
    """

    image: str
    keywords: str
    text: str
    confidence: float | None
    flags: tuple[str, ...] = ()

    def as_row(self) -> dict[str, Any]:
        confidence = None if self.confidence is None else round(self.confidence, 4)
        cells = self.image, self.text, confidence, self.keywords, "; ".join(self.flags)
        return dict(zip(_COLUMNS, cells, strict=True))


def caption(
    run: Run | Path | str,
    source: Source,
    out: Path | str | None = None,
    *,
    keywords: str | None = None,
    age: int | str | None = None,
    sex: str | None = None,
    eye: str | None = None,
    beams: int = 3,
    require_keywords: bool = False,
    options: TableOptions | None = None,
    overwrite: bool = False,
) -> list[Caption]:
    """A draft description of one photograph, or of each row of a caption table, written to `out` if given.

    `keywords`, `age`, `sex` and `eye` are for one photograph; a table has columns for them. The model never
    guesses the last three: where they are not given, the text has a blank such as "[age]".
    A keyword that the model has not learnt stands as typed. `require_keywords` asks that of all.
    """
    run = run if isinstance(run, Run) else Run.open(run)
    if not isinstance(run.settings, CaptionerSettings):
        raise InputError(f"{run.folder} holds a forecaster. Use `retinacast forecast` with it.")
    check_beams(beams)
    path, name = path_of(source), Path(out or "").name
    outputs = (
        None if out is None else Outputs.for_table(Path(out), "caption", files_read(source, run), overwrite)
    )
    record = {"keywords": keywords, "age": age, "sex": sex, "eye": eye}
    given = {name: str(value).strip() for name, value in record.items() if value is not None}

    if path and _is_photograph(path):
        if options not in (None, TableOptions(), TableOptions(trust_photographs=True)):
            raise InputError(f"{path} is a photograph, so the options for reading a table do not apply.")
        examples = [_example(path, given)]
    elif given and (path is None or path.exists()):
        raise InputError(
            f"--{next(iter(given))} is for one photograph, and {source_name(source)} is not one. "
            "A table gives keywords, age, sex and eye in columns of those names."
        )
    else:
        reading = read_captions(source, options, need_descriptions=False)
        announce(reading, outputs)
        examples = list(reading.records)

    if run.settings.holds_training_text:
        remark("Warning: This run holds training text, so its drafts can have other patients' details.")
    model = run.model  # This imports TensorFlow, which a mistake above should not wait for.
    from retinacast.captioning.captioner import Captioner

    captioner = Captioner.from_run(run, model)
    captioner.trusts_photographs = bool(options and options.trust_photographs)
    captions = captioner.describe(examples, beams, require_keywords)
    if outputs:
        with outputs.writing(last=name) as staging:
            write_csv(staging / name, _COLUMNS, map(Caption.as_row, captions))
    return captions


def check_beams(beams: int) -> None:
    if not isinstance(beams, int) or not 1 <= beams <= MAX_BEAMS:
        raise InputError(f"--beams takes a whole number from 1 to {MAX_BEAMS}, but got {beams!r}.")


def _is_photograph(path: Path) -> bool:
    """By its suffix, or else by its content, since DICOM files often have no suffix."""
    return path.is_file() and (path.suffix.lower() in SUFFIXES or not inspect_photographs([path])[0].problem)


def _example(path: Path, given: dict[str, str]) -> CaptionExample:
    if problem := inspect_photographs([path])[0].problem:
        raise InputError(f"{path} {problem}.")
    try:
        keywords = cells.prose(given.get("keywords", ""), "keywords", MAX_KEYWORD_CHARACTERS)
        keywords.encode()
    except cells.CellError:
        raise InputError(f"--keywords takes at most {MAX_KEYWORD_CHARACTERS:,} characters.") from None
    except UnicodeEncodeError:
        raise InputError("--keywords is not UTF-8 text. Check the terminal's encoding.") from None
    readers = {
        "age": (cells.age, "years, from 0 to 125"),
        "sex": (cells.sex, "female or male"),
        "eye": (cells.eye_if_any, "OD or OS (or right or left)"),
    }
    record: dict[str, Any] = {}
    for name, (read, expected) in readers.items():
        try:
            record[name] = read(given.get(name, ""))
        except cells.CellError:
            raise InputError(f"--{name} takes {expected}, but got '{given[name]}'.") from None
    return CaptionExample(Photograph(path), keywords, **record)
