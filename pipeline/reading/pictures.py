"""Bringing images of any size, depth and colour to the one form that the public images set."""

import statistics
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from pipeline.errors import UserError
from pipeline.reading.encodings import Encoding

MAX_PIXELS = 64_000_000


def read_picture(path: Path) -> np.ndarray:
    """Read an image upright, as height x width or with 3 channels last. Transparent parts become white."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            check_pixels(path, *image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith(("I", "F")):  # deeper than 8 bits, which convert() would clip
                return np.asarray(image)
            opaque: Image.Image = image
            if image.has_transparency_data:
                opaque = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            mode = "L" if opaque.mode in ("1", "L") else "RGB"
            return np.asarray(opaque if opaque.mode == mode else opaque.convert(mode))
    except Image.DecompressionBombError as error:
        raise UserError(f"{path} is over the limit of {MAX_PIXELS:,} pixels. Shrink it.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error


def check_pixels(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(
            f"{path} is {width:,} x {height:,}, over the limit of {MAX_PIXELS:,} pixels. Shrink it."
        )


def infer_pictures(pictures: Iterable[np.ndarray], longest_side: int) -> Encoding:
    """Return the encoding of these public pictures: their median size, their colour and their scale.

    Each picture is height x width, or has 3 channels last. The size is shrunk to fit `longest_side`.
    """
    sizes = []
    lows = []
    highs = []
    colour = False
    for picture in pictures:
        sizes.append(picture.shape[:2])
        colour = colour or (picture.ndim == 3 and bool((picture != picture[..., :1]).any()))
        if picture.dtype != np.uint8 and np.isfinite(picture).any():
            finite = picture[np.isfinite(picture)]
            lows.append(float(finite.min()))
            highs.append(float(finite.max()))
    usual = [statistics.median_low(side) for side in zip(*sizes, strict=True)]
    shrink = min(1, longest_side / max(usual))
    shape = tuple(max(1, round(side * shrink)) for side in usual)
    if colour:
        shape += (3,)
    value_range = _value_range(min(lows), max(highs)) if lows else None
    return Encoding(kind="images", shape=shape, value_range=value_range)


def convert_picture(picture: np.ndarray, encoding: Encoding, place: str) -> np.ndarray:
    """Return a picture as uint8 in the encoding's shape. `place` says where it is from, for messages."""
    if picture.dtype != np.uint8:
        if encoding.value_range is None:
            raise UserError(
                f"The pixels in {place} are {picture.dtype}, but the public ones are uint8, "
                "so their scale is unknown. Save both the same way."
            )
        black, white = encoding.value_range
        scaled = np.nan_to_num((picture.astype(np.float64) - black) / (white - black))
        picture = np.rint(255 * np.clip(scaled, 0, 1)).astype(np.uint8)
    elif encoding.value_range not in (None, (0, 1), (0, 255)):
        raise UserError(
            f"The pixels in {place} are uint8, but the public ones are not. Save both the same way."
        )
    if picture.shape == encoding.shape:
        return picture
    mode = "RGB" if len(encoding.shape) == 3 else "L"
    height, width = encoding.shape[:2]
    image = Image.fromarray(np.ascontiguousarray(picture)).convert(mode)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def _value_range(low: float, high: float) -> tuple[float, float]:
    if low >= 0 and high <= 1:
        return 0, 1
    if low >= 0 and 127 < high <= 255:
        return 0, 255
    return low, max(high, low + 1e-9)
