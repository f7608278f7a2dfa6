"""Settings: a preset, then a TOML file, then single overrides, validated once."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import ValidationError

from retinacast.console import remark
from retinacast.errors import InputError, unknown_name
from retinacast.settings import baselines, captioner, forecaster
from retinacast.settings.captioner import CaptionerSettings
from retinacast.settings.common import Settings
from retinacast.settings.forecaster import ForecasterSettings

__all__ = ["CaptionerSettings", "ForecasterSettings", "Settings", "resolve"]

_MODELS: dict[str, tuple[type[Settings], dict[str, dict[str, Any]]]] = {
    "glim": (ForecasterSettings, forecaster.PRESETS),
    "c-glim": (ForecasterSettings, forecaster.PRESETS),
    "captioner": (CaptionerSettings, captioner.PRESETS),
    **{name: (baselines.BaselineSettings, baselines.presets_of(name)) for name in baselines.BASELINES},
}


def preset_values(model: str, preset: str) -> dict[str, Any]:
    if not isinstance(model, str) or model not in _MODELS:
        raise unknown_name("model", str(model), _MODELS)
    _, presets = _MODELS[model]
    if not isinstance(preset, str) or preset not in presets:
        raise unknown_name("preset", str(preset), presets)
    return presets[preset]


def resolve(model: str = "glim", preset: str = "default", /, **overrides: Any) -> Settings:
    """A model's preset with some settings overridden. Raises InputError, naming the setting."""
    values = preset_values(model, preset)
    for name, chosen in (("model", model), ("preset", preset)):
        if overrides.get(name, chosen) != chosen:
            raise InputError(f"The {name} is given both as '{chosen}' and as '{overrides[name]}'.")
    settings = validate({**values, **overrides, "model": model, "preset": preset})
    for name, reason in settings.idle().items():
        if name in overrides:
            remark(f"Warning: the setting {name} has no effect, since {reason}.")
    return settings


def validate(values: Mapping[str, Any]) -> Settings:
    """Settings from plain values, as a run folder saves them. No preset is applied."""
    if values["model"] not in _MODELS:
        raise unknown_name("model", values["model"], _MODELS)
    kind, _ = _MODELS[values["model"]]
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
        return kind(**values)
    except ValidationError as error:
        raise InputError("\n".join(map(_explain, error.errors()))) from None


def combine(
    model: str | None, preset: str | None, config: Path | str | None, overrides: Mapping[str, Any]
) -> Settings:
    """Settings as `train` takes them: arguments win over the file, and the file over the preset."""
    in_file = _read_config(Path(config)) if config else {}
    otherwise = {
        "model": in_file.pop("model", "glim"),
        "preset": in_file.pop("preset", "default"),
        **overrides,
    }
    return resolve(model or otherwise["model"], preset or otherwise["preset"], **{**in_file, **overrides})


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """The values of `--set KEY=VALUE`, as text for validation to convert."""
    values = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set takes KEY=VALUE, such as epochs=10, but got '{assignment}'.")
        values[name.strip()] = value.strip()
    return values


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _explain(problem: Mapping[str, Any]) -> str:
    cause = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return f"Settings: {cause.rstrip('.')}."
    return f"Setting {problem['loc'][0]} = {problem['input']!r}: {cause[0].lower()}{cause[1:]}."
