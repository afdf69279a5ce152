"""The runs made in an artifacts folder, by their flags. It is private, since flags name files."""

import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.storage.digests import digest_json
from pipeline.storage.files import make_private_folder, read_json, write_durably

RUN_FORMAT = 1


@dataclass(frozen=True)
class PastRun:
    method: str
    flags: dict[str, Any]  # those that differ from the defaults
    time: float
    release: str | None = None


def record_run(artifacts: Path, method: str, flags: dict[str, Any], release: str | None = None) -> None:
    make_private_folder(artifacts / "private")
    name = digest_json(flags if method == "pate" else [method, flags])[:16]
    path = artifacts / "private" / "runs" / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    earlier = _read(path)
    release = release or (earlier.release if earlier else None)
    stored = {"method": method, "flags": flags, "time": time.time(), "release": release}
    write_durably(path, json.dumps({"format": RUN_FORMAT, **stored}).encode(), replace=True)


def past_runs(artifacts: Path) -> list[PastRun]:
    """The latest first."""
    runs = filter(None, map(_read, (artifacts / "private" / "runs").glob("*.json")))
    return sorted(runs, key=lambda run: -run.time)


def _read(path: Path) -> PastRun | None:
    # Only a convenience is lost with a damaged record, and the run's next use writes it again.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        stored = read_json(path)
        return PastRun(
            stored.get("method", "pate"), dict(stored["flags"]), float(stored["time"]), stored["release"]
        )
    return None
