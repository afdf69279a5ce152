"""Make the README's pictures from made-up data. It needs Chromium on the PATH.

python docs/tools/make_pictures.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

LUIGI = str(Path(sys.executable).with_name("luigi"))
DOCS = Path(__file__).absolute().parents[1]
COMMANDS = {
    "report": "RunDPSGD --private patients.csv --label readmitted --unit patient_id",
    "votes": "InspectVotes --dataset glyphs",
}
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def chromium(page: Path, *flags: str) -> str:
    """Open a page in headless Chromium, and return what that printed."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [
            find_chromium() or "chromium",
            "--headless",
            *QUIET,
            *as_root,
            f"--user-data-dir={profile}",
        ]
        return subprocess.run(
            [*command, *flags, page.as_uri()], check=True, capture_output=True, text=True, timeout=120
        ).stdout


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, DOCS.parent / "examples/make_patients.py"], cwd=folder, check=True)
        for name, command in COMMANDS.items():
            subprocess.run([LUIGI, "--module", "tasks", *command.split()], cwd=folder, check=True)
            page, picture = next(Path(folder).rglob(f"{name}.html")), DOCS / "images" / f"{name}.png"
            chromium(page, "--window-size=1000,1000", "--hide-scrollbars", f"--screenshot={picture}")
