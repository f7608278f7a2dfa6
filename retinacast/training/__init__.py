"""Training by `model.fit`, for every model."""
