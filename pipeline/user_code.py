"""Running a user's own code, so that its failure reads as a mistake in their file."""

import contextlib
import traceback
from collections.abc import Iterator

from pipeline.errors import UserError


@contextlib.contextmanager
def explained(what: str, file: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f" at line {lines[-1]} of its file" if lines else ""
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"Your {what}() failed{where}: {type(error).__name__}: {cause}\nFix it and run again."
        ) from error
