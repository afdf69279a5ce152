"""DICOM images. Each is brought to 8 bits by its own header and pixels."""

import contextlib
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import UserError, require_extra
from pipeline.reading.pictures import check_pixels

FAULTS = (OSError, EOFError, ValueError, TypeError, LookupError, AttributeError, RuntimeError, struct.error)


def has_image(path: Path) -> bool:
    """An export also holds reports, plans and the like."""
    with _opened(path) as (scan, _):
        return "Rows" in scan or "Image Storage" in getattr(scan.get("SOPClassUID"), "name", "")


def read_dicom(path: Path, unit: str) -> tuple[np.ndarray, str]:
    """The picture, and the value of the element that `unit` names, such as patientid."""
    with _opened(path) as (scan, tools):
        if int(scan.get("NumberOfFrames") or 1) > 1:
            raise UserError(f"{path} holds several frames. Save the one to use as a file of its own.")
        check_pixels(path, scan.Columns, scan.Rows)
        keyword = next((name for name in scan.dir() if name.lower() == unit.replace("_", "")), None)
        return _shown(scan, tools), str(scan.get(keyword) or "") if keyword else ""


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    pydicom = require_extra(f"The DICOM file {path}", "pydicom", "formats")
    try:
        with warnings.catch_warnings(action="ignore"):
            yield pydicom.dcmread(path, defer_size="100 KB"), pydicom.pixels
    except (*FAULTS, pydicom.errors.InvalidDicomError, pydicom.errors.BytesLengthException) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot read the DICOM image {path}: {cause}. Replace or remove it.") from error


def _shown(scan: Any, tools: Any) -> np.ndarray:
    """As a viewer shows it: through its VOI table or first window, or else from darkest to brightest."""
    pixels = scan.pixel_array
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        pixels = tools.apply_color_lut(pixels, scan)[..., :3]
    ends = [
        scan.get(name)
        for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        if scan.get(name) is not None
    ]
    is_padding = (pixels >= min(ends)) & (pixels <= max(ends)) if ends else np.zeros(pixels.shape, bool)
    values, black, white = tools.apply_modality_lut(pixels, scan), 0.0, 255.0
    width = np.ravel(scan.get("WindowWidth") or 0)[0] if scan.get("WindowCenter") is not None else 0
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
    shades = 1 - shades if scan.PhotometricInterpretation == "MONOCHROME1" else shades
    return np.where(is_padding, 0, np.rint(255 * shades)).astype(np.uint8)
