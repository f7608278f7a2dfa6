"""Simulated cohorts, whose truth is known. See docs/experiments.md."""

from retinacast.data.simulation.cohort import simulate_truth
from retinacast.data.simulation.folder import SimulatedCohort, simulate
from retinacast.data.simulation.truth import CohortTruth

__all__ = ["CohortTruth", "SimulatedCohort", "simulate", "simulate_truth"]
