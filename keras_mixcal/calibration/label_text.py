"""Notices text that stands where a class should, but is a missing value or several classes."""

import re
from collections.abc import Callable, Collection, Iterable

from keras_mixcal.errors import InputError

# What pandas, R, spreadsheets, databases and people write where there is no value.
MISSING = {
    *("", "nan", "none", "null", "na", "n/a", "<na>", "nat", "\\n", "?", "-", "--"),
    *("#n/a", "#nv", "#value!", "#ref!", "#name?", "#div/0!", "#num!", "#null!"),
}
# As likely a class: no finding, a negative result, sodium.
_ALSO_CLASSES = {"none", "None", "NONE", "-", "--", "Na", "na", "nat", "Nat", "NAT", "Null", "Nan"}


def is_missing(text: str) -> bool:
    """Whether a text is blank, or a word for a missing value in any letter case."""
    return text.strip().casefold() in MISSING


def is_surely_missing(text: str) -> bool:
    """Whether a text is a word for a missing value that is seldom a class, or Python's `None`."""
    return text == "None" or (is_missing(text) and text not in _ALSO_CLASSES)


def require_one_class_each(
    labels: Iterable[str], blame: Callable[[str], str], known: Collection[str] = ()
) -> None:
    """Raise at the first label that is no class, or several, unless the label is `known` to be one.

    `blame` says where a label first stands.
    """
    distinct = list(dict.fromkeys(labels))
    listing = _listing_several(distinct)
    for label in (label for label in distinct if label not in known):
        if is_missing(label) and not _may_be_a_class(label.strip(), distinct):
            raise InputError(
                f"{blame(label)}, which marks a missing value. Fill in or remove such rows. If it "
                "is a class, give it another name."
            )
        if label in listing:
            raise InputError(
                f"{blame(label)}, which lists several classes, but a row has one class. Keep one; "
                "or, if together they are a class, give that a name of its pieces."
            )


def marks_of_no_class(labels: Iterable[str]) -> set[str]:
    """Return those of a column's labels that stand for a missing value."""
    distinct = list(set(labels))
    return {word for word in distinct if is_missing(word) and not _may_be_a_class(word, distinct)}


def _may_be_a_class(word: str, labels: list[str]) -> bool:
    """The other labels tell: `NA` beside `EU` is a region, and `?` beside `!` a character."""
    others = [label for label in labels if not is_missing(label)]
    if word == "None" and all(re.fullmatch(r"[-\d.]+|True|False", other) for other in others):
        return False
    if word == "NA":
        return len(others) > 1 and all(re.fullmatch("[A-Z]{2}", other) for other in others)
    if word == "?":
        return any(re.fullmatch(r"[^\w+]", other) for other in others)
    return word in _ALSO_CLASSES


def _listing_several(labels: list[str]) -> set[str]:
    """A list's items are labels too, or come in two orders. `blue green` needs both signs."""
    lists = set()
    for separators, needs_both in ((r"[;|]|,(?!\d+$)", False), (r"[\s,+&/]", True)):
        items = {label: _items(label, separators) for label in labels}
        alone = {pieces[0] for pieces in items.values() if len(pieces) == 1}
        orders: dict[frozenset[str], set[tuple[str, ...]]] = {}
        for pieces in items.values():
            orders.setdefault(frozenset(pieces), set()).add(pieces)
        for label, pieces in items.items():
            signs = set(pieces) <= alone, len(orders[frozenset(pieces)]) > 1
            if len(set(pieces)) > 1 and (all(signs) if needs_both else any(signs)):
                lists.add(label)
    return lists


def _items(label: str, separators: str) -> tuple[str, ...]:
    pieces = (piece.strip(" '\"[]{}").casefold() for piece in re.split(separators, label))
    return tuple(filter(None, pieces))
