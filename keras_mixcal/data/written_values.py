"""Reads one cell as a number, a date or some words, by a rule that its whole column shares."""

import functools
import re
import unicodedata
from datetime import datetime, timedelta

from keras_mixcal.calibration.label_text import MISSING as MISSING

# In the spelling of `key_of`.
GAPS = frozenset({*MISSING, ".", "n.a.", "missing", "unknown", "inf", "-inf", "\N{EM DASH}"})
WORD_PATTERN = r"[\u3040-\u9fff]|[^\W\d_\u3040-\u9fff]+"  # Chinese and Japanese go by characters
LARGEST = 1e30  # which leaves float32 room to compute
# The parts of a date are set apart by single spaces first. Of two that fit, the earlier is taken.
DATE_FORMATS = (
    *("%Y %m %d", "%m %d %Y", "%d %m %Y", "%m %d %y", "%d %m %y", "%d %b %Y", "%d %B %Y"),
    *("%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %m", "%m %Y", "%b %Y", "%B %Y", "%Y%m%d"),
)
PLAIN_NUMBER = re.compile(r"-?\d{1,20}(\.\d+)?(e-\d+)?")
_DIGITS = {
    mark: re.compile(
        rf"[-+]?(\d*|[1-9]\d{{0,2}}([{others} ']\d{{2,3}})*[{others} ']\d{{3}})"
        rf"([{mark}]\d*)?(e[-+]?\d+)?"
    )
    for mark, others in ((".", ","), (",", "."))
}
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{RIGHT SINGLE QUOTATION MARK}", "-'", "$€£¥₹₩₽₺₪₫฿")
_TIME = re.compile(r"[ t](\d\d?):(\d\d)(?::(\d\d)[.\d]*)? ?([ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?$")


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
    return datetime.strptime(re.sub(r"[-/., ]+", " ", text).strip(), date_format)
