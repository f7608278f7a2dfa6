"""Scoring a forecaster beside its controls."""
