"""DICOM images. Each is brought to 8 bits by its own header and pixels."""

import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import UserError, require_extra
from pipeline.reading.pictures import check_pixels


def read_dicom(path: Path, unit: str) -> tuple[np.ndarray, str]:
    """The picture, and the value of the element that `unit` names, such as patientid."""
    pydicom = require_extra(f"The DICOM file {path}", "pydicom", "formats")
    faults = (
        OSError,
        EOFError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        RuntimeError,
        struct.error,
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            scan = pydicom.dcmread(path, defer_size="1 MB")
            if int(scan.get("NumberOfFrames") or 1) > 1:
                raise UserError(f"{path} holds several frames. Save the one to use as a file of its own.")
            check_pixels(path, scan.Columns, scan.Rows)
            keyword = next((name for name in scan.dir() if name.lower() == unit.replace("_", "")), None)
            return _shown(scan, pydicom.pixels), str(scan.get(keyword) or "") if keyword else ""
    except (*faults, pydicom.errors.InvalidDicomError, pydicom.errors.BytesLengthException) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"Cannot read the DICOM image {path}: {cause}. Replace or remove it.") from error


def _shown(scan: Any, tools: Any) -> np.ndarray:
    """As a viewer shows it: through its first window, or else from its darkest pixel to its brightest."""
    pixels = scan.pixel_array
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        pixels = tools.apply_color_lut(pixels, scan)[..., :3]
    has_window = scan.get("WindowCenter") is not None and scan.get("WindowWidth") is not None
    if pixels.dtype != np.uint8 or (has_window and pixels.ndim == 2):
        values = tools.apply_modality_lut(pixels, scan).astype(np.float32)
        black, width = values.min(), np.ptp(values)
        if has_window:
            centre, width = (float(np.ravel(each)[0]) for each in (scan.WindowCenter, scan.WindowWidth))
            black, width = centre - width / 2, width - 1
        pixels = np.rint(255 * np.nan_to_num((values - black) / max(width, 1e-9)).clip(0, 1)).astype(np.uint8)
    return 255 - pixels if scan.PhotometricInterpretation == "MONOCHROME1" else pixels
