"""How good a released model is, with 95% intervals: on test rows, or from noisy counts of held-out units."""
