"""Refusing a model file that names more of Keras than a model needs.

Safe mode refuses Python code, but lets a file call most of Keras's own functions, downloads included.
"""

import json
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from retinacast.errors import InputError

_MODEL_PART = re.compile(
    r"keras\.([A-Z]\w+|(layers|models|ops|activations|initializers|regularizers|constraints|src)\.[\w.]+)"
)


def screen_model(path: Path) -> None:
    if foreign := next(filter(is_unsafe, parts_of(read_config(path))), None):
        raise InputError(
            f"{path} is not a model that this release can load safely: it uses {full_name(foreign)!r:.100}."
        )


def read_config(path: Path) -> Any:
    """The description of the model in a `.keras` file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("config.json"))
    except Exception as error:  # Damage surfaces as any error of zipfile, zlib or json.
        raise InputError(f"{path} is damaged, or is not a Keras model.") from error


def parts_of(config: Any) -> Iterator[dict[str, Any]]:
    """Every dictionary in a model's description, outer ones first."""
    waiting = [config]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            yield part
            waiting.extend(part.values())
        elif isinstance(part, list | tuple):
            waiting.extend(part)


def full_name(part: dict[str, Any]) -> str:
    kind = part.get("class_name")
    return f"{part.get('module')}.{part.get('config') if kind == 'function' else kind}"


def is_unsafe(part: dict[str, Any]) -> bool:
    name = full_name(part)
    return name.endswith("Lambda") or (name.startswith("keras") and not _MODEL_PART.fullmatch(name))
