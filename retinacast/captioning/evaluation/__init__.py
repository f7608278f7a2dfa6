"""Scoring a captioner beside its controls."""
