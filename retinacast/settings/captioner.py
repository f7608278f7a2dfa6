"""The keyword captioner's settings and presets."""

from typing import Any

from retinacast.settings.common import Settings


class CaptionerSettings(Settings):
    """Settings of the keyword captioner."""


PRESETS: dict[str, dict[str, Any]] = {"default": {}, "paper": {}, "small": {}}
