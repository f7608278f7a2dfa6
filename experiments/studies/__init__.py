"""Measurements behind figures in the docs, a script each."""
