"""What both tasks' reports share: the bootstrap, the verdict and the page templates."""
