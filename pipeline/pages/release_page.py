"""report.html. It is built from the report and the test rows, so it is as public as they are."""

from typing import Any

import numpy as np

from pipeline.pages import render

MAX_TABLE_CLASSES = 12  # with more, the confusion matrix is a picture
LISTED_MISTAKES = 15


def release_page(report: dict[str, Any], truth: np.ndarray, predicted: np.ndarray) -> str:
    classes = report["classes"]
    confusion = np.zeros((len(classes), len(classes)), dtype=np.int64)
    np.add.at(confusion, (truth, predicted), 1)
    sizes = confusion.sum(axis=1)
    cells = [
        {
            "row": row,
            "column": column,
            "count": confusion[row, column],
            "share": confusion[row, column] / sizes[row],
        }
        for row, column in np.argwhere(confusion).tolist()
    ]
    mistakes = sorted(
        (cell for cell in cells if cell["row"] != cell["column"]), key=lambda cell: -cell["count"]
    )
    return render(
        "report.html.jinja",
        **report,
        confusion=confusion.tolist() if len(classes) <= MAX_TABLE_CLASSES else None,
        cells=cells,
        mistakes=mistakes[:LISTED_MISTAKES],
        sizes=sizes.tolist(),
    )
