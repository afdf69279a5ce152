"""What a run is: its flags and defaults, the key of its charge, and its steps."""
