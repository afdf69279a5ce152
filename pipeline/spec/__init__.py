"""The flags that every method shares, and the plan that fills in whatever the user did not say."""
