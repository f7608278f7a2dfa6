"""Notes on visits that can be read, but may not be what was meant."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from retinacast.data.records import EyeHistory, Visit
from retinacast.data.tables.columns import plain_header
from retinacast.data.tables.missing_codes import missing_codes
from retinacast.data.tables.table import counted, quoted, some

_NEARLY_A_NUMBER = re.compile(r"\W*\d[\d.,]*\W*")
_FIXED_FOR_LIFE = {"sex", "gender", "dob", "dateofbirth", "birthdate", "birthyear", "yearofbirth"}


def reverts(eye: EyeHistory) -> bool:
    """Whether a positive label is followed, at any later visit, by a negative one."""
    labels = [visit.label for visit in eye.visits]
    return 1 in labels and 0 in labels[labels.index(1) :]


def doubts(eyes: Sequence[EyeHistory], further_columns: Iterable[str]) -> Iterator[str]:
    """`eyes` are in order of patient."""
    if reverting := [f"{quoted(eye.patient_id)} {eye.eye}" for eye in eyes if reverts(eye)]:
        yield (
            f"A positive label is followed by a negative one in {counted(len(reverting), 'eye')}: "
            f"{some(reverting)}. The labels are used as they are."
        )
    visits = [visit for eye in eyes for visit in eye.visits]
    for name in further_columns:
        filled = [visit for visit in visits if name in visit.columns]
        numeric = [visit for visit in filled if name in visit.covariates]
        # A cell such as ">21" or "(3.5)" has no one value, so it stays text and can't serve as a covariate.
        texts = [visit for visit in filled if name not in visit.covariates]
        nearly_numbers = all(_NEARLY_A_NUMBER.fullmatch(visit.columns[name]) for visit in texts)
        if texts and numeric and (len(numeric) >= len(texts) or nearly_numbers):
            yield f"{quoted(name)} holds numbers, except in {_cells(texts, name)}."
        if codes := missing_codes(visit.covariates[name] for visit in numeric):
            coded = (visit for visit in numeric if visit.covariates[name] in codes)
            yield (
                f"{quoted(name)} seems to have codes for a missing value: {_cells(coded, name)}. "
                "They are read as real values. If they mean unknown, leave these cells blank."
            )
        if plain_header(name) in _FIXED_FOR_LIFE and (mixed := _patients_who_vary(eyes, name)):
            yield f"{quoted(name)} differs between the visits of {some(mixed)}. Do two patients share an id?"


def _cells(visits: Iterable[Visit], name: str) -> str:
    return some(f"{visit.origin.rpartition(', ')[2]} ({quoted(visit.columns[name])})" for visit in visits)


def _patients_who_vary(eyes: Sequence[EyeHistory], name: str) -> list[str]:
    return [
        quoted(patient)
        for patient, own in itertools.groupby(eyes, lambda eye: eye.patient_id)
        if len({v.columns[name].casefold() for eye in own for v in eye.visits if name in v.columns}) > 1
    ]
