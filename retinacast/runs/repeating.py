"""A command that an earlier release began or finished still finds its run, though presets have changed."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinacast.runs.run import LOGS, MANIFEST, PLAN, UNFINISHED
from retinacast.settings import Settings, preset_values, validate

# What the presets of commit 37ee7cd had, where it differs. A newer setting's default says that for itself.
_FORMER_VALUES: dict[tuple[str, str], dict[str, object]] = {
    ("captioner", "default"): {"weight_decay": 0.1},
    ("captioner", "paper"): {"slots": True},
}


def as_begun(settings: Settings, folder: Path) -> Settings:
    """The settings of the run in `folder`, if they differ from these only by changes to the preset since."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved, now = _saved_settings(folder), settings.model_dump(mode="json")
        names = {"model": settings.model, "preset": settings.preset}
        preset = validate({**preset_values(settings.model, settings.preset), **names}).model_dump(mode="json")
        then = validate(saved).model_dump(mode="json")
        newer, former = now.keys() - saved.keys(), _FORMER_VALUES.get((settings.model, settings.preset), {})
        earlier = {name: type(settings).model_fields[name].default for name in newer} | former
        undone = {name: value for name, value in earlier.items() if now[name] == preset[name] != then[name]}
        if newer and all((now | undone)[name] == then[name] for name in now.keys() - set(LOGS)):
            return settings.model_copy(update=undone)
    return settings


def saved_precision(folder: Path) -> str | None:
    """The precision of the run in `folder`, which `auto` keeps though the machine is another."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        return validate(_saved_settings(folder)).precision
    return None


def _saved_settings(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST if (folder / MANIFEST).exists() else folder / UNFINISHED / PLAN
    return json.loads(path.read_bytes())["settings"]
