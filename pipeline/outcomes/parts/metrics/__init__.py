"""How each kind of model is judged. The statistics themselves are in `pipeline.outcomes.scores`."""
