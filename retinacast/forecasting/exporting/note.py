"""The note that goes with an export: what to feed it, and what comes back."""

from retinacast.data.photographs.preparation import REACH_IN_DISC_RADII
from retinacast.runs import Run
from retinacast.runs.model_card import code_span, limits_of
from retinacast.settings import ForecasterSettings

HEADING = "# A forecaster exported from retinacast"
_DISC = f"the optic disc's centre, reaching {REACH_IN_DISC_RADII} typical disc radii"
_VIEWS = {
    "polar": f"the circle round {_DISC}, unrolled: rows are angle, clockwise from three o'clock, and "
    "columns are radius",
    "disc": f"the square round {_DISC} to each side",
    "fundus": "the square that just holds the lit field",
    "whole": "the whole picture, centred on a black square",
}


def note_for(run: Run, name: str, onnx: bool) -> str:
    settings = run.settings
    assert isinstance(settings, ForecasterSettings)
    size, shape = (
        settings.image_size,
        "(batch, visits, horizons)" if settings.conditional else "(batch, visits)",
    )
    labels = "0, 1, or -1 for ungraded" if settings.use_labels else "Ignored by this model: give -1"
    rows = [
        (
            "images",
            f"(batch, visits, {size}, {size}, 3)",
            "The view below, RGB in 0..255; all zero for a visit without a photograph",
        ),
        (
            "months",
            "(batch, visits)",
            "Time from any fixed day, earliest visit first; a month is 30.4375 days",
        ),
        ("labels", "(batch, visits)", labels),
        ("mask", "(batch, visits)", "1, or 0 for padding"),
    ]
    rows = rows[not settings.reads_photographs :]
    if settings.covariates:
        names = ", ".join(code_span(name).replace("|", "\\|") for name in settings.covariates)
        rows.append(
            (
                "covariates",
                f"(batch, visits, {len(settings.covariates)})",
                f"{names}, in the training table's units; NaN where missing",
            )
        )
    if settings.conditional:
        rows.append(("horizon_months", shape, "Months ahead of each visit, or negative for no forecast"))
    when = "each horizon after visit i" if settings.conditional else "the visit after visit i"
    meaning = f"the risk that the label is positive at {when}"
    if settings.survival:
        meaning = "the risk of converting within each horizon of visit i, if the eye is negative then"
    aligned = " Each view is then registered to the eye's first and lit like it." * settings.aligned
    thresholds = [run.facts.threshold, run.facts.threshold_negative_now]
    view = (
        f"Turn the photograph upright by its EXIF tag. The `{settings.view}` view is "
        f"{_VIEWS[settings.view]}. It is averaged down to {size} x {size} pixels, and is black beyond the "
        f"picture.{aligned} Don't mirror or normalise it: another way of drawing the view gives other "
        "risks. "
    )
    given = ["photograph"] * settings.reads_photographs + ["label"] * settings.use_labels
    sections = [
        HEADING,
        f"{settings.model}, {settings.preset} preset, image encoder {settings.image_encoder}, trained on "
        f"{code_span(run.trained_on)}{' (simulated)' * run.simulated}.",
        "Research software, not a medical device.",
        "## Inputs",
        "All are float32, with any number of eyes and visits. Feed them by name. Leave out a visit that "
        f"has no {', no '.join([*given, 'covariate'])}.",
        "\n".join(
            ["| name | shape | values |", "|---|---|---|", *(f"| `{a}` | {b} | {c} |" for a, b, c in rows)]
        ),
        "## Preprocessing",
        view * settings.reads_photographs
        + "Check your inputs against `retinacast.model_inputs`, which needs the run folder:",
        f"```python\n{_example(name, onnx, settings.conditional)}\n```",
        "## Output",
        f"`risk` {shape}: at i, {meaning}, from visits up to i. It "
        "includes the run's calibration, if it has one, and is 0 at padding and where no forecast was asked "
        f"for. The run's thresholds are {thresholds[0] or 0.5:.4g} for all eyes, and "
        f"{thresholds[1] or thresholds[0] or 0.5:.4g} for eyes that are negative now. Both are for the next "
        "visit."
        + " It pools the members, and has no interval: `retinacast forecast` gives that."
        * (settings.members > 1)
        + " It computes in float32. The run embeds photographs in bfloat16, so its risks differ slightly."
        * settings.embeds_in_bfloat16,
        "## Limits",
        "\n".join(f"- {limit}" for limit in limits_of(run.manifest)),
    ]
    return "\n\n".join(sections) + "\n"


def _example(name: str, onnx: bool, conditional: bool) -> str:
    library, load, call = (
        ("onnxruntime", f"onnxruntime.InferenceSession({name!r})", 'model.run(["risk"], inputs)[0]')
        if onnx
        else ("tensorflow as tf", f"tf.saved_model.load({name!r})", 'model.serve(inputs)["risk"].numpy()')
    )
    lines = [
        *["import numpy as np"] * conditional,
        f"import {library}",
        "import retinacast\n",
        f"model = {load}",
        'for patient_id, eye, inputs in retinacast.model_inputs("RUN", "visits.csv"):',
        *['    inputs["horizon_months"] = np.full((*inputs["mask"].shape, 1), 12, "float32")'] * conditional,
        f"    print(patient_id, eye, {call}[0, -1])",
    ]
    return "\n".join(lines)
