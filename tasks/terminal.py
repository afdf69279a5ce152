"""Results go to standard output; progress and errors go to standard error."""

import sys
from collections.abc import Sequence
from typing import TextIO

from pipeline.messages import Summary, printable

BAR_WIDTH = 30
PIPED_WIDTH = 500  # of a table that goes to a file or a pipe
CLEAR_LINE = "\r\x1b[K"


def say(text: str) -> None:
    """Write a line to standard output."""
    _write(sys.stdout, f"{text}\n")


def complain(text: str) -> None:
    """Write a line to standard error."""
    _write(sys.stderr, f"{text}\n")


def progress(activity: str, done: int | None = None, total: int = 1) -> None:
    """Show progress as a bar that redraws itself on a terminal, and as plain lines anywhere else."""
    if done is None:
        complain(f"{activity}...")
    elif sys.stderr.isatty():
        bar = ("#" * (BAR_WIDTH * done // total)).ljust(BAR_WIDTH, ".")
        ending = "\n" if done == total else ""
        _write(sys.stderr, f"{activity} [{bar}] {done:,}/{total:,}{ending}")
    else:
        complain(f"{activity}: {done:,}/{total:,}")


def say_fields(title: str | None, fields: Sequence[tuple[str, str]]) -> None:
    """Show names and their values in two columns, under any title."""
    width = max(len(name) for name, _ in fields)
    lines = ["", title] if title else [""]
    lines += [f"  {name:<{width}}  {value}" for name, value in fields]
    say("\n".join(lines))


def say_columns(title: str, rows: Sequence[Sequence[str]]) -> None:
    """Show rows in aligned columns. No cell is wrapped, so that paths and flags can be copied."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
    say("\n".join(["", title, *(f"  {line.rstrip()}" for line in lines)]))


def say_table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Show a table with headers, whose cells are wrapped to fit the terminal."""
    from rich.box import SIMPLE_HEAD
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (
        Column(Text(printable(header, sys.stdout)), justify="right", overflow="fold") for header in headers
    )
    table = Table(*columns, box=SIMPLE_HEAD, padding=(0, 0, 0, 1), show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell), sys.stdout)) for cell in row))
    say(f"\n{title}")
    Console(width=None if sys.stdout.isatty() else PIPED_WIDTH).print(table)


def _write(stream: TextIO, text: str) -> None:
    erase_bar = CLEAR_LINE if stream.isatty() else ""
    # One write for each message, so that workers' lines do not interleave.
    stream.write(erase_bar + printable(text, stream))
    stream.flush()


def say_summary(summary: Summary) -> None:
    """Show the summary that ends a run."""
    say_fields(summary.title, summary.fields)
    for note in summary.notes:
        say(note)
