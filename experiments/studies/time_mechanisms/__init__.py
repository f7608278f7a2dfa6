"""Table IV on any cohort: GLIM-Net with and without TPE and TMSA."""
