"""PATE without its models: votes, aggregators, the draw of labels, and their privacy analysis."""
