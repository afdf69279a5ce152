"""The built-in data sets. Each has a line in pipeline.datasets.registry."""
