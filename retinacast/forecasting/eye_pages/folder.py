"""The folder of eye pages. Pages are numbered, so that no patient id becomes a file name."""

import re
from collections.abc import Iterable

from retinacast.files import write_text
from retinacast.outputs import Outputs, is_ours, page_titled

INDEX = "index.html"
_IS_INDEX, _IS_PAGE = page_titled("Eyes by risk"), page_titled("Patient ")
_LINK = re.compile(rb'<a href="(eye-\d{4,}\.html)">')


def page_name(number: int) -> str:
    return f"eye-{number:04d}.html"


def declare_pages(outputs: Outputs, count: int) -> None:
    """The index and `count` pages. Of other pages, only those that the earlier index links to will go."""
    outputs.add(INDEX, _IS_INDEX)
    for number in range(1, count + 1):
        outputs.add(page_name(number), _IS_PAGE)
    if is_ours(index := outputs.folder / INDEX, _IS_INDEX):
        outputs.remove_earlier(map(bytes.decode, _LINK.findall(index.read_bytes())), _IS_PAGE)


def write_pages(outputs: Outputs, pages: Iterable[tuple[str, str]], index: str) -> None:
    """The earlier index goes first and the new one comes last, so an index never links to a stale page."""
    with outputs.writing(last=INDEX) as staging:
        for name, page in pages:
            write_text(staging / name, page)
        write_text(staging / INDEX, index)
