"""Timings, each run as `python -m retinacast.experiments.benchmarks.NAME`."""
