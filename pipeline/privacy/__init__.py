"""What makes the guarantee true: units, noise, noisy sums, accounting and the ledger."""
