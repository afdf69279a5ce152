"""A study's public inputs in the exchange: the public rows and their features, which the terms vouch for."""

import hashlib
import re
from pathlib import Path

from pipeline.errors import UserError
from pipeline.sites.exchange import Exchange
from pipeline.sites.study import Study
from pipeline.storage.digests import digest_file
from pipeline.storage.files import save_whole

# The step whose folder holds it, and the file.
INPUT_NAME = re.compile(r"(public|features)\.([a-z_]+\.(?:npy|json|safetensors))")


def described(folder: Path) -> dict[str, tuple[int, str]]:
    return {
        f"{path.parent.name}.{path.name}": (path.stat().st_size, digest_file(path))
        for path in sorted(folder.glob("*/*"))
    }


def post_inputs(study: Study, folder: Path, exchange: Exchange) -> None:
    for name in study.inputs:
        exchange.post(name, _path(folder, name).read_bytes())


def missing_input(study: Study, folder: Path, exchange: Exchange) -> str | None:
    """Fetches them into the folder. Says which one is not as the terms describe it, if any is not."""
    for name, (size, digest) in study.inputs.items():
        path = _path(folder, name)
        if not (path.is_file() and digest_file(path) == digest):
            content = exchange.read(name, 0, size) if exchange.size(name) == size else b""
            if hashlib.sha256(content).hexdigest() != digest:
                return (
                    f"Refused {exchange}/{name}: it is absent, still being written, or not the file in "
                    "the terms."
                )
            save_whole(path, content)
    return None


def _path(folder: Path, name: str) -> Path:
    if not (parts := INPUT_NAME.fullmatch(name)):
        raise UserError(f"Refused the study: {name!r} is not the name of a public input.")
    return folder / parts[1] / parts[2]
