"""Forecasts from a trained model."""

from retinacast.forecasting.forecaster import Forecaster
from retinacast.forecasting.results import Forecast, Outcome

__all__ = ["Forecast", "Forecaster", "Outcome"]
