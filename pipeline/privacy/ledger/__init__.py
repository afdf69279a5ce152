"""The private, permanent record of what each data set has released, and at what cost."""
