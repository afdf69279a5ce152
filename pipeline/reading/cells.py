"""Numbers and dates from text.

1,234 and 01/02/2024 mean different things in different countries. So each cell is read both ways, NaN
where a way does not fit, and whoever reads the file settles which one it uses.
"""

import datetime
import functools
import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.reading.options import FALSE, MISSING_FEATURE, TRUE

NOT_NUMBERS = {"none", "inf", "+inf", "-inf", "infinity", "-infinity"}
PLAIN_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
LONG_FLOAT = r"^-?\d(\.\d+)?e\+(1[5-9]|[2-9]\d)$"
DECORATION = "^[$€£¥] ?| ?[%$€£¥]$"
# A number with a unit before or after it, such as "79.9 kg" or "rs. 500".
# These patterns avoid Unicode's classes of letters and symbols, which take milliseconds to compile.
WITH_UNIT = (
    r"^(?P<before>(?:[^\d .,+<>=(-][^\d ]*?)?) ?(?P<number>[+-]?\d(?:[\d.,' ]*\d)?|\.\d+) ?"
    r"(?P<after>(?:[^\d .,:;'/%)+-][^ ]*(?: [^\d ]+)?)?)$"
)
CURRENCY = "[$¢-¥฿\u20a0-\u20c0]"
ANY_UNIT = "*"
TIME_OF_DAY = r"^(2[0-3]|[01]?\d):([0-5]\d)(?::([0-5]\d))? ?(?:([ap])\.?m\.?)?$"
LIMIT = "^(?:[<>]=?|=[<>]|[≤≥≦≧⩽⩾]) *"  # of a laboratory's range
DURATION = r"^(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$|^(-?\d+) days?$"
GROUP_MARKS = " '\u2019"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DATE = re.compile(
    r"(?P<a>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<b>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?[-/., ]{1,2}(?P<c>\d{1,4})"
    r"(?:[ ,t]+(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d))? ?(?P<half>[ap]m)?)?"
)
PACKED_DATE = re.compile(rf"(\d\d?)?({'|'.join(MONTHS)})(\d\d|\d{{4}})(?:[: t](.*))?")  # Stata's and SAS's
PERIOD = re.compile(r"(\d{4})(?:m(\d\d?)|q([1-4]))")
EPOCH = datetime.datetime(1970, 1, 1)

Readings = tuple[np.ndarray, np.ndarray]  # each cell's value when read one way, and when read the other


def cleaned(cells: pa.Array) -> pa.Array:
    """Normalise cells to the form that the other functions here expect: NFKC, trimmed and in lower case."""
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.utf8_normalize(cells, "NFKC")  # full-width digits, and the many kinds of space
    if pc.any(pc.starts_with(cells, "'")).as_py():  # as write_csv marks -$5, so that it stays text
        cells = pc.replace_substring_regex(cells, r"^'([=+@\t\r-])", r"\1")
    return pc.utf8_lower(pc.utf8_trim_whitespace(cells))


def has_no_value(cells: pa.Array, codes: Collection[str] = ()) -> np.ndarray:
    """Return a mask of the cleaned cells that spell a missing value, an infinity or one of `codes`."""
    return _mask(pc.is_in(cells, _spellings_of_no_value(frozenset(codes))))


@functools.lru_cache(maxsize=64)
def _spellings_of_no_value(codes: frozenset[str]) -> pa.Array:
    return pa.array([*MISSING_FEATURE, *NOT_NUMBERS, *codes])


def is_yes_or_no(cells: pa.Array) -> np.ndarray:
    return _mask(pc.is_in(cells, pa.array([*TRUE, *FALSE])))


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return a mask of the cells in which the regular expression is found."""
    return _mask(pc.match_substring_regex(cells, pattern))


def read_numbers(
    cells: pa.Array, *, uses_decimal_point: bool, in_points: bool, unit: str = "", is_basic: bool = False
) -> Readings:
    """Return each cleaned cell's value with a decimal point, and its value with a decimal comma.

    Yes is 1, no is 0, <10 is 10, (5.50) is -5.5, and a duration or a time of day counts seconds. A cell may
    also have `unit` before or after its number. `is_basic` is `Column.basic_numbers`.

    >>> written = pa.array(["-$1,200.50", "(5.50)", "1,26,538", "8:24 pm", "79.9 kg", "176 lb"])
    >>> read_numbers(written, uses_decimal_point=True, in_points=True, unit="kg")[0].tolist()
    [-1200.5, -5.5, 126538.0, 73440.0, 79.9, nan]
    """
    point = _cast_where(cells, pc.match_substring_regex(cells, PLAIN_NUMBER))
    comma = point.copy()
    rest = np.isnan(point)
    if not uses_decimal_point:
        has_point = ~rest & _mask(pc.match_substring(cells, "."))
        if has_point.any():
            comma[has_point] = _parsed_with(cells.filter(pa.array(has_point)), ",", ".")
    if rest.any():
        rest &= ~has_no_value(cells)
    if not rest.any():
        return point, comma

    written = cells.filter(pa.array(rest))
    divisors = 1 if in_points else np.where(matching(written, "%$"), 100, 1)
    text = _undecorated(written, is_basic)
    if unit:
        text = _without_unit(text, unit)
    point[rest] = _parsed_with(text, ".", ",") / divisors
    comma[rest] = _parsed_with(text, ",", ".") / divisors

    clocks = {DURATION: _seconds}
    if not is_basic:
        clocks[TIME_OF_DAY] = _seconds_since_midnight
    for pattern, seconds_in in clocks.items():
        is_timed = rest.copy()
        is_timed[rest] = matching(written, pattern)
        if is_timed.any():
            seconds = [seconds_in(each) for each in cells.filter(pa.array(is_timed)).to_pylist()]
            point[is_timed] = comma[is_timed] = seconds
    return point, comma


def units_of(cells: pa.Array) -> np.ndarray:
    """Return the unit in each cleaned cell, or "" where it is not a number with a unit.

    >>> units_of(pa.array(["79.9 kg", "rs. 500", "<2 years", "1 year", "1e5", "2 days", "north"])).tolist()
    ['kg', 'rs.', 'year', 'year', '', '', '']
    """
    if matching(cells, PLAIN_NUMBER).all():
        return np.full(len(cells), "", object)
    _, units = _number_and_unit(_undecorated(cells, is_basic=False))
    return units.to_numpy(zero_copy_only=False)


def read_dates(cells: pa.Array) -> Readings:
    """Return each cleaned cell's days since 1970 with the day first, and with the month first."""
    days = np.array([_days(_unpacked(text)) for text in cells.to_pylist()]).reshape(-1, 2)
    return days[:, 0], days[:, 1]


def has_lost_digits(cells: pa.Array) -> np.ndarray:
    """Return a mask of whole numbers too long for a float, as pandas saves them in a column with a blank."""
    return matching(cells, LONG_FLOAT)


def row_texts(columns: list[pa.DictionaryArray]) -> list[bytes]:
    """Join each row's cells, without the case, spaces and final .0 that saving again tends to change."""

    def steady(text: pa.Array) -> pa.Array:
        unpadded = pc.replace_substring(pc.utf8_lower(text), " ", "")
        return pc.if_else(pc.ends_with(unpadded, ".0"), pc.utf8_slice_codeunits(unpadded, 0, -2), unpadded)

    cells = (steady(column.dictionary).take(column.indices) for column in columns)
    return pc.binary_join_element_wise(*cells, "", "\x1f").cast(pa.binary()).to_pylist()


def looks_like_a_date(text: str) -> bool:
    """Return whether a cleaned cell is written as a date.

    That includes a year of two digits, which leaves the century unknown and the date unread.
    """
    text = _unpacked(text)
    match = DATE.fullmatch(text)
    if match and len(match["c"]) == 2 and (match["mark"] == "/" or match["b"][:3] in MONTHS):
        return True
    return not np.isnan(_days(text)).all()


def per_cell(cells: pa.DictionaryArray, convert: Callable[[pa.Array], np.ndarray | pa.Array]) -> np.ndarray:
    """Return the result of `convert` for each cell, while converting each distinct text only once."""
    if len(cells) < len(cells.dictionary):
        return np.asarray(convert(cells.dictionary_decode()))
    return np.asarray(convert(cells.dictionary))[cells.indices.to_numpy()]


def where_all(
    columns: Sequence[pa.DictionaryArray], holds: Callable[[int, pa.Array], np.ndarray | pa.Array]
) -> np.ndarray:
    """Return a mask of the rows where `holds(column index, texts)` is true of every cell.

    The column with the fewest distinct texts goes first, as it usually rules out every row.
    """
    found = np.ones(len(columns[0]), bool)
    for index, cells in sorted(enumerate(columns), key=lambda pair: len(pair[1].dictionary)):
        if not found.any():
            break
        rest = cells if found.all() else cells.filter(pa.array(found))
        found[found] = per_cell(rest, functools.partial(holds, index))
    return found


def texts(cells: pa.DictionaryArray) -> list[str]:
    """Return the cells as Python strings."""
    return per_cell(cells, lambda text: text.to_numpy(zero_copy_only=False)).tolist()


def _undecorated(text: pa.Array, is_basic: bool) -> pa.Array:
    """Strip a laboratory's < or >, a currency and a percent sign, and write 1 and 0 for yes and no."""
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, LIMIT, "")
    if not is_basic:
        accountants_minus = rf"^\(({CURRENCY}? ?[\d.,]+)\)$"
        text = pc.replace_substring_regex(text, accountants_minus, r"-\1")
        text = pc.replace_substring_regex(text, f"^([+-]?) ?{CURRENCY} ?| ?{CURRENCY}$", r"\1")
        # India groups the digits above the thousands in twos.
        indian = r"^([+-]?\d\d?),(\d\d)(?:,(\d\d))?(?:,(\d\d))?,(\d{3}(?:\.\d+)?)$"
        text = pc.replace_substring_regex(text, indian, r"\1\2\3\4\5")
    text = pc.replace_substring_regex(text, DECORATION, "")
    for words, digit in ((TRUE, "1"), (FALSE, "0")):
        text = pc.if_else(pc.is_in(text, pa.array(words)), digit, text)
    return text


def _number_and_unit(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    parts = pc.extract_regex(text, WITH_UNIT)
    number, before, after = (pc.struct_field(parts, name) for name in ("number", "before", "after"))
    unit = pc.binary_join_element_wise(before, after, "").fill_null("")
    unit = pc.replace_substring_regex(unit, r"^([a-z][a-z]+)s$", r"\1")  # "1 year" and "2 years" share theirs
    has_own_rule = matching(text, f"{PLAIN_NUMBER}|{DURATION}")
    return number, pc.if_else(has_own_rule, "", unit)


def _without_unit(text: pa.Array, unit: str) -> pa.Array:
    """Strip this unit from the cells. A cell in another unit stays as it is, and so is no number."""
    number, units = _number_and_unit(text)
    if unit == ANY_UNIT:
        return pc.if_else(pc.not_equal(units, ""), number, text)
    return pc.if_else(pc.equal(units, unit), number, text)


def _seconds_since_midnight(text: str) -> float:
    hour, minute, second, half = re.findall(TIME_OF_DAY, text)[0]
    hours = int(hour)
    if half:
        hours = _on_24_hour_clock(hours, is_afternoon=half == "p")
    return 3600.0 * hours + 60 * int(minute) + int(second or 0)


def _on_24_hour_clock(hour: int, *, is_afternoon: bool) -> int:
    return hour % 12 + (12 if is_afternoon else 0)


def _seconds(text: str) -> float:
    parts = (float(part or 0) for part in re.findall(DURATION, text)[0])
    return sum(part * unit for part, unit in zip(parts, (86_400, 3600, 60, 1, 86_400), strict=True))


def _unpacked(text: str) -> str:
    """Rewrite 26feb2015:13:30 as 26-feb-2015 13:30, and a month or a quarter as its first day."""
    if period := PERIOD.fullmatch(text):
        year, month, quarter = period.groups()
        return f"{year}/{month or 3 * int(quarter) - 2}/1"
    if packed := PACKED_DATE.fullmatch(text):
        day, month, year, time = packed.groups()
        if day or len(year) == 4:
            text = f"{day or 1}-{month}-{year} {time or ''}".strip()
    if text[:4].isdecimal():
        return text
    return re.sub(r"(:\d\d:\d\d)[.,]\d+", r"\1", text)  # without any fraction of a second


def _parsed_with(text: pa.Array, decimal: str, thousands: str) -> np.ndarray:
    """Parse numbers that are written with these separators. A cell that does not fit them is NaN."""
    groups = f"[{thousands}{GROUP_MARKS}]"
    pattern = rf"^[+-]?((\d+|[1-9]\d{{0,2}}({groups}\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)(e[+-]?\d+)?$"
    plain = pc.replace_substring(pc.replace_substring_regex(text, groups, ""), decimal, ".")
    return _cast_where(plain, pc.match_substring_regex(text, pattern))


def _cast_where(text: pa.Array, valid: pa.Array) -> np.ndarray:
    is_valid = _mask(valid)
    values = np.full(len(text), np.nan)
    values[is_valid] = text.filter(valid).cast(pa.float64()).to_numpy()
    return values


def _mask(flags: pa.Array) -> np.ndarray:
    return flags.to_numpy(zero_copy_only=False)


@functools.lru_cache(maxsize=100_000)
def _days(text: str) -> tuple[float, float]:
    """Return a date's days since 1970 with the day first, and with the month first."""
    try:
        moment = datetime.datetime.fromisoformat(text.upper())
        days = _since_epoch(moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta()))
        return days, days
    except (ValueError, OverflowError):
        match = DATE.fullmatch(text)
    if match is None:
        return np.nan, np.nan
    a, b, c = match["a"], match["b"], match["c"]
    if len(a) == 4 and a.isdecimal():
        days = _from_parts(match, year=a, month=b, day=c)
    elif a.isalpha():
        days = _from_parts(match, year=c, month=a, day=b)
    elif b.isalpha() or match["mark"] == ".":  # dots are written only where the day comes first
        days = _from_parts(match, year=c, month=b, day=a)
    else:
        return _from_parts(match, year=c, month=b, day=a), _from_parts(match, year=c, month=a, day=b)
    return days, days


def _from_parts(match: re.Match[str], year: str, month: str, day: str) -> float:
    hour, minute, second = (int(match[part] or 0) for part in ("hour", "minute", "second"))
    if match["half"]:
        hour = _on_24_hour_clock(hour, is_afternoon=match["half"] == "pm")
    try:
        number = int(month) if month.isdecimal() else MONTHS.index(month[:3]) + 1
        moment = datetime.datetime(int(year), number, int(day), hour, minute, second)
    except ValueError:
        return np.nan
    return _since_epoch(moment) if len(year) == 4 else np.nan


def _since_epoch(moment: datetime.datetime) -> float:
    return (moment - EPOCH) / datetime.timedelta(days=1)
