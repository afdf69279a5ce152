"""Simulations of what PATE would give, for PlanPATE and for the checks before a charge."""
