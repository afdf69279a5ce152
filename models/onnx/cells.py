"""Numbers and dates from text, inside an ONNX graph."""

import numpy as np

from models.onnx.graph import Graph, Value
from models.onnx.patterns import cell_pattern
from pipeline.reading.options import FALSE, TRUE

NUMBER = r" *[+-]?(\d{1,99}\.?\d{0,99}|\.\d{1,99})([eE][+-]?\d\d?)? *"
ISO_DATE = r" *\d{4}-(0[1-9]|1[0-2])-\d\d([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?Z?)? *"
DAYS_TO_1970 = 719_468  # from 1 March of the year 0


def number_from(graph: Graph, text: Value) -> Value:
    """Parse text as 32-bit numbers. Yes and no are 1 and 0, and other text is missing."""
    plain = graph.Where(graph.RegexFullMatch(text, pattern=NUMBER), text, "NaN")
    for words, digit in ((TRUE, "1"), (FALSE, "0")):
        plain = graph.Where(graph.RegexFullMatch(text, pattern=cell_pattern(words)), digit, plain)
    return graph.cast(graph.doubles(plain), np.float32)


def days_from(graph: Graph, text: Value) -> tuple[Value, Value]:
    """Parse ISO dates as days since 1970, which are NaN where there is no such date.

    It also returns which rows have a date in another spelling, which must not pass for missing.
    """

    def split(whole: Value, mark: str, count: int, padding: str) -> list[Value]:
        """Return the first `count` parts. `padding` is appended, so that there are enough."""
        parts = graph.StringSplit(graph.StringConcat(whole, padding), delimiter=mark)
        return [graph.Gather(parts, index, axis=2) for index in range(count)]

    is_iso = graph.RegexFullMatch(text, pattern=ISO_DATE)
    (moment,) = split(graph.Where(is_iso, text, "1970-01-01"), "Z", 1, "")
    before, after = split(moment, "T", 2, "T ")
    date, time = split(graph.StringConcat(graph.StringConcat(before, " "), after), "", 2, " 0:0")
    year, month, day = (graph.cast(graph.doubles(part), np.int64) for part in split(date, "-", 3, ""))
    hour, minute, second = map(graph.doubles, split(time, ":", 3, ":0"))
    whole = graph.Add(_first_day(graph, year, month), graph.Sub(day, 1))
    exists = graph.And(graph.Greater(day, 0), graph.Less(whole, _first_day(graph, year, graph.Add(month, 1))))
    seconds = graph.Add(graph.Mul(graph.Add(graph.Mul(hour, 60.0), minute), 60.0), second)
    days = graph.Add(graph.doubles(whole), graph.Div(seconds, 86_400.0))
    is_other = graph.And(graph.Not(is_iso), graph.RegexFullMatch(text, pattern=r"(?s).*\d.*"))
    return graph.cast(graph.Where(graph.And(is_iso, exists), days, np.nan), np.float32), is_other


def _first_day(graph: Graph, year: Value, month: Value) -> Value:
    """Return the first of a month, as days since 1970.

    It counts in years that begin in March, so that a leap day comes last.
    """
    year = graph.Sub(year, graph.cast(graph.Less(month, 3), np.int64))
    months_since_march = graph.Mod(graph.Add(month, 9), 12)
    into_year = graph.Div(graph.Add(graph.Mul(months_since_march, 153), 2), 5)  # five months have 153 days
    leap_days = graph.Add(graph.Sub(graph.Div(year, 4), graph.Div(year, 100)), graph.Div(year, 400))
    return graph.Add(graph.Add(graph.Mul(year, 365), leap_days), graph.Sub(into_year, DAYS_TO_1970))
