"""Forecasters: training, calibration, controls, forecasts, pages and export."""
