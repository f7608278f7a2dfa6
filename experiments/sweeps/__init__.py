"""Sweeps: an experiment file becomes runs, and their scores a table. docs/experiments.md describes both."""
