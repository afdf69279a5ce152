"""Stands in for the operating system's random bytes, so that no test's verdict depends on real noise.

The product still takes its real path, and so still claims its guarantee and keeps its budgets.
"""

import importlib
import itertools
import os
import types
from pathlib import Path

import numpy as np

seeds = itertools.count(1)


def install(assign, seed):
    source = importlib.import_module("pipeline.privacy.noise")
    assign(source, "os", types.SimpleNamespace(urandom=np.random.default_rng(seed).bytes))


def environment():
    """For another process, whose noise differs from that of the test's earlier ones."""
    return {**os.environ, "PYTHONPATH": str(Path(__file__).parent), "TEST_NOISE_SEED": str(next(seeds))}
