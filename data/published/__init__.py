"""Readers for data sets as their authors publish them. Each `load` returns None for any other path."""
