"""Run folders: what a training saves, and how it is opened again. docs/runs.md gives the format."""

from retinacast.runs.run import Run, Trained

__all__ = ["Run", "Trained"]
