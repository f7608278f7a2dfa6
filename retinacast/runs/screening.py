"""Refusing a model file that names more of Keras than a model needs.

Safe mode refuses Python code, but lets a file call most of Keras's own functions, downloads included.
"""

import json
import re
import zipfile
from pathlib import Path
from typing import Any

from retinacast.errors import InputError

_MODEL_PART = re.compile(
    r"keras\.([A-Z]\w+|(layers|models|ops|activations|initializers|regularizers|constraints|src)\.[\w.]+)"
)


def screen_model(path: Path) -> None:
    foreign: list[str] = []

    def screen(part: dict[str, Any]) -> dict[str, Any]:
        kind, module = part.get("class_name"), str(part.get("module"))
        name = f"{module}.{part.get('config') if kind == 'function' else kind}"
        if name.endswith("Lambda") or (module.startswith("keras") and not _MODEL_PART.fullmatch(name)):
            foreign.append(name)
        return part

    try:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("config.json"), object_hook=screen)
    except Exception as error:  # Damage surfaces as any error of zipfile, zlib or json.
        raise InputError(f"{path} is damaged, or is not a Keras model.") from error
    if foreign:
        raise InputError(
            f"{path} is not a model that this release can load safely: it uses {foreign[0]!r:.100}."
        )
