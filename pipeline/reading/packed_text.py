"""Texts as fixed-width rows of numbers, so that they are hashed, shared out and stored as any other cell."""

import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np

from pipeline.reading.encodings import Encoding
from pipeline.reading.options import MISSING_FEATURE

BYTES_A_CELL = 3  # as many as a float32 holds exactly
MIN_BYTES = 1536
MAX_BYTES = 6144
PLACES = 256 ** np.arange(BYTES_A_CELL, dtype=np.int32)


def width_for(public: Iterable[str]) -> int:
    """Return a number of cells that holds 95% of these public texts, within MIN_BYTES and MAX_BYTES."""
    usual = np.quantile([0, *(len(text.encode()) for text in public)], 0.95)
    size = next((size for size in (MIN_BYTES, 2 * MIN_BYTES) if usual <= size), MAX_BYTES)
    return size // BYTES_A_CELL


def packed(texts: Iterable[str], width: int) -> np.ndarray:
    """Pack the texts' UTF-8 bytes into float32 cells, as texts x width.

    A longer text is cut. Line breaks and padding become single spaces.
    """
    size = width * BYTES_A_CELL
    tidy = (" ".join(unicodedata.normalize("NFC", text).replace("\0", " ").split()) for text in texts)
    content = b"".join(
        (b"" if text.lower() in MISSING_FEATURE else text.encode()[:size]).ljust(size, b"\0") for text in tidy
    )
    return (np.frombuffer(content, np.uint8).reshape(-1, width, BYTES_A_CELL) @ PLACES).astype(np.float32)


def unpacked(x: np.ndarray, encoding: Encoding) -> Iterator[list[str]]:
    """Yield the texts of each text column of the converted rows `x`."""
    start = len(encoding.columns)
    for _, width in encoding.texts:
        cells = np.ascontiguousarray(np.nan_to_num(x[:, start : start + width]), "<u4")
        start += width
        content = cells[..., None].view(np.uint8)[..., :BYTES_A_CELL]
        yield [row.tobytes().rstrip(b"\0").decode(errors="ignore") for row in content]
