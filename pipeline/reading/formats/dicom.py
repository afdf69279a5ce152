"""DICOM images. Each is brought to 8 bits by its own header and pixels."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from pipeline.errors import UserError, require_extra
from pipeline.reading.pictures import check_pixels

if TYPE_CHECKING:
    from pydicom import Dataset

FAULTS = (OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, struct.error)


def has_image(path: Path) -> bool:
    """Return whether a DICOM file is an image, since an export also holds reports, plans and the like."""
    with _opened(path) as (scan, _):
        return "Rows" in scan or "Image Storage" in getattr(scan.get("SOPClassUID"), "name", "")


def read_dicom(path: Path, unit: str) -> tuple[np.ndarray, str]:
    """Return the picture, and the value of the element that `unit` names, such as patientid."""
    with _opened(path) as (scan, tools):
        if int(scan.get("NumberOfFrames") or 1) > 1:
            raise UserError(f"{path} holds several frames. Save the one to use as a file of its own.")
        check_pixels(path, scan.Columns, scan.Rows)
        keyword = next((name for name in scan.dir() if name.lower() == unit.replace("_", "")), None)
        picture = _shown(scan, tools)
        value = scan.get(keyword) if keyword else None
        return picture, str(value or "")


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple["Dataset", ModuleType]]:
    """Yield the file's data set and `pydicom.pixels`, and turn any fault in reading into a UserError."""
    pydicom = require_extra(f"The DICOM file {path}", "pydicom", "formats")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield pydicom.dcmread(path, defer_size="100 KB"), pydicom.pixels
    except (*FAULTS, pydicom.errors.InvalidDicomError, pydicom.errors.BytesLengthException) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot read the DICOM image {path}: {cause}. Replace or remove it.") from error


def _shown(scan: "Dataset", tools: ModuleType) -> np.ndarray:
    """Render a scan as a viewer does: through its VOI table or first window, or else darkest to brightest."""
    pixels = scan.pixel_array
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        pixels = tools.apply_color_lut(pixels, scan)[..., :3]
    is_padding = _padding(scan, pixels)
    values = tools.apply_modality_lut(pixels, scan)
    black, white = 0.0, 255.0
    width = 0
    if scan.get("WindowCenter") is not None:
        width = np.ravel(scan.get("WindowWidth") or 0)[0]
    if pixels.ndim == 2 and scan.get("VOILUTSequence"):
        white = 2 ** scan.VOILUTSequence[0].LUTDescriptor[2] - 1
        values = tools.apply_voi_lut(np.rint(values).astype(np.int64), scan)
    elif pixels.ndim == 2 and (
        width >= 1 or (width > 0 and scan.get("VOILUTFunction", "LINEAR") != "LINEAR")
    ):
        black, white = sorted(tools.apply_voi_lut(np.array([-np.inf, np.inf]), scan))
        values = tools.apply_voi_lut(values, scan)
    elif pixels.dtype == np.uint8:
        values = pixels
    elif not is_padding.all():
        black, white = float(values[~is_padding].min()), float(values[~is_padding].max())
    shades = np.nan_to_num((values.astype(np.float32) - black) / max(white - black, 1e-9)).clip(0, 1)
    if scan.PhotometricInterpretation == "MONOCHROME1":
        shades = 1 - shades
    return np.where(is_padding, 0, np.rint(255 * shades)).astype(np.uint8)


def _padding(scan: "Dataset", pixels: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that the header marks as padding."""
    stated = (scan.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    ends = [end for end in stated if end is not None]
    if not ends:
        return np.zeros(pixels.shape, bool)
    return (pixels >= min(ends)) & (pixels <= max(ends))
