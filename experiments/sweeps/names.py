"""A run's name: a digest of all that decides the run, so that it is trained once for all sweeps."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from retinacast.experiments.sweeps.jobs import Job
from retinacast.files import digest_of, file_digest
from retinacast.settings import Settings

_WEIGHT_SETTINGS = ("encoder_weights", "gpt2_weights", "image_encoder")


class JobNames:
    """Names the jobs in the folder `out`. `digests` has each local file that their settings name."""

    def __init__(self, out: Path) -> None:
        self.out = out
        self.digests: dict[Path, str] = {}

    def job(self, settings: Settings, fingerprint: str) -> Job:
        """Defaults are left out, so that a later release's new settings don't rename finished runs."""
        values = settings.model_dump(mode="json", exclude_defaults=True)
        content = fingerprint + "".join(map(self._digest, _files(values.get("glove_file"))))
        weights = [path for name in _WEIGHT_SETTINGS for path in _files(getattr(settings, name, None))]

        def named(*more: str) -> Job:
            return Job(self.out, f"{settings.model}-{digest_of(sorted(values.items()), content, *more)[:12]}")

        by_content = named(*map(self._digest, weights))
        if not by_content.folder.exists() and _began_after_last_change(named(), weights):
            return named()
        return by_content

    def _digest(self, path: Path) -> str:
        if path not in self.digests:
            self.digests[path] = file_digest(path)
        return self.digests[path]


def _files(setting: object) -> list[Path]:
    """The file that a setting names, or the files of its folder. None for a model's name on the hub."""
    if not (setting and isinstance(setting, str)):
        return []
    path = Path(setting).expanduser()
    return [file for file in (path, *sorted(path.glob("[!.]*"))) if file.is_file()]


def _began_after_last_change(job: Job, weights: Iterable[Path]) -> bool:
    """Release 0.1 left the weights' content out of a name. Its run holds if they are untouched since."""
    with suppress(OSError):
        marks = [job.folder / "order.json", *job.run_folder.glob("run.json")]
        began = min(path.stat().st_mtime_ns for path in marks)
        # A rename keeps st_mtime but moves st_ctime, which on Windows is the time of creation.
        statuses = [status for path in weights for status in (path.stat(), path.lstat())]
        return all(max(status.st_mtime_ns, status.st_ctime_ns) <= began for status in statuses)
    return False
