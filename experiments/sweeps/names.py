"""A run's name: a digest of all that decides the run, so that it is trained once for all sweeps."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from retinacast.experiments.sweeps.jobs import Job
from retinacast.files import digest_of
from retinacast.settings import Settings
from retinacast.settings.encoders import weights_digest

_WEIGHT_SETTINGS = ("encoder_weights", "gpt2_weights", "image_encoder")


def job_for(settings: Settings, fingerprint: str, out: Path) -> Job:
    """Defaults are left out, so that a later release's new settings don't rename finished runs."""
    values = settings.model_dump(mode="json", exclude_defaults=True)
    if "covariates" not in values:  # The presets set it, and then it does nothing.
        values.pop("covariate_shortcut", None)
    content = fingerprint + weights_digest(values.get("glove_file", ""))

    def named(*more: str) -> Job:
        return Job(out, f"{settings.model}-{digest_of(sorted(values.items()), content, *more)[:12]}")

    by_content = named(*map(weights_digest, _local(settings, _WEIGHT_SETTINGS)))
    if not by_content.folder.exists() and _began_after_last_change(named(), local_files(settings)):
        return named()
    return by_content


def local_files(settings: Settings) -> list[Path]:
    """The files of weights or word vectors that the settings name."""
    paths = _local(settings, (*_WEIGHT_SETTINGS, "glove_file"))
    return [file for path in paths for file in (path, *path.glob("[!.]*")) if file.is_file()]


def _local(settings: Settings, names: Iterable[str]) -> list[Path]:
    values = (getattr(settings, name, "") for name in names)
    return [Path(value).expanduser() for value in values if weights_digest(value)]


def _began_after_last_change(job: Job, weights: Iterable[Path]) -> bool:
    """Release 0.1 left the weights' content out of a name. Its run holds if they are untouched since."""
    with suppress(OSError):
        marks = [job.folder / "order.json", *job.run_folder.glob("run.json")]
        began = min(path.stat().st_mtime_ns for path in marks)
        # A rename keeps st_mtime but moves st_ctime, which on Windows is the time of creation.
        statuses = [status for path in weights for status in (path.stat(), path.lstat())]
        return all(max(status.st_mtime_ns, status.st_ctime_ns) <= began for status in statuses)
    return False
