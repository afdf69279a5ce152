"""Cold runs on glyphs with ten times the rows or the pool, and with thousands of teachers."""

import contextlib
import os
import time

import luigi as scheduling
from commands import fresh_folder, luigi, values
from figures import Table

from tasks import RunPATE

SETTINGS = ["", "--glyph-rows 600000", "--stdnt-share 90000"]
MANY = {"nb_teachers": 5000, "glyph_classes": 150, "glyph_rows": 600_000}


def main() -> None:
    table = Table("scale", "Flags", "Time", "Times the default", "Largest process", "Accuracy")
    default = None
    for flags in SETTINGS:
        with fresh_folder() as folder:
            run = luigi(f"RunPATE {flags}", folder)
            default = default or run.seconds
            table.add(
                *(f"`{flags}`" if flags else "none", f"{run.seconds:.0f} s", f"{run.seconds / default:.1f}"),
                *(f"{run.megabytes:,.0f} MB", f"{values(folder, 'accuracy')[0]:.1%}"),
            )

    # Tasks run in children, so all of this process's own time goes on scheduling and checking them.
    with (
        fresh_folder() as folder,
        (folder / "log").open("w") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        start, own_start = time.perf_counter(), time.process_time()
        job = RunPATE(**MANY, artifacts_dir=folder / "artifacts", ledger_dir=folder / "ledgers")
        scheduling.build([job], local_scheduler=True, workers=max(2, os.cpu_count() or 1))
        seconds, own = time.perf_counter() - start, time.process_time() - own_start
        (accuracy,) = values(folder, "accuracy")
    many = Table("many_teachers", "Teachers", "Rows", "Classes", "Time", "Of that, scheduling", "Accuracy")
    sizes = (f"{MANY[name]:,}" for name in ("nb_teachers", "glyph_rows", "glyph_classes"))
    many.add(*sizes, f"{seconds:.0f} s", f"{own / seconds:.1%}", f"{accuracy:.1%}")


if __name__ == "__main__":
    main()
