"""Fetching a data set's official files."""

import socket
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import UserError

TIMEOUT_SECONDS = 30


def download_with_torchvision(torchvision_name: str, names: Sequence[str], folder: Path) -> None:
    """Put the files that are missing into `folder`. An interrupted download leaves none half written."""
    import torchvision.datasets

    earlier_timeout = socket.getdefaulttimeout()
    # torchvision sets no timeout, and would hang behind a firewall that drops packets.
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder, prefix=".download-") as scratch:
            getattr(torchvision.datasets, torchvision_name)(scratch, download=True)
            for name in names:
                if not (folder / name).exists():
                    next(Path(scratch).rglob(name)).replace(folder / name)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise UserError(
            f"Could not download {torchvision_name} ({cause}).\n"
            f"Put {', '.join(names)} in {folder.absolute()}, "
            f"or point --data-dir at a folder that holds {folder.name}/."
        ) from error
    finally:
        socket.setdefaulttimeout(earlier_timeout)
