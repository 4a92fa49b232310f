"""Tells the type of a column from its cells."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from keras_mixcal.data import column_rules as rules
from keras_mixcal.data.column_rules import Category, Column, Date, FreeText, Number, Truth
from keras_mixcal.data.words import TRUTH, heading_key

Counts = Mapping[str, int]  # how often a column has each cell but the gaps, as `key_of` spells it
_MOST = 0.9  # if this share of the cells are numbers or dates, the others are mistakes
_FEW_LEVELS = 12
_FEWEST_ROWS = 20  # to tell a running number from a measurement
_SAMPLE = 200
_ID_HEADING = re.compile(r"(.*_)?(id|uuid|guid)|index|unnamed_0(_\d+)?|row_?(number|num|no)?|")
# Two numbers with a point between them are one number.
_DATE = re.compile(r"\d+[-/]\d|\d+\.\d+\.|(\w+\W+)?[a-z]{3,9}\W+\d")
_CODE = re.compile(r"-9{2,}(\.9+)?|9{3,}")


def is_id(heading: str, cells: Sequence[str]) -> bool:
    """Whether a column only names or numbers its rows. A measurement or a date does not."""
    counts = counts_of(cells)
    filled = sum(counts.values())
    if len(counts) < 3:
        return False
    is_unique = len(counts) > _MOST * filled
    is_named = _ID_HEADING.fullmatch(heading_key(re.sub(r"(?<=[a-z])I[dD]$", "_id", heading)))
    column = type_of(heading, counts)
    if isinstance(column, Category):
        return is_unique and (bool(is_named) or filled >= _FEWEST_ROWS)
    if not isinstance(column, Number) or not all(re.fullmatch(r"\d+(\.0)?", c) for c in counts):
        return False
    if is_named and is_unique:
        return True
    if filled < _FEWEST_ROWS:
        return False
    numbers = np.array([float(key) for key in map(rules.key_of, cells) if key in counts])
    # The count may start again, as in files that were joined; but so does the hour of the day.
    if np.mean(np.diff(numbers) == 1) > _MOST and len(counts) > filled / 4:
        return True
    # Of so many measurements in so narrow a range, ten pairs would be equal.
    return len(counts) == filled and filled**2 / 2 > 10 * np.ptp(numbers)


def is_free_text(cells: Sequence[str]) -> bool:
    """Whether a column has sentences, and not categories, names of rows, numbers or dates."""
    return isinstance(type_of("", counts_of(cells)), FreeText)


def counts_of(cells: Iterable[str]) -> Counter[str]:
    """Count a column's cells but for the gaps, as `key_of` spells them."""
    counts = Counter[str]()
    for cell, count in Counter(cells).items():
        if (key := rules.key_of(cell)) not in rules.GAPS:
            counts[key] += count
    return counts


def type_of(name: str, counts: Counts, decimal_mark: str = ".") -> Column:
    """Return a column's rule, as yet without categories or words.

    `decimal_mark` decides where the cells leave that open, as 1,234 does.
    """
    if not counts:
        return Column(name)
    if counts.keys() <= TRUTH.keys() and len({TRUTH[key] for key in counts}) == 2:
        return Truth(name)
    if column := _as_number(name, counts, decimal_mark) or _as_date(name, counts):
        return column
    words = np.mean([len(rules.words_in(key)) for key in _sample(counts)])
    is_varied = len(counts) > max(sum(counts.values()) / 5, _FEW_LEVELS)
    is_unique = len(counts) > _MOST * sum(counts.values())
    if (words >= 2.5 and (is_varied or is_unique)) or (
        words >= 5 and len(counts) > 2 * _FEW_LEVELS
    ):
        return FreeText(name)
    return Category(name)


def decimal_marks(counts: Iterable[str]) -> list[str]:
    """Return the decimal mark under which more cells are numbers, or both if that is a tie."""
    marked = _sample([key for key in counts if "," in key or "." in key], 5 * _SAMPLE)
    read = {mark: len(_read(marked, partial(rules.number_in, decimal_mark=mark))) for mark in ".,"}
    return [mark for mark in read if read[mark] == max(read.values())]


def doubt_about(column: Column, counts: Counts) -> str:
    """Say how else all the cells could be read, if they could."""
    if isinstance(column, Date) and column.remark and len(_date_formats(counts)) > 1:
        return (
            f"No date under {column.name!r} shows whether its day or its month comes first. They "
            f"are read {column.remark}. If that is wrong, save them as 2024-12-31."
        )
    if isinstance(column, Number):
        thousands = "," if column.decimal_mark == "." else "."
        example = next((key for key in counts if thousands in key), None)
        if example is not None and len(decimal_marks(counts)) > 1:
            return (
                f"Under {column.name!r}, the mark in {example} is taken to set the thousands "
                "apart. If it is a decimal mark, save the numbers with more or fewer decimals."
            )
    return ""


def _as_number(name: str, counts: Counts, decimal_mark: str) -> Number | None:
    sample = _sample(counts)
    if all(map(str.isdigit, sample)) and any(re.match(r"0\d{3}", key) for key in sample):
        return None  # postal codes and the like
    units = Counter(re.sub(r"^.*[\d.,] ?", "", key) for key in sample if re.search(r"\d", key))
    unit = max(units, key=units.__getitem__, default="")
    if unit in ("%", ")") or units[unit] < _MOST * len(sample) or len(counts) <= _FEW_LEVELS:
        unit = ""
    bare = {key: key.removesuffix(unit) for key in counts}
    if not any(re.match(r"[\W\d]", key) for key in sample):
        return None
    marks = decimal_marks(bare.values())
    mark = decimal_mark if decimal_mark in marks else marks[0]
    numbers = _read(counts, lambda key: rules.number_in(bare[key], mark))
    others = counts.keys() - numbers.keys()
    # Numbers with the other mark count, so that a column of both is refused, and not misread.
    other_mark = "," if mark == "." else "."
    words = others - _read(others, lambda key: rules.number_in(bare[key], other_mark)).keys()
    if not _are_few(words, counts):
        return None
    if words and len(numbers) <= _FEW_LEVELS and min(counts[key] for key in words) > 2:
        return None  # levels such as 1, 2 and 3+
    has_points = mark == "," and any("." in key for key in numbers)
    return Number(name, mark, unit, _codes(np.unique(list(numbers.values()))), has_points)


def _codes(numbers: np.ndarray) -> tuple[float, ...]:
    """Return the numbers of nines that lie too far from the others to be among them."""
    ends = np.unique(np.append(numbers[:3], numbers[-3:]))
    nines = [float(number) for number in ends if _CODE.fullmatch(f"{number:.15g}")]
    others = np.setdiff1d(numbers, nines)
    if len(others) < 2:
        return ()
    low, high = others[0] - 3 * np.ptp(others), others[-1] + 3 * np.ptp(others)
    if others[0] >= 0:
        low = 0
    return tuple(number for number in nines if not low <= number <= high)


def _as_date(name: str, counts: Counts) -> Date | None:
    formats = _date_formats(counts)
    if not formats:
        return None

    def span(date_format: str) -> Any:
        moments = _read(counts, partial(rules.moment_in, date_format=date_format)).values()
        return max(moments) - min(moments)

    if "." in next(iter(counts)).split()[0]:  # where dots set the parts apart, the day is first
        formats.sort(key=lambda date_format: not date_format.startswith("%d"))
    elif len(formats) > 1:
        formats.sort(key=span)
    return Date(name, formats[0])


def _date_formats(counts: Counts) -> list[str]:
    """Return the formats under which the most cells are dates, if nearly all are under any."""
    sample, read = [key for key in _sample(counts, 20) if _DATE.match(key)], {}
    for date_format in rules.DATE_FORMATS:
        parse = partial(rules.moment_in, date_format=date_format)
        if _read(sample, parse):
            read[date_format] = _read(counts, parse).keys()
    others = counts.keys() - set().union(*read.values())
    if not _are_few(others, counts):
        return []
    most = max(map(len, read.values()))
    return [date_format for date_format, keys in read.items() if len(keys) == most]


def _are_few(keys: Iterable[str], counts: Counts) -> bool:
    return sum(counts[key] for key in keys) <= (1 - _MOST) * sum(counts.values()) + 1e-9


def _sample(keys: Collection[str], size: int = _SAMPLE) -> list[str]:
    return list(itertools.islice(keys, 0, None, 1 + len(keys) // size))


def _read(keys: Iterable[str], parse: Callable[[str], Any]) -> dict[str, Any]:
    """Return the value of each cell that can be read."""
    values = {}
    for key in keys:
        with contextlib.suppress(ValueError):
            values[key] = parse(key)
    return values
