"""Descriptions from a trained model."""
