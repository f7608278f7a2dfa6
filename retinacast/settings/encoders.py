"""What the setting `image_encoder` may name, known without importing TensorFlow."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from retinacast.errors import InputError, unknown_name
from retinacast.files import digest_of, file_digest

CUSTOM = "custom"  # What the settings record when the encoder is given as a Keras model.
# The settings that may name a file or folder.
FILE_SETTINGS = ("encoder_weights", "gpt2_weights", "image_encoder", "glove_file")
BUILT_IN = ("dinov2-small", "resnet18", "vgg16", "vgg19")


class Application(NamedTuple):
    """A model of keras.applications. `preprocessing` is Keras's name for what its `preprocess_input` does."""

    name: str
    preprocessing: Literal["caffe", "tf", "torch", "included"]
    smallest_size: int = 32


APPLICATIONS = {
    each.name.lower(): each
    for each in (
        *(Application(f"ConvNeXt{v}", "included") for v in ("Tiny", "Small", "Base", "Large", "XLarge")),
        *(Application(f"DenseNet{depth}", "torch") for depth in (121, 169, 201)),
        *(Application(f"EfficientNetB{scale}", "included") for scale in range(8)),
        *(Application(f"EfficientNetV2{v}", "included") for v in ("B0", "B1", "B2", "B3", "S", "M", "L")),
        *(Application(name, "tf", 75) for name in ("InceptionV3", "InceptionResNetV2")),
        *(Application(name, "tf") for name in ("MobileNet", "MobileNetV2", "NASNetMobile", "NASNetLarge")),
        *(Application(f"MobileNetV3{v}", "included") for v in ("Small", "Large")),
        *(Application(f"ResNet{depth}", "caffe") for depth in (50, 101, 152)),
        *(Application(f"ResNet{depth}V2", "tf") for depth in (50, 101, 152)),
        Application("Xception", "tf", 71),
    )
}

# The files that the loaders of image encoders and of GPT-2 read in a folder.
_MODEL_FILES = (
    *("model.safetensors", "tf_model.h5", "*.ckpt*", "config.json", "preprocessor_config.json"),
    *("hparams.json", "vocab.json", "merges.txt", "encoder.json", "vocab.bpe"),
)


def is_pretrained(name: str) -> bool:
    """Whether the encoder comes with weights, and so is frozen unless it is fine-tuned."""
    return name == CUSTOM or name.lower() in (*BUILT_IN, *APPLICATIONS) or is_location(name)


def is_location(name: str) -> bool:
    """Told by the text alone, since a saved run must open after the folder or file has gone."""
    return "/" in name or "\\" in name or name.endswith(".keras")


def check_image_encoder(name: str, own: Iterable[str], size: int) -> str:
    """The name as the settings keep it. `own` are the encoders that the model trains from scratch.

    Raises InputError for an unknown name, or for a size that the encoder is known not to take.
    """
    known = (*own, *BUILT_IN, *APPLICATIONS)
    if name.lower() in known:
        name = name.lower()
        smallest = APPLICATIONS[name].smallest_size if name in APPLICATIONS else 32 * (name == "resnet18")
        if size < smallest:
            raise InputError(f"{name} needs an image_size of {smallest} or more, and got {size}.")
        if name == "dinov2-small":
            require_whole_patches(name, size, 14)
        if name in ("vgg16", "vgg19") and size != 224:
            raise InputError(f"{name} needs an image_size of 224, and got {size}.")
        return name
    if name == CUSTOM or is_location(name):
        return name
    if name and Path(name).is_dir():
        return f"./{name}"
    raise InputError(
        f"{unknown_name('image encoder', name.lower(), known)} It may also be a ViT or DINOv2 on the hub "
        "(such as facebook/dinov2-base) or in a folder, or a .keras file."
    )


def require_whole_patches(name: str, size: int, patch_pixels: int) -> None:
    if size < patch_pixels or size % patch_pixels:
        below = max(size // patch_pixels, 1) * patch_pixels
        raise InputError(
            f"{name} needs an image_size that is a multiple of {patch_pixels}, and got {size}. "
            f"Try {below} or {below + patch_pixels}."
        )


def weights_digest(name_or_path: str | Path) -> str:
    """A digest of the contents of a local file or folder of weights, or "" for any other name."""
    path = Path(name_or_path).expanduser()
    try:
        if path.is_file():
            return _file_digest(path)
        if not (name_or_path and path.is_dir()):
            return ""
        files = sorted({file for pattern in _MODEL_FILES for file in path.glob(pattern) if file.is_file()})
        return digest_of(*((file.name, _file_digest(file)) for file in files)) if files else ""
    except OSError as error:
        raise InputError(f"The weights in {path} could not be read: {error.strerror}.") from error


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _digest_while_unchanged(path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache
def _digest_while_unchanged(path: Path, *_status: int) -> str:
    """A sweep asks once for each of its runs, and weights take seconds to read."""
    return file_digest(path)
