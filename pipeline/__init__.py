"""The private process, from a user's files to a release. It knows nothing of Luigi."""

import sys

if sys.platform == "win32":
    raise SystemExit("pate-pipeline needs Linux or macOS. On Windows, install WSL and run it there.")
