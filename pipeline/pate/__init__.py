"""PATE: teachers vote on public rows, and a student learns from their noisy labels. Start at `steps.py`."""
