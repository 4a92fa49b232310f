"""The types of a table's columns. Each turns a cell into some of the model's input values."""

import contextlib
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import ClassVar

import numpy as np

from keras_mixcal.calibration.label_text import MISSING
from keras_mixcal.data.cells import plain
from keras_mixcal.data.words import TRUTH

# In the spelling of `key_of`.
GAPS = frozenset({*MISSING, ".", "n.a.", "missing", "unknown", "inf", "-inf", "\N{EM DASH}"})
WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+"  # Chinese and Japanese go by characters
LARGEST = 1e30  # which leaves float32 room to compute
# The parts of a date are set apart by single spaces first. Of two that fit, the earlier is taken.
DATE_FORMATS = (
    *("%Y %m %d", "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y", "%d %b %Y", "%d %B %Y"),
    *("%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %m", "%m %Y", "%b %Y", "%B %Y"),
)
_UNMISTAKABLE_DATES = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?(e-\d+)?")
_DIGITS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{others} ']\d{{2,3}})*[{others} ']\d{{3}})"
        rf"([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, others in ((".", ","), (",", "."))
}
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'", "$€£¥₹₩₽₺₪₫฿")
_TIME = re.compile(r"[ t](\d\d?):(\d\d)(?::(\d\d)[.\d]*)? ?([ap]m)? ?(?:z|utc|gmt|[-+][\d:]+)?$")
_WEEKDAY_OR_SEPARATOR = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|[-/., ]+")
# The roles of input values. A GAP follows each NUMBER, and is 1 where that is missing.
NUMBER, GAP, INDEX, WORD = "number", "gap", "index", "word"
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    """A column that gives no values. A subclass's fields are its rule, which a model stores.

    Attributes:
        type: What an export's description calls the type, whose `rule` it also has.
        noun: What the summary calls the type.
        example: A cell that every rule of the type reads, for the message on one that it does not.
    """

    name: str

    type: ClassVar = "unused"
    noun: ClassVar = "left out, as constant or with no common value"
    example: ClassVar = ""
    rule: ClassVar = "No values."

    @property
    def roles(self) -> tuple[str, ...]:
        """What each of the values is."""
        return ()

    @property
    def remark(self) -> str:
        """What the summary says of the rule, after the column's name."""
        return ""

    def values_of(self, key: str) -> Sequence[float]:
        """Return the values of a cell, as `key_of` spells it, or raise a `ValueError`."""
        return ()

    def read(self, cells: Iterable[str]) -> np.ndarray:
        """Return the values of some cells, with NaN for any that does not fit the rule."""
        places: dict[str, int] = {}  # each distinct cell is read once
        ids = np.array([places.setdefault(cell, len(places)) for cell in cells], int)
        values = np.full((len(places), len(self.roles)), np.nan, np.float32)
        for cell, place in places.items():
            with contextlib.suppress(ValueError):
                values[place] = self.values_of(key_of(cell))
        return values[ids]


@dataclass(frozen=True)
class Number(Column):
    """Measurements, counts and amounts. `codes`, such as -9999, stand for gaps.

    A DataFrame or a Parquet file has a decimal point, whatever the training rows had. So 1.234 is
    over a thousand only if the column `has_thousands_points`.
    """

    decimal_mark: str = "."
    unit: str = ""
    codes: Sequence[float] = ()
    has_thousands_points: bool = False

    type = "number"
    noun = "numbers"
    example = "1234.5"
    roles = NUMBER, GAP
    rule = (
        "Two values: the number and 0; or 0 and 1 for a gap or one of the `codes`. Drop the "
        "`unit`, currency signs and marks between thousands. 12% is 0.12, and (5) is -5. A "
        "`decimal_mark` is a point or a comma."
    )

    @property
    def remark(self) -> str:
        remarks = [f"{code:g} is a gap" for code in self.codes]
        if self.decimal_mark == ",":
            remarks.append("with a decimal comma")
        return ", ".join(remarks)

    def values_of(self, key: str) -> Sequence[float]:
        if key in GAPS:
            return 0, 1
        is_thousands = self.has_thousands_points and re.fullmatch(r"-?[1-9]\d?\d?\.\d{3}", key)
        mark = "." if PLAIN_NUMBER.fullmatch(key) and not is_thousands else self.decimal_mark
        number = number_in(key.removesuffix(self.unit), mark)
        return (0, 1) if number in self.codes else (number, 0)


@dataclass(frozen=True)
class Truth(Column):
    """Yes or no, in any spelling."""

    type = "truth"
    noun = "truth values"
    roles = NUMBER, GAP
    rule = (
        "Two values: 1 and 0 for one of the words under `true`; 0 and 0 for one under `false`; "
        "and 0 and 1 for anything else."
    )

    def values_of(self, key: str) -> Sequence[float]:
        return (TRUTH[key], 0) if key and key in TRUTH else (0, 1)


@dataclass(frozen=True)
class Date(Column):
    """Days or moments. Under any `format`, a cell may start with its year or name its month."""

    format: str = DATE_FORMATS[0]

    type = "date"
    noun = "dates"
    example = "2024-12-31"
    roles = NUMBER, GAP, INDEX, INDEX, INDEX
    rule = (
        "Five values: the days since 1970 with the time as their fraction, 0, the month (1 to 12), "
        "the weekday (Monday is 1) and the hour (0 to 23); or 0, 1, 0, 0, 0 for a gap. `format` is "
        "strptime's, with a space for each separator. A weekday's name and a time zone are ignored."
    )

    @property
    def remark(self) -> str:
        return {"%d %m": "day first", "%m %d": "month first"}.get(self.format[:5], "")

    def values_of(self, key: str) -> Sequence[float]:
        if key in GAPS:
            return 0, 1, 0, 0, 0
        for date_format in (self.format, *_UNMISTAKABLE_DATES):
            with contextlib.suppress(ValueError):
                moment = moment_in(key, date_format)
                days = (moment - _EPOCH) / timedelta(days=1)
                return days, 0, moment.month, moment.isoweekday(), moment.hour
        raise ValueError(key)


@dataclass(frozen=True)
class Category(Column):
    """One of some `values`, the commonest first. Every gap is the value ""."""

    values: Sequence[str] = ()

    type = "category"
    noun = "categories"
    roles = (INDEX,)
    rule = (
        'One value: the place among the `values`, counted from 1, or 0 for any other. A gap is "", '
        "and 3.0 is 3."
    )

    @staticmethod
    def value_in(key: str) -> str:
        """Return a cell as the `values` spell it."""
        return "" if key in GAPS else plain(key)

    def values_of(self, key: str) -> Sequence[float]:
        return (self._places.get(self.value_in(key), 0),)

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {value: place for place, value in enumerate(self.values, 1)}


@dataclass(frozen=True)
class FreeText(Column):
    """A bag of frequent `words`."""

    words: Sequence[str] = ()

    type = "text"
    noun = "free text"
    rule = (
        "1 for a gap and else 0; and then for each of the `words`, 1 if it is among the matches of "
        "the regular expression `word`, and else 0."
    )

    @property
    def roles(self) -> tuple[str, ...]:
        return (GAP,) + (WORD,) * len(self.words)

    @property
    def remark(self) -> str:
        return f"by {len(self.words):,} frequent words"

    def values_of(self, key: str) -> Sequence[float]:
        flags = bytearray(1 + len(self.words))
        flags[0] = key in GAPS
        for word in self._places.keys() & words_in(key):
            flags[self._places[word]] = 1
        return flags

    @functools.cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words, 1)}


COLUMN_TYPES = {rule.type: rule for rule in (Number, Truth, Date, Category, FreeText, Column)}


def key_of(cell: str) -> str:
    """Spell cells alike that differ only in letter case or spacing."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def number_in(key: str, decimal_mark: str = ".") -> float:
    """Read a number such as 1,234.5, 12%, $5 or (5), or raise a `ValueError`."""
    if decimal_mark == "." and PLAIN_NUMBER.fullmatch(key):  # the quick way
        return float(key)
    text = key.translate(_SIGNS).strip().removeprefix("'")
    if text.startswith("(") and text.endswith(")"):  # as accountants write a loss
        text = f"-{text[1:-1]}"
    digits = text.removesuffix("%").strip()
    if not _DIGITS[decimal_mark].fullmatch(digits):
        raise ValueError(key)
    thousands = "," if decimal_mark == "." else "."
    number = float(re.sub(f"[{thousands} ']", "", digits).replace(",", "."))
    if abs(number) > LARGEST:
        raise ValueError(key)
    return number / 100 if text.endswith("%") else number


def moment_in(key: str, date_format: str) -> datetime:
    """Read a date and any time of day as the clock showed it, or raise a `ValueError`."""
    if (time := _TIME.search(key)) is None:
        return _day(key, date_format)
    hours, minutes, seconds = (int(part or 0) for part in time.groups()[:3])
    if time[4]:
        hours = hours % 12 + (12 if time[4] == "pm" else 0)
    since_midnight = timedelta(hours=hours, minutes=minutes, seconds=seconds)
    return _day(key[: time.start()], date_format) + since_midnight


def words_in(key: str) -> list[str]:
    """Return the words of a text."""
    return re.findall(WORD_PATTERN, key)


@functools.lru_cache(2**14)
def _day(text: str, date_format: str) -> datetime:
    return datetime.strptime(_WEEKDAY_OR_SEPARATOR.sub(" ", text).strip(), date_format)
