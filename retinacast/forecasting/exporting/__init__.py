"""A forecaster for use outside retinacast."""
