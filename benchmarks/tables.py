"""Time and memory of RunPATE on a generated 30-column CSV file, at two sizes."""

import multiprocessing
import tempfile
from pathlib import Path

from commands import Measured, luigi


def write_table(path: Path, first_id: int, rows: int) -> None:
    import numpy as np
    import pandas as pd

    rng = np.random.default_rng(first_id)
    numbers = {f"number_{index}": rng.normal(50, 10, rows).round(4) for index in range(20)}
    codes = {f"code_{index}": rng.choice(list("ABCDEFGH"), rows) for index in range(7)}
    table = pd.DataFrame({"id": first_id + np.arange(rows) // 2, **numbers, **codes})
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=rows), "D")
    table["label"] = np.where(table.number_0 - table.number_1 + 10 * (table.code_0 == "A") > 0, "yes", "no")
    table.to_csv(path, index=False)


def measure(rows: int) -> Measured:
    with tempfile.TemporaryDirectory() as name:
        sides = {"private": (0, rows), "public": (10**8, 5000), "test": (2 * 10**8, 5000)}
        # In another process, since a child's peak memory starts from its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.starmap(write_table, [(Path(name, f"{side}.csv"), *size) for side, size in sides.items()])
        return luigi(
            "RunPATE --label label --unit id", Path(name), *(f"--{side}={side}.csv" for side in sides)
        )


if __name__ == "__main__":
    large = 1_000_000
    results = {rows: measure(rows) for rows in (large // 4, large)}
    for rows, (seconds, memory, _) in results.items():
        print(f"{rows:,} rows: {seconds:.0f} s, {memory:.0f} MB")
    print(f"Four times the rows took {results[large][0] / results[large // 4][0]:.1f} times as long")
