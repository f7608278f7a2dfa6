"""Cross-validating a preset, with no run to start from."""
