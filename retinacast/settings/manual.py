"""The tables of docs/settings.md, from the fields themselves: python -m retinacast.settings.manual"""

from pathlib import Path
from typing import Any

from retinacast.settings import MODELS, Settings, resolve

PAGE = Path("docs", "settings.md")
_MARK = "<!-- The rest is written by: python -m retinacast.settings.manual -->\n"
_PRESETS = ("default", "paper", "small")


def with_current_tables(page: str) -> str:
    """The page's own introduction, and then a row for each setting."""
    common = [name for name in Settings.model_fields if name not in ("model", "preset")]
    glim, captioner = ([resolve(model, preset) for preset in _PRESETS] for model in ("glim", "captioner"))
    # A baseline has all of GLIM-Net's fields and its own.
    of_forecasters = {
        name: [s if hasattr(s, name) else resolve("tlstm", s.preset) for s in glim] for name in _own("tlstm")
    }
    differing = [name for name in common if _cells(name, captioner) != _cells(name, glim)]
    sections = {
        "All models": [_row(name, glim) for name in common],
        "Forecasters": [_row(name, presets) for name, presets in of_forecasters.items()],
        "The captioner": [
            *(_row(name, captioner, described=False) for name in differing),
            *(_row(name, captioner) for name in _own("captioner")),
        ],
    }
    header = f"| setting | {' | '.join(_PRESETS)} | meaning |\n|---|---|---|---|---|\n"
    tables = "".join(f"\n## {title}\n\n{header}{''.join(rows)}" for title, rows in sections.items())
    return page[: page.index(_MARK)] + _MARK + tables


def _own(model: str) -> list[str]:
    return [name for name in MODELS[model].kind.model_fields if name not in Settings.model_fields]


def _row(name: str, presets: list[Settings], described: bool = True) -> str:
    kind = type(presets[0])
    mark = "" if name in kind.that_change("layers") else "†"
    meaning = kind.model_fields[name].description if described else ""
    return f"| `{name}`{mark} | {' | '.join(_cells(name, presets))} | {meaning} |\n"


def _cells(name: str, presets: list[Settings]) -> list[str]:
    first, *others = (_shown(getattr(settings, name)) for settings in presets)
    return [first, *("" if value == first else value for value in others)]


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value)) or "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value).lower() or "none"


if __name__ == "__main__":
    PAGE.write_text(with_current_tables(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
