"""What a release costs: in the worst case, and given the actual votes."""
