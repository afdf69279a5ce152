"""Running a user's own code, so that its failure reads as a mistake in their file."""

import contextlib
import traceback
from collections.abc import Collection, Iterator

from pipeline.errors import UserError


@contextlib.contextmanager
def explained(what: str, file: str, imported: Collection[str] = ()) -> Iterator[None]:
    """Turn any failure into a UserError that names the last line run in `file` or a file that it imports."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        where = ""
        for frame in traceback.extract_tb(error.__traceback__):
            if frame.filename == file:
                where = f" at line {frame.lineno} of its file"
            elif frame.filename in imported:
                where = f" at line {frame.lineno} of {frame.filename}"
        cause = " ".join(str(error).split())[:400]
        raise UserError(
            f"Your {what}() failed{where}: {type(error).__name__}: {cause}\nFix it and run again."
        ) from error
