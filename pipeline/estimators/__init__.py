"""What the estimators in `models.estimators` make of the arguments that they are given."""
