"""A command that an earlier release began or finished still finds its run, though presets have changed."""

import json
from contextlib import suppress
from pathlib import Path

from retinacast.runs.run import LOGS, MANIFEST, PLAN, UNFINISHED
from retinacast.settings import Settings, preset_values, validate


def as_begun(settings: Settings, folder: Path) -> Settings:
    """The settings of the run in `folder`, if they differ from these only by changes to the preset since."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        path = folder / MANIFEST if (folder / MANIFEST).exists() else folder / UNFINISHED / PLAN
        saved, now = json.loads(path.read_bytes())["settings"], settings.model_dump(mode="json")
        names = {"model": settings.model, "preset": settings.preset}
        preset = validate({**preset_values(settings.model, settings.preset), **names}).model_dump(mode="json")
        then = validate(saved).model_dump(mode="json")
        newer = now.keys() - saved.keys() - set(LOGS)
        if newer and all(
            now[name] == (preset if name in newer else then)[name] for name in now.keys() - set(LOGS)
        ):
            return settings.model_copy(
                update={name: type(settings).model_fields[name].default for name in newer}
            )
    return settings
