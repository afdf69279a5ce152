"""Messages for the operator: how the library sends them, names a flag, and quotes users' text."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TextIO

Fields = list[tuple[str, str]]  # names and values, for the terminal
Announce = Callable[[str], None]
# All that moves the cursor, starts an escape sequence or reorders the line, except a line feed.
CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def flag(name: str) -> str:
    """Spell a parameter's name as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def nearest(word: str, names: Iterable[str], likeness: float = 0.7) -> str | None:
    """Return the name that `word` most likely misspells, if any is this alike on a scale from 0 to 1.

    >>> nearest("NB-teacher", ["nb_teachers", "seed"]), nearest("colour", ["nb_teachers", "seed"])
    ('nb_teachers', None)
    """

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]", "", name.casefold())

    by_plain_name = {plain(name): name for name in names}
    matches = difflib.get_close_matches(plain(word), by_plain_name, n=1, cutoff=likeness)
    return by_plain_name[matches[0]] if matches else None


def silent(*_: object) -> None:
    """Do nothing, as an `Announce` for when nobody is to be told."""


def visible(text: str) -> str:
    """Spell out control characters, since messages quote names and cells from users' files."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def printable(text: str, stream: TextIO) -> str:
    """Spell out control characters, and whatever the stream's encoding lacks."""
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return visible(text).encode(encoding, "backslashreplace").decode(encoding)


def first_few(names: Sequence[str], count: int = 5) -> str:
    """List the first `count` names, each cut to 60 characters, and say how many more there are.

    >>> first_few(["a", "b", "c"], 2)
    'a, b and 1 more'
    """
    more = f" and {len(names) - count:,} more" if len(names) > count else ""
    return ", ".join(name[:60] for name in names[:count]) + more


class Summary(NamedTuple):
    """What the terminal shows at the end of a run."""

    title: str
    fields: Fields
    notes: list[str]
