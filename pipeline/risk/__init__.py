"""What a risk score buys beside its model: a census, recalibration, and scores on held-out units."""
