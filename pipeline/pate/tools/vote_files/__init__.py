"""Reading and analysing vote files that any PATE code wrote."""
