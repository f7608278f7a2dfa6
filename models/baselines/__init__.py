"""The models that GLIM-Net is compared with. docs/forecasting.md says how each differs from its original."""
