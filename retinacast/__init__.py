"""Glaucoma forecasts and clinical descriptions from retinal photographs."""
