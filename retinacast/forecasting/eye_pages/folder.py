"""The folder of eye pages. Pages are numbered, so that no patient id becomes a file name."""

from collections.abc import Iterable

from retinacast.files import write_text
from retinacast.outputs import Outputs

INDEX = "index.html"


def page_name(number: int) -> str:
    return f"eye-{number:04d}.html"


def declare_pages(outputs: Outputs, count: int) -> None:
    outputs.add(INDEX, *map(page_name, range(1, count + 1)))


def write_pages(outputs: Outputs, pages: Iterable[tuple[str, str]], index: str) -> None:
    """The earlier index goes first and the new one comes last, so an index never links to a stale page."""
    with outputs.writing(last=INDEX) as staging:
        for name, page in pages:
            write_text(staging / name, page)
        write_text(staging / INDEX, index)
