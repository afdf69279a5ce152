"""The library below the models: data, noise, accounting, the ledger and reports. No Luigi, and no torch."""

import sys

if sys.platform == "win32":
    raise SystemExit("pate-pipeline needs Linux or macOS. On Windows, install WSL and run it there.")
