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
    """Return the size and digest of each input in the folder, by its name in the exchange."""
    return {
        f"{path.parent.name}.{path.name}": (path.stat().st_size, digest_file(path))
        for path in sorted(folder.glob("*/*"))
    }


def post_inputs(study: Study, folder: Path, exchange: Exchange) -> None:
    for name in study.inputs:
        exchange.post(name, _path(folder, name).read_bytes())


def missing_input(study: Study, folder: Path, exchange: Exchange) -> str | None:
    """Fetch the inputs into the folder. Return a refusal of the first that is not as in the terms, if any."""
    for name, (size, digest) in study.inputs.items():
        path = _path(folder, name)
        if path.is_file() and digest_file(path) == digest:
            continue
        content = exchange.read(name, 0, size) if exchange.size(name) == size else b""
        if hashlib.sha256(content).hexdigest() != digest:
            return (
                f"Refused {exchange}/{name}: it is absent, still being written, or not the file in the terms."
            )
        save_whole(path, content)
    return None


def _path(folder: Path, name: str) -> Path:
    parts = INPUT_NAME.fullmatch(name)
    if not parts:
        raise UserError(f"Refused the study: {name!r} is not the name of a public input.")
    return folder / parts[1] / parts[2]
