"""Finding out whether there is a GPU that works, without starting CUDA in this process."""

import functools
import os
import subprocess
import sys
from pathlib import Path

DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA's, any maker's under WSL, and AMD's
TRIAL = "import torch; torch.ones(1, device='cuda').add(1).item()"


def uses_gpu(device: str) -> bool:
    """Whether `device` means a CUDA GPU here. It does not touch CUDA, so a process that will fork may ask."""
    if device != "auto":
        return device.startswith("cuda")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and _any_exists(tuple(DRIVER_FILES)) and gpu_works()


@functools.cache
def _any_exists(files: tuple[str, ...]) -> bool:
    return any(Path(file).exists() for file in files)


@functools.cache
def gpu_works() -> bool:
    """Try a sum on the GPU, in a throw-away process. A driver may be too old, or for another maker's card."""
    return subprocess.run([sys.executable, "-c", TRIAL], capture_output=True, check=False).returncode == 0
