"""The public pool, its nearest-neighbour graph, and label propagation along that graph."""
