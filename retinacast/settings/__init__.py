"""Settings: a preset, then a TOML file, then single overrides, validated once."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from pydantic import ValidationError

from retinacast.console import remark
from retinacast.errors import InputError, unknown_name
from retinacast.parts import IMPORT_PATH, import_named
from retinacast.settings import baselines, captioner, forecaster
from retinacast.settings.captioner import CaptionerSettings
from retinacast.settings.common import Settings
from retinacast.settings.encoders import CUSTOM
from retinacast.settings.forecaster import ForecasterSettings

__all__ = ["CaptionerSettings", "ForecasterSettings", "Settings", "resolve"]


class ModelSettings(NamedTuple):
    """The half of a model's registry entry that needs no TensorFlow. `purpose` is for its model card."""

    kind: type[Settings]
    presets: dict[str, dict[str, Any]]
    purpose: str


_NEXT_VISIT = "It gives the risk that an eye's label is positive at its next visit."
MODELS = {
    "glim": ModelSettings(ForecasterSettings, forecaster.PRESETS, f"GLIM-Net. {_NEXT_VISIT}"),
    "c-glim": ModelSettings(
        forecaster.ConditionalSettings,
        forecaster.PRESETS,
        "C-GLIM-Net. It gives the risk that an eye's label is positive at a chosen later date.",
    ),
    "glim-survival": ModelSettings(
        forecaster.SurvivalSettings,
        forecaster.SURVIVAL_PRESETS,
        "GLIM-Net with a hazard head. It gives the risk that a negative eye converts by a chosen date.",
    ),
    "captioner": ModelSettings(
        CaptionerSettings,
        captioner.PRESETS,
        "The keyword captioner. It drafts a description from a photograph and keywords.",
    ),
    **{
        name: ModelSettings(
            baselines.BaselineSettings, baselines.presets_of(name), f"{one.title}. {_NEXT_VISIT}"
        )
        for name, one in baselines.BASELINES.items()
    },
}


def model_settings(model: Any) -> ModelSettings:
    """For a name of ours, or the import path of a function that builds a model."""
    if isinstance(model, str) and IMPORT_PATH.fullmatch(model):
        return ModelSettings(ForecasterSettings, forecaster.PRESETS, f"The model `{model}`. {_NEXT_VISIT}")
    if not isinstance(model, str) or model not in MODELS:
        raise InputError(
            f"{unknown_name('model', str(model), MODELS)} Your own is an import path, such as variants:build."
        )
    return MODELS[model]


def preset_values(model: str, preset: str) -> dict[str, Any]:
    presets = model_settings(model).presets
    if not isinstance(preset, str) or preset not in presets:
        raise unknown_name("preset", str(preset), presets)
    return presets[preset]


def resolve(model: str = "glim", preset: str = "default", /, **overrides: Any) -> Settings:
    """A model's preset with some settings overridden. Raises InputError, naming the setting."""
    import_named({**overrides, "model": model})
    return _resolved(model, preset, preset_values(model, preset), overrides)


def _resolved(model: str, preset: str, values: Mapping[str, Any], overrides: Mapping[str, Any]) -> Settings:
    own_encoder = overrides.get("image_encoder")
    if is_model := hasattr(own_encoder, "weights"):
        overrides = {**overrides, "image_encoder": CUSTOM}
    for name, chosen in (("model", model), ("preset", preset)):
        if overrides.get(name, chosen) != chosen:
            raise InputError(f"The {name} is given both as '{chosen}' and as '{overrides[name]}'.")
    settings = validate({**values, **overrides, "model": model, "preset": preset})
    for name, reason in settings.unused().items():
        if name in overrides:
            remark(f"Warning: the setting {name} has no effect, since {reason}.")
    return settings.with_own_encoder(own_encoder) if is_model else settings


def validate(values: Mapping[str, Any]) -> Settings:
    """Settings from plain values, as a run folder saves them. No preset is applied."""
    kind = model_settings(values["model"]).kind
    values = dict(values)
    for name, value in values.items():
        if name not in kind.model_fields:
            raise unknown_name(f"{values['model']} setting", name, kind.model_fields)
        if isinstance(value, str) and get_origin(kind.model_fields[name].annotation) is tuple:
            items = (item.strip(" \"'") for item in value.strip("[]").split(","))
            values[name] = [item for item in items if item]
        elif isinstance(value, Path):
            values[name] = str(value)
    try:
        return kind(**values).with_precision_chosen()
    except ValidationError as error:
        raise InputError("\n".join(map(_explain, error.errors()))) from None


def combine(
    model: str | None,
    preset: str | None,
    config: Path | str | None,
    overrides: Mapping[str, Any],
    start_from: Settings | None = None,
) -> Settings:
    """Settings as `train` takes them: arguments win over the file, and the file over the preset.

    `start_from` has a run's settings, which then take the preset's place.
    """
    in_file = read_toml(Path(config)) if config else {}
    base = {"model": "glim", "preset": "default"} if start_from is None else start_from.model_dump()
    named = {**base, **in_file, **overrides}
    chosen = model or named["model"], preset or named["preset"]
    given = {**_without_names(in_file), **overrides}
    import_named(
        {**in_file, **overrides, **({"model": model} if model else {})},
        Path(config).parent if config else None,
    )
    if start_from is None:
        return resolve(*chosen, **given)
    same = chosen == (start_from.model, start_from.preset)
    settings = _resolved(*chosen, base if same else preset_values(*chosen), given)
    for name in settings.that_change("layers"):
        if (now := getattr(settings, name)) != base.get(name):
            raise InputError(
                f"{name} is {base.get(name)!r} in the run to start from, and can't become {now!r}. "
                f"These settings can change: {', '.join(settings.that_change('training', 'logs'))}."
            )
    return settings


def overrides_in(config: Path | str | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The single settings that a file and arguments give."""
    return _without_names({**(read_toml(Path(config)) if config else {}), **overrides})


def _without_names(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in ("model", "preset")}


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """The values of `--set KEY=VALUE`, as text for validation to convert."""
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set takes KEY=VALUE, such as epochs=10, but got '{assignment}'.")
        values[name.strip()] = value.strip()
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _explain(problem: Mapping[str, Any]) -> str:
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["loc"] == ("image_encoder",) and problem["type"] == "value_error":
        return str(cause)
    if not problem["loc"]:
        return f"Settings: {cause.rstrip('.')}."
    return f"Setting {problem['loc'][0]} = {problem['input']!r}: {cause[0].lower()}{cause[1:]}."
