"""The flags that every method shares. They hold what the user said, and `models.plan` fills in the rest."""
