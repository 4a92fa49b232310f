"""Matches labels that were typed as text to the classes that a file's outputs name."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from keras_mixcal.calibration.class_order import stated_order
from keras_mixcal.data.cells import key_of, plain, shared_start
from keras_mixcal.data.words import TRUTH
from keras_mixcal.errors import InputError, listed

_POLES = {word: int(truth) for word, truth in TRUTH.items() if word}
_POLES |= {"-1": 0, "negative": 0, "neg": 0, "positive": 1, "pos": 1}
_NEGATED = re.compile(r"(no|not|non)[ -].*")

Blame = Callable[[str], str]  # says where the file first has a label


@dataclass(frozen=True)
class Classes:
    """The classes, in the order of the outputs.

    Attributes:
        ids: The class of each label, as the file spells it.
        basis: What tied the labels to the outputs, in words.
    """

    names: Sequence[str]
    ids: dict[str, int]
    basis: str

    @property
    def by_position(self) -> bool:
        """Whether nothing but their order tied the labels to the outputs."""
        return self.basis in ("by position", "as the positive class")

    @property
    def spellings(self) -> list[str]:
        """What the labels call each class, or its name if no row has it."""
        spelled = {index: label for label, index in self.ids.items()}
        others = map(str, range(len(self.names))) if self.by_position else self.names
        return [plain(spelled.get(index, other)) for index, other in enumerate(others)]

    def absent(self, opening: str, ids: Iterable[int]) -> str:
        """Return a sentence to append on the classes that are not among the `ids`, or ""."""
        missing = sorted(set(range(len(self.names))) - set(ids))
        return f". {opening} {listed(self.names[k] for k in missing)}" if missing else ""


def match_columns(
    labels: Sequence[str], names: Sequence[str], order: Sequence[str] | None, blame: Blame
) -> Classes:
    """Tie the distinct `labels` to the `names` of two or more columns, or to a stated `order`."""
    if order is not None:
        order = stated_order(order, len(names))
        ids = _by_name(labels, order)
        if unknown := [label for label in labels if label not in ids]:
            raise InputError(
                f"{blame(unknown[0])}, which `class_order` lacks. Give each output's class as the "
                f"labels spell it: {listed(map(plain, labels))}."
            )
        # Words name the classes better than the numbers that stand for them.
        words_for_numbers = all(map(_is_whole, order)) and not heading_numbers(names)
        return Classes(names if words_for_numbers else order, ids, "by `class_order`")

    named = _by_name(labels, names)
    best: dict[str, int] = {}
    for basis, places in _ways(labels, names):
        if len(ids := places | named) == len(labels):
            return Classes(names, ids, basis)
        best = max(best, ids, key=len)
    label = next(label for label in labels if label not in best)
    way_out = (
        "Correct the label, add the missing column, or give each output's class as the labels "
        "spell it by `class_order`."
    )
    from_one = [str(number + 1) for number in range(len(names))]
    if set(map(key_of, labels)) <= set(from_one) and key_of(label) == from_one[-1]:
        way_out = (
            f"The labels seem to count from 1 to {len(names)}, and the outputs from 0. If so, "
            f"subtract 1 from the labels, or pass `class_order={from_one}`"
        )
    raise InputError(
        f"{blame(label)}, which is no output's class. The {len(names)} classes are "
        f"{listed(names)}. {way_out}"
    )


def columns_of(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Return the place of as many labels as can be found among the names, but never by position."""
    ways = (ids for basis, ids in _ways(labels, names) if basis != "by position")
    best = max((ids | _by_name(labels, names) for ids in ways), key=len)
    return best if len(set(best.values())) == len(best) else _by_name(labels, names)


def match_lone_column(
    labels: Sequence[str], name: str, order: Sequence[str] | None, blame: Blame
) -> Classes:
    """Return two classes, of which the second is the one that a lone output stands for."""
    spelled = {key_of(label): plain(label) for label in reversed(labels)}
    if order is not None and len(order) > 1:
        return match_columns(labels, stated_order(order, 2), order, blame)
    if len(spelled) > 2:
        third = list({key_of(label): label for label in labels}.values())[2]
        raise InputError(
            f"{blame(third)}, one of {len(spelled)} ({listed(labels)}), but "
            "there is one output. Add one for each class; or, if it is the confidence of the "
            "predicted class, add that class as `predicted`."
        )
    name, basis = (name, "by its heading") if order is None else (order[0], "by `class_order`")
    word = _without_class(name)
    poles = _poles(list(spelled))
    if named := _label_named(list(spelled.values()), name):
        other = next((label for label in spelled.values() if label != named), f"not {named}")
        names = [other, named]
    elif poles is not None and (word in _POLES or (order is None and not _NEGATED.fullmatch(word))):
        sides = ["0", "1"]
        for key, pole in zip(spelled, poles, strict=True):
            sides[pole] = spelled[key]
        names = sides if _POLES.get(word, 1) else sides[::-1]
        basis = basis if word in _POLES else "as the positive class"
    else:
        raise InputError(
            f"There is one output, and it is unclear which of the labels ({listed(labels)}) it "
            "stands for. Name that one by `class_order`. If it is the confidence of the predicted "
            "class, add that class as `predicted`."
        )
    return Classes(names, _by_name(labels, names), basis)


def shared_classes(labels: Collection[str], predicted: Collection[str]) -> Classes:
    """Return the classes that true and predicted labels have between them, in order."""
    spelled = {key_of(label): plain(label) for label in (*predicted, *labels)}
    true, said = (sorted({key_of(label) for label in column}) for column in (labels, predicted))
    same = {key: key for key in spelled}
    if (true_poles := _poles(true)) and (poles := _poles(said)):  # such as True and 1
        sides = dict(zip(true_poles, true, strict=True))
        same |= {key: sides.get(pole, key) for key, pole in zip(said, poles, strict=True)}
    keys = sorted(set(same.values()), key=lambda key: (int(key) if _is_whole(key) else 0, key))
    places = {key: index for index, key in enumerate(keys)}
    ids = {label: places[same[key_of(label)]] for label in (*labels, *predicted)}
    return Classes([spelled[key] for key in keys], ids, "by name")


def names_a_class(labels: Sequence[str], name: str) -> bool:
    """Whether the name in a lone output's heading says which class it stands for."""
    word = _without_class(name)
    return word in _POLES or bool(_NEGATED.fullmatch(word)) or bool(_label_named(labels, name))


def named_by(labels: Sequence[str], names: dict[int, str]) -> dict[int, str]:
    """Return the columns whose `names` are among the labels."""
    columns, texts = list(names), list(names.values())
    places = (_by_words(labels, texts) | _by_name(labels, texts)).values()
    return {columns[place]: texts[place] for place in sorted(places)}


def heading_numbers(names: Sequence[str]) -> list[int]:
    """Return the number that tells each name from the others, as in `class_10`, or nothing."""
    by_name = [[int(digits) for digits in re.findall(r"\d{1,18}", name)] for name in names]
    places = zip(*by_name, strict=False)
    return next((list(numbers) for numbers in places if len(set(numbers)) == len(names)), [])


def _without_class(name: str) -> str:
    return re.sub(r"^(class|label)[ =]?(?=.)|(?<=.) class$", "", key_of(name))


def _label_named(labels: Sequence[str], name: str) -> str:
    matches = _by_words(labels, [name, ""]) | _by_name(labels, [name])
    return next(iter(matches or _by_name(labels, [_without_class(name)])), "")


def _ways(labels: Sequence[str], names: Sequence[str]) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield each way to find a label's column, the surest first."""
    yield "by name", _by_words(labels, names)
    numbers = heading_numbers(names)
    poles = _poles(list(map(key_of, labels)))
    sides = _poles(list(map(key_of, names))) or _poles(_cores(names))
    if poles and sides:
        yield "by meaning", {k: sides.index(pole) for k, pole in zip(labels, poles, strict=True)}
    yield "by the number in its heading", _by_name(labels, list(map(str, numbers)))
    if numbers == sorted(numbers) and not any(_is_whole(key_of(name)) for name in names):
        if poles and len(names) == 2:
            yield "by position", dict(zip(labels, poles, strict=True))
        else:
            yield "by position", _by_name(labels, list(map(str, range(len(names)))))


def _by_name(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    exact, alike = _places(names), _places(list(map(key_of, names)))
    ids = {label: exact.get(label, alike.get(key_of(label))) for label in labels}
    return {label: index for label, index in ids.items() if index is not None}


def _by_words(labels: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """R writes `Iris.setosa` for `Iris-setosa`, and others put the same words around each name."""
    places = _places(_cores(names)) | _places([" ".join(_words(name)) for name in names])
    words = {label: " ".join(_words(label)) for label in labels if not _is_whole(key_of(label))}
    if len(set(words.values())) < len(set(map(key_of, words))):  # such as `A` and `A+`
        return {}
    return {label: places[text] for label, text in words.items() if text in places}


def _cores(names: Sequence[str]) -> list[str]:
    """The names without the words that all of them start or end with."""
    split = list(map(_words, names))
    start = shared_start(split)
    end = shared_start(words[::-1] for words in split)
    return [" ".join(words[start : len(words) - end]) for words in split]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", key_of(text))


def _places(keys: Sequence[str]) -> dict[str, int]:
    """The place of each key that occurs once."""
    last = {key: index for index, key in enumerate(keys)}
    twice = {key for index, key in enumerate(keys) if last[key] != index}
    return {key: index for key, index in last.items() if key and key not in twice}


def _poles(keys: Sequence[str]) -> list[int] | None:
    """0 or 1 for each key, if the keys are the two sides of a truth value."""
    poles = [_POLES[key] for key in keys if key in _POLES]
    return poles if len(poles) == len(keys) and len(set(poles)) == len(set(keys)) else None


def _is_whole(key: str) -> bool:
    return key.removeprefix("-").isdecimal()
