"""Six-megapixel photographs measured in a second, from their files to the table and the page."""

from pathlib import Path

from retinacast.experiments.benchmarks.measuring import Figure, seconds
from retinacast.experiments.benchmarks.photographs import write_photographs
from retinacast.measuring import command


def measure(scratch: Path) -> list[Figure]:
    first, *others = (photograph.path for photograph in write_photographs(scratch / "outlining"))
    start = seconds(lambda: command.measure(first, scratch / "first"))
    rate = len(others) / seconds(lambda: command.measure(others, scratch / "others"))
    return [
        Figure(
            "measure for one photograph, with TensorFlow's import and the model's loading", f"{start:.1f} s"
        ),
        Figure("Photographs a second after that, of simulated 3000 x 2000 JPEGs", f"{rate:.1f}", "5"),
    ]
