"""Rows to try a model on: public ones or, with too few, dummy ones."""

import numpy as np

from pipeline.datasets.public_rows import PublicData


def sample_rows(public: PublicData, count: int) -> np.ndarray:
    """Return `count` rows of the encoding's shape, none of them private.

    They are the pool or the test rows, repeated as needed, or else random valid values from a fixed seed.
    """
    encoding = public.encoding
    rng = np.random.default_rng(0)
    for rows in (public.pool, public.test_x):
        if len(rows) > 1:
            return rows[np.arange(count) % len(rows)]
    if encoding.kind == "images":
        return rng.integers(256, size=(count, *encoding.shape), dtype=np.uint8)
    x = rng.integers(2, size=(count, *encoding.shape)).astype(np.float32)  # valid as numbers and as codes
    if encoding.texts:
        x[:, len(encoding.columns) :] *= ord("a")
    for index, column in enumerate(encoding.columns):
        if column.type == "category":
            x[:, index] = rng.integers(max(1, len(column.categories)), size=count)
        elif column.limits:
            x[:, index] = rng.uniform(column.limits[0], column.limits[1], count)
    return x
