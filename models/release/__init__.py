"""Public side: a released model, its files, and applying it to new rows."""
