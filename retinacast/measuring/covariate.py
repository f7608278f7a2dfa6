"""The measured ratio as a covariate that needs no column."""

from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace

from retinacast.data.records import EyeHistory, Frame, Photograph, Visit
from retinacast.data.tables.columns import FurtherCells, plain_header
from retinacast.errors import InputError
from retinacast.measuring.photographs import measure_photographs
from retinacast.measuring.results import SHIPPED_WEIGHTS, WEIGHTS_FOLDER
from retinacast.runs.facts import ForecasterFacts, Measuring

VCDR = "vcdr"
LATEST = Measuring(weights=SHIPPED_WEIGHTS.stem)


def measured_ratios(photographs: Iterable[Photograph], how: Measuring = LATEST) -> dict[Photograph, float]:
    """The ratio of each photograph that has one."""
    weights = WEIGHTS_FOLDER / f"{how.weights}.keras"
    if not weights.is_file():
        raise InputError(f"This run measures discs with {how.weights}, which needs a newer retinacast.")
    distinct = [each for each in dict.fromkeys(photographs) if not isinstance(each, Frame)]
    ratios = (each.measurement.vcdr for each in measure_photographs(distinct, weights, how.trusted))
    return {each: ratio for each, ratio in zip(distinct, ratios, strict=True) if ratio is not None}


def needs_measuring(eyes: Sequence[EyeHistory], covariates: Sequence[str]) -> bool:
    """Whether the ratio is a covariate, and the table has photographs but no values of its own for it."""
    visits = [visit for eye in eyes for visit in eye.visits]
    return (
        VCDR in map(plain_header, covariates)
        and any(visit.photograph for visit in visits)
        and not any(VCDR in visit.columns or VCDR in visit.covariates for visit in visits)
    )


def with_measured_ratio(
    eyes: Sequence[EyeHistory], covariates: Sequence[str], how: Measuring = LATEST
) -> Sequence[EyeHistory]:
    """The eyes, with each photograph's ratio among its visit's covariates if `needs_measuring`."""
    if not needs_measuring(eyes, covariates):
        return eyes
    ratios = measured_ratios((photograph for eye in eyes for photograph in eye.photographs), how)

    def measured(visit: Visit) -> Visit:
        if visit.photograph is None or visit.photograph not in ratios:
            return visit
        # Like the table's own cells, it is found under a name in any case.
        ratio = FurtherCells({VCDR: ratios[visit.photograph]}, {VCDR: VCDR})
        return replace(visit, covariates=ChainMap(ratio, visit.covariates))  # type: ignore[arg-type]

    return [replace(eye, visits=tuple(map(measured, eye.visits))) for eye in eyes]


def as_in_training(eyes: Sequence[EyeHistory], facts: ForecasterFacts) -> Sequence[EyeHistory]:
    """The eyes with the ratios that a run expects. A reader's and measured ones differ, and never mix."""
    if not facts.measuring:
        return eyes
    if own := next((visit for eye in eyes for visit in eye.visits if VCDR in visit.columns), None):
        raise InputError(
            f"{own.origin}: the table has its own {VCDR}, but this run learned from ratios that it measured "
            "in the photographs. Rename or remove that column."
        )
    return with_measured_ratio(eyes, [VCDR], facts.measuring)
