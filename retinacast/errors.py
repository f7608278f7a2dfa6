"""Errors that the user can put right. The command line prints them and exits with status 2."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or argument that can't be used. The message names it and says why."""


class DownloadError(InputError):
    """Pretrained weights that could not be fetched. The message says how to supply them."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt model, preset or setting, with the nearest name or else all of them."""
    names = sorted(known)
    close = difflib.get_close_matches(name, names, n=1)
    advice = f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
    return InputError(f"Unknown {kind} '{name}'. {advice}")
