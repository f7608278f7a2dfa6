"""Training, evaluation and the comparisons that the docs report."""
