"""Shamir secret sharing of vectors of whole numbers, modulo a prime."""

from collections.abc import Callable, Mapping

import numpy as np

BITS = 57  # so that a residue times a number under 2^7 fits in 64 bits
PRIME, LIMB_BITS = 2**BITS - 13, 7
_PRIME = np.uint64(PRIME)


def split(secret: np.ndarray, count: int, threshold: int, random_bytes: Callable[[int], bytes]) -> np.ndarray:
    """Shares x values. Share i is at the point i + 1."""
    points = np.arange(1, count + 1, dtype=np.uint64)[:, None]
    shares = np.zeros((count, len(secret)), np.uint64)
    for _ in range(threshold - 1):
        shares += _uniform(len(secret), random_bytes)
        shares %= _PRIME
        shares *= points
    return (shares + (secret % PRIME).astype(np.uint64)) % _PRIME


def added(shares: list[np.ndarray]) -> np.ndarray:
    return (np.array(shares, np.uint64) % _PRIME).sum(axis=0) % _PRIME


def opened(shares: Mapping[int, np.ndarray], threshold: int) -> np.ndarray | None:
    """The secret, with its sign, from shares by their number. None if those past the threshold disagree."""
    points = [(number + 1, values % _PRIME) for number, values in shares.items()]
    known, further = dict(points[:threshold]), points[threshold:]
    if not all(np.array_equal(_value_at(point, known), values) for point, values in further):
        return None
    secret = _value_at(0, known).astype(np.int64)
    return np.where(secret > PRIME // 2, secret - PRIME, secret)


def _value_at(place: int, known: Mapping[int, np.ndarray]) -> np.ndarray:
    """Lagrange's formula. Its weights are applied 7 bits at a time, so that nothing overflows."""
    weights = dict.fromkeys(known, 1)
    for point in known:
        for other in known.keys() - {point}:
            weights[point] = weights[point] * (place - other) * pow(point - other, -1, PRIME) % PRIME
    total = np.zeros_like(next(iter(known.values())))
    for shift in reversed(range(0, BITS, LIMB_BITS)):
        limbs = [
            values * np.uint64((weights[point] >> shift) % 2**LIMB_BITS) for point, values in known.items()
        ]
        total = added([total << np.uint64(LIMB_BITS), *limbs])
    return total


def _uniform(count: int, random_bytes: Callable[[int], bytes]) -> np.ndarray:
    values = np.full(count, _PRIME)
    while len(redone := np.flatnonzero(values >= _PRIME)):
        values[redone] = np.frombuffer(random_bytes(8 * len(redone)), "<u8") >> np.uint64(64 - BITS)
    return values
