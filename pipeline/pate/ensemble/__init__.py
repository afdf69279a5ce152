"""What the teachers need: their settings, their soft votes, and training them in stacks. It is private."""
