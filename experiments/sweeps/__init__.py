"""Sweeps: an experiment file becomes runs, and their scores a table. docs/sweeps.md describes both."""
