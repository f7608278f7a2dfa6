"""`retinacast tumor-cifar`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from retinacast.cli.output_options import Overwrite
from retinacast.cli.setting_options import whole_numbers
from retinacast.console import say


def tumor_cifar(
    out: Annotated[Path, typer.Option(help="The folder for the set.")],
    cifar: Annotated[
        Path | None,
        typer.Option(help="A folder or zip of CIFAR-10's images.", show_default="Keras's download"),
    ] = None,
    samples: Annotated[
        str, typer.Option(help="Training, validation and test samples.")
    ] = "40000,10000,10000",
    version: Annotated[int, typer.Option(help="1: the same times for both classes. 2: the same sizes.")] = 1,
    jpeg_quality: Annotated[int, typer.Option(help="75 is the authors'. 0 compresses nothing.")] = 75,
    seed: int = 0,
    overwrite: Overwrite = False,
) -> None:
    """Grow simulated nodules on CIFAR-10's images, as the data set of GLIM-Net's Table III."""
    from retinacast.data.tumor_cifar import description, tumor_cifar

    counts = whole_numbers("--samples", samples)
    tumor_cifar(
        out, cifar, samples=counts, version=version, jpeg_quality=jpeg_quality, seed=seed, overwrite=overwrite
    )
    say(f"{out} has {description(out)}. Its nodules are simulated.")
    say(f"To train on it: {shlex.join(['retinacast', 'train', str(out), '--preset', 'tumor-cifar'])}")
