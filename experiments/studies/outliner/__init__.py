"""Fitting and scoring the model that outlines disc and cup. See docs/measure.md."""
