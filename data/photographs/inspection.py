"""What can be said of a photograph before any work is done on it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from retinacast.data.photographs.limits import Unreadable
from retinacast.data.photographs.outline import find_outline
from retinacast.data.photographs.parallel import map_in_parallel
from retinacast.data.photographs.quality import quality_flags
from retinacast.data.photographs.reading import decode, read_content
from retinacast.files import ArrayCache, as_array, as_texts, digest_of

# Raise this with any change to how photographs are read, flagged or drawn: it retires what was cached.
METHOD_VERSION = 10
# The field, the disc and the flags are found at this size or more, whatever view is asked for.
PREVIEW_SIDE = 320


@dataclass(frozen=True)
class Inspection:
    """A file's SHA-256 (empty if it has no bytes to read), and its upright size (0 if it has a problem).

    `problem` says why the file can't be read, in words that follow its name: "is empty". `flags` say
    why a readable picture is no use: "a black frame".
    """

    digest: str
    width: int = 0
    height: int = 0
    problem: str | None = None
    flags: tuple[str, ...] = ()


def inspect_photographs(paths: Sequence[Path]) -> list[Inspection]:
    """Inspect each file, in parallel and cached by content. A bad file raises nothing."""
    distinct = list(dict.fromkeys(paths))
    found = dict(zip(distinct, map_in_parallel(_inspect, distinct, "Checking photographs"), strict=True))
    return [found[path] for path in paths]


def _inspect(path: Path) -> Inspection:
    cache, digest = ArrayCache("inspections"), ""
    try:
        content = read_content(Path(path))
        digest = hashlib.sha256(content).hexdigest()
        key = digest_of(digest, METHOD_VERSION)
        if entry := cache.get(key):
            width, height = entry["size"].tolist()
            return Inspection(digest, width, height, flags=as_texts(entry["flags"]))
        preview = decode(content, PREVIEW_SIDE).preview(PREVIEW_SIDE)
    except Unreadable as problem:
        # Not cached: with more free memory it may be read.
        return Inspection(digest, problem=str(problem))
    flags = quality_flags(preview.pixels, find_outline(preview.pixels))
    cache.put(key, size=(preview.width, preview.height), flags=as_array(flags))
    return Inspection(digest, preview.width, preview.height, flags=flags)
