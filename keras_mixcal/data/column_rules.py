"""The types of a table's columns. Each turns a cell into some of the model's input values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import ClassVar

from keras_mixcal.data.cells import plain
from keras_mixcal.data.words import TRUTH
from keras_mixcal.data.written_values import (
    DATE_FORMATS,
    GAPS,
    PLAIN_NUMBER,
    moment_in,
    number_in,
    words_in,
)

# The roles of input values. A GAP follows each NUMBER, and is 1 where that is missing.
NUMBER, GAP, INDEX, WORD = "number", "gap", "index", "word"
_EPOCH = datetime(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    """A column that gives no values. A subclass's fields are its rule, which a model stores.

    Attributes:
        type: What an export's description calls the type, whose `rule` it also has.
        noun: What the summary calls the type.
    """

    name: str

    type: ClassVar = "unused"
    noun: ClassVar = "unused"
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
    rule = (
        "Two values: the number and 0; or 0 and 1 for a gap or one of the `codes`. Drop the "
        "`unit`, currency signs and marks between thousands. 12% is 0.12, and (5) is -5. A "
        "`decimal_mark` is a point or a comma."
    )

    @property
    def roles(self) -> tuple[str, ...]:
        return NUMBER, GAP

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
    rule = (
        "Two values: 1 and 0 for one of the words under `true`; 0 and 0 for one under `false`; "
        "and 0 and 1 for anything else."
    )

    @property
    def roles(self) -> tuple[str, ...]:
        return NUMBER, GAP

    def values_of(self, key: str) -> Sequence[float]:
        return (TRUTH[key], 0) if key and key in TRUTH else (0, 1)


@dataclass(frozen=True)
class Date(Column):
    """Days or moments. A cell that starts with its year is understood under any `format`."""

    format: str = DATE_FORMATS[0]

    type = "date"
    noun = "dates"
    rule = (
        "Five values: the days since 1970 with the time as their fraction, 0, the month (1 to 12), "
        "the weekday (Monday is 1) and the hour (0 to 23); or 0, 1, 0, 0, 0 for a gap. `format` is "
        "strptime's, with a space for each separator. A time zone is ignored."
    )

    @property
    def roles(self) -> tuple[str, ...]:
        return NUMBER, GAP, INDEX, INDEX, INDEX

    @property
    def remark(self) -> str:
        return {"%d %m": "day first", "%m %d": "month first"}.get(self.format[:5], "")

    def values_of(self, key: str) -> Sequence[float]:
        if key in GAPS:
            return 0, 1, 0, 0, 0
        try:
            moment = moment_in(key, self.format)
        except ValueError:
            moment = moment_in(key, DATE_FORMATS[0])
        days = (moment - _EPOCH) / timedelta(days=1)
        return days, 0, moment.month, moment.isoweekday(), moment.hour


@dataclass(frozen=True)
class Category(Column):
    """One of some `values`, the commonest first. Every gap is the value ""."""

    values: Sequence[str] = ()

    type = "category"
    noun = "categories"
    rule = (
        'One value: the place among the `values`, counted from 1, or 0 for any other. A gap is "", '
        "and 3.0 is 3."
    )

    @property
    def roles(self) -> tuple[str, ...]:
        return (INDEX,)

    @staticmethod
    def value_in(key: str) -> str:
        """Return a cell as the `values` spell it."""
        return "" if key in GAPS else plain(key)

    def values_of(self, key: str) -> Sequence[float]:
        return (self._places.get(self.value_in(key), 0),)

    @cached_property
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

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.words, 1)}


COLUMN_TYPES = {rule.type: rule for rule in (Number, Truth, Date, Category, FreeText, Column)}
