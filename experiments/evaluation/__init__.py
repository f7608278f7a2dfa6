"""Metrics, controls, figures and reports."""
