"""Stands in for the operating system's random bytes, so that no test's verdict depends on real noise.

The product still takes its real path, and so still claims its guarantee and keeps its budgets.
"""

import importlib
import itertools
import os
import random
import sys
import types
import zlib
from pathlib import Path

import numpy as np

seeds = itertools.count(1)


def install(assign, seed):
    """Seeds the privacy noise of this process. `assign` is `setattr`, or a monkeypatch's."""
    source = importlib.import_module("pipeline.privacy.noise")
    assign(source, "os", types.SimpleNamespace(urandom=np.random.default_rng(seed).bytes))


def install_for_a_command(seed):
    """Seeds all the noise of a process that a test has started, before it imports the tasks."""
    install(setattr, seed)
    grid = importlib.import_module("pipeline.sites.grid")
    real_sampler = grid.discrete_gaussian
    # The sites of one example inherit one seed. Each works in a folder of its own name.
    rng = np.random.default_rng([seed, zlib.crc32(Path.cwd().name.encode())])

    def discrete_gaussian(deviation, count):
        # OpenDP's sampler cannot be seeded. It still runs, so that a failure in it fails the test.
        real = real_sampler(deviation, count)
        return rng.normal(0, deviation, real.shape).round().astype(real.dtype)

    grid.discrete_gaussian = discrete_gaussian


def seed_global_generators():
    """For a model that a test makes with no seed of its own."""
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


def variables():
    """The environment variables that give another process seeded noise, unlike that of earlier ones."""
    paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "TEST_NOISE_SEED": str(next(seeds))}


def environment():
    """The whole environment for such a process."""
    return {**os.environ, **variables()}
