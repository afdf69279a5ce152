"""The library below the models: data, noise, accounting, the ledger and reports. No Luigi, and no torch."""
