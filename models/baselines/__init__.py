"""The models that GLIM-Net is compared with, a file a paper. docs/baselines.md lists the departures."""
