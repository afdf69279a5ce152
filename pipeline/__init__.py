"""The private process, from a user's files to a release. It knows nothing of Luigi."""

import os
import sys

if sys.platform == "win32":
    raise SystemExit("pate-pipeline needs Linux or macOS. On Windows, install WSL and run it there.")

# The idle threads of OpenMP and OpenBLAS spin by default. They then starve the threads that have work, be
# those another library's, another task's or another user's. Each library reads its setting as it loads.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # 2^18 cycles, or about a tenth of a millisecond
