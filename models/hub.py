"""Pretrained weights: finding their files, and putting their arrays into Keras variables."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
import safetensors.numpy
from huggingface_hub.errors import (
    GatedRepoError,
    HFValidationError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)
from huggingface_hub.utils import validate_repo_id

from retinacast.errors import DownloadError, InputError

# The commits of the default models, so that an upload by their publishers changes nobody's results.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}


def fetch_file(source: str, filename: str) -> Path:
    """The path of `filename` in `source`, which is a local folder or a model's name on the Hugging Face hub.

    A file in the hub's local cache is returned without touching the network. Raises InputError if a folder
    lacks the file, and DownloadError if the hub can't supply it.
    """
    folder = Path(source).expanduser()
    if source and folder.is_dir():
        if not (folder / filename).is_file():
            raise InputError(f"The folder {folder} has no {filename}.")
        return folder / filename
    if folder.is_file():
        raise InputError(f"{folder} is a file. Give the folder that holds {filename}.")
    try:
        validate_repo_id(source)
    except HFValidationError:
        raise InputError(f"'{source}' is neither a folder nor a model's name on the hub.") from None

    revision = REVISIONS.get(source)
    cached = huggingface_hub.try_to_load_from_cache(source, filename, revision=revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(source, filename, revision=revision))
    except GatedRepoError as error:
        raise DownloadError(
            f"Could not fetch {filename}: {source} is a gated model. Ask for access on its page, "
            f"https://huggingface.co/{source}, then log in with `hf auth login` or set HF_TOKEN."
        ) from error
    except RepositoryNotFoundError as error:
        raise DownloadError(
            f"Could not fetch {filename}: '{source}' is not a folder here, and the hub has no public model "
            "of that name. Check the name. For a private model, log in with `hf auth login`."
        ) from error
    except RemoteEntryNotFoundError as error:
        raise DownloadError(f"Could not fetch {filename}: {source} on the hub has no such file.") from error
    except Exception as error:  # The HTTP client's errors share no base class with the system's.
        reason = error.__cause__ or error
        cause = (str(reason).strip().splitlines() or [type(reason).__name__])[0]
        url = huggingface_hub.hf_hub_url(source, filename, revision=revision)
        raise DownloadError(
            f"Could not fetch {filename} of {source} from the Hugging Face hub ({cause}). Try again when "
            f"online, or download {url} elsewhere and give its folder in place of the model's name."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} could not be read as JSON ({error}).") from None
    if not isinstance(value, dict):
        raise InputError(f"{path} should hold a JSON object.")
    return value


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """Every array of a .safetensors file, by name."""
    try:
        return safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, OSError, TypeError) as error:
        raise InputError(
            f"{path} could not be read as weights ({error}). Delete it and fetch it again."
        ) from error


def check_shapes(
    expected: Mapping[str, tuple[int, ...]], arrays: Mapping[str, np.ndarray], origin: str | Path
) -> None:
    """Raise InputError, naming `origin`, unless `arrays` has exactly the expected names and shapes."""
    problems = {
        "missing": [name for name in expected if name not in arrays],
        "left over": [name for name in arrays if name not in expected],
        "of the wrong shape": [
            f"{name} is {arrays[name].shape}, not {tuple(shape)}"
            for name, shape in expected.items()
            if name in arrays and arrays[name].shape != tuple(shape)
        ],
    }
    found = [
        f"{len(names)} {kind} ({'; '.join(names[:3])}{'; ...' if len(names) > 3 else ''})"
        for kind, names in problems.items()
        if names
    ]
    if found:
        raise InputError(f"The weights in {origin} do not fit this model: {', '.join(found)}.")
