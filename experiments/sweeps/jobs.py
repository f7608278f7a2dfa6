"""One training, with the ways that it is scored."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Scoring(NamedTuple):
    """`count` is the visits ahead of a forecast, or the beams of a caption."""

    protocol: str
    count: int  # type: ignore[assignment]
    figure: str = ""

    @property
    def of_captions(self) -> bool:
        return self.protocol in ("captions", "controls")


@dataclass(frozen=True)
class Job:
    """`name` has a digest of the settings and the data, so equal trainings have one name in every sweep."""

    out: Path
    name: str

    @property
    def run_folder(self) -> Path:
        return self.out / "runs" / self.name

    @property
    def folder(self) -> Path:
        return self.out / "jobs" / self.name

    @property
    def arguments_file(self) -> Path:
        """The working folder, the table, its options and the settings, as JSON."""
        return self.folder / "arguments.json"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def trained(self) -> bool:
        return (self.run_folder / "run.json").is_file()

    def forget_scores(self) -> None:
        """Those of a run that was deleted would pass for the scores of the one trained in its place."""
        for path in self.folder.glob("*-*.json"):
            path.unlink()

    def scores_file(self, scoring: Scoring) -> Path:
        return self.folder / f"{'-'.join(filter(None, map(str, scoring)))}.json"

    def scores(self, scoring: Scoring) -> dict[str, Any] | None:
        """None until the run has been trained and scored, or if it has since been removed."""
        try:
            saved = json.loads(self.scores_file(scoring).read_bytes())
            return saved if "scores" in saved and self.trained else None
        except (OSError, ValueError, TypeError):
            return None
