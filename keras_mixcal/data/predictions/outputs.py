"""Tells which of a table's columns hold the model's outputs."""

import collections
import itertools
import re
from collections.abc import Sequence

import numpy as np
from scipy import special

from keras_mixcal.calibration import inputs
from keras_mixcal.data import words
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.predictions.rows import Stated
from keras_mixcal.data.predictions.text_labels import heading_numbers, named_by
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, listed

NAME_THE_OUTPUTS = "If it is not a class, name the others like `logit_cat` or `prob_cat`."
# What is often saved beside the outputs.
_EXTRA = re.compile(
    r"unnamed_\d+.*|index|idx|row|inst|correct|prediction_set|max|value"
    r"|(.*_)?(id|loss|nll|entropy|margin|latency|time|ms|seconds|weights?|fold|epoch|seed)"
)
_KINDS = {
    **dict.fromkeys(words.LOGIT, "logits"),
    **dict.fromkeys(words.PROBABILITY, "probs"),
    **dict.fromkeys(words.CONFIDENCE, "confidence"),
    **dict.fromkeys(words.SCORE, ""),
    "p": "probs",
}
# Such as `logit_cat`, `prob 3`, `p0`, `P(cat)`, `.pred_cat` or `y_pred_proba`, but not `proboscis`.
_KIND_FIRST = re.compile(
    r"\.?(?:(?:y|pred|predicted|prediction|scored|class|model|(?P<top>max|top1?))[_ .])*"
    rf"(?P<kind>{'|'.join(_KINDS)})"
    r"(?:\s*[(\[](?P<bracketed>.+)[)\]]|(?:[_ .:-]|(?=\d))(?P<name>.+))?",
    re.IGNORECASE | re.DOTALL,
)
_KIND_LAST = re.compile(
    rf"(?P<name>.+)[_ .:-](?P<kind>{'|'.join(words.LOGIT + words.PROBABILITY)})",
    re.IGNORECASE | re.DOTALL,
)
_MARKED = ("logits", "probs")  # the kinds that leave no doubt
_MOST_STRAYS = 10  # on either side of the probabilities

Names = dict[int, str]  # the class that each column's heading names, by its position
Sample = np.ndarray  # the early rows of all columns, with NaN for text


def kinds_by_preference(from_logits: bool | None) -> list[str]:
    """Where a file has several kinds of outputs, logits have lost the least to rounding."""
    others = ["probs", "confidence", ""]
    return [*others, "logits"] if from_logits is False else ["logits", *others]


def parse_heading(heading: str) -> tuple[str | None, str]:
    """Return the kind of output that a heading speaks of, if any, and the class that it names."""
    if match := _KIND_FIRST.fullmatch(heading):
        kind = "confidence" if match["top"] else _KINDS[match["kind"].lower()]
        name = (match["bracketed"] or match["name"] or "").strip()
        if name or (match["kind"].lower(), kind) != ("p", "probs"):
            return kind, name
    if (match := _KIND_LAST.fullmatch(heading)) and heading_key(match["name"]) != "log":
        return _KINDS[match["kind"].lower()], match["name"].strip()
    return None, heading


def choose_outputs(
    headings: Names, sample: Sample, labels: Sequence[str], stated: Stated
) -> tuple[Names, str]:
    """Return the outputs among the columns, and their `Rows.kind`. `labels` are distinct."""
    kinds, order = kinds_by_preference(stated.from_logits), stated.order
    classes = set(map(key_of, [*labels, *(order or ())]))
    by_kind: dict[str | None, Names] = {kind: {} for kind in (*kinds, None)}
    for at, heading in headings.items():
        # The label `risk` makes a class of that heading.
        kind, name = (None, heading) if key_of(heading) in classes else parse_heading(heading)
        if heading and (kind in _MARKED or not np.isnan(sample[:, at]).all()):
            by_kind[kind][at] = name
    by_kind = {kind: _without_extras(names, sample, classes) for kind, names in by_kind.items()}
    bare = by_kind.pop(None)
    families = {kind: {at: name for at, name in by_kind[kind].items() if name} for kind in kinds}

    for kind in (kind for kind in kinds if by_kind[kind]):
        is_marked = kind in _MARKED
        first = sample[:, min(by_kind[kind])]
        # A column for each class says more than a lone one.
        for other in (other for other in kinds if len(families[other]) > 1):
            if other in _MARKED:
                return _without_strays(families[other], sample, labels, order, marked=True), other
            if not is_marked or _are_the_classes(families[other], sample, labels, first):
                return _without_strays(families[other], sample, labels, order, marked=False), ""
        if _are_the_classes(bare, sample, labels, first if is_marked else None):
            break
        if not is_marked and any(_is_derived(first, sample, n) for n in (by_kind[""], bare) if n):
            continue
        if len(by_kind[kind]) > 1:
            raise InputError(
                f"Each of {listed(repr(headings[at]) for at in by_kind[kind])} could hold the "
                "model's output. Keep one."
            )
        return by_kind[kind], kind
    if not bare:
        raise InputError(
            f"No column holds logits or probabilities; beside the labels there are only "
            f"{listed(filter(None, headings.values())) or 'ids'}. Add one for each class, named "
            "like `logit_cat` or `prob_cat`; or the columns `predicted` and `confidence`."
        )
    return _without_strays(bare, sample, labels, order, marked=False), ""


def _without_extras(names: Names, sample: Sample, classes: set[str]) -> Names:
    """A loss is never negative, and the probabilities sum to 1 without it."""
    needed = {
        at: name
        for at, name in names.items()
        if key_of(name) in classes
        or not _EXTRA.fullmatch(heading_key(name))
        or (sample[:, at] < 0).any()
        or [*names.values()] == ["max"]  # a lone `prob_max` is the confidence
    }
    if needed == names or _summing_to_one(needed, sample, {}):
        return needed
    return names if _summing_to_one(names, sample, {}) else needed


def _are_the_classes(
    names: Names, sample: Sample, labels: Sequence[str], prob: np.ndarray | None
) -> bool:
    """Whether there is a column for each class, of which a lone `prob` only repeats the highest."""
    named = named_by(labels, names)
    needed = max(len(labels), 2)
    if len(named) >= needed:
        return bool((sample[:, list(named)] % 1).any())  # whole numbers are one-hot labels
    run = _summing_to_one(names, sample, named)
    return len(run) >= needed and (
        prob is None or np.allclose(sample[:, list(run)].max(axis=1), prob, atol=0.01)
    )


def _is_derived(lone: np.ndarray, sample: Sample, names: Names) -> bool:
    """Whether a lone column only holds the class or the confidence that other columns give."""
    values = np.nan_to_num(sample[:, list(names)])
    if not (lone % 1).any():
        return bool((values % 1).any())
    as_logits = special.softmax(inputs.as_logits(values), axis=1).max(axis=1)
    as_probability = np.maximum(values[:, 0], 1 - values[:, 0])
    is_itself = np.array_equal(values[:, 0], lone)
    return not is_itself and any(
        np.allclose(lone, top, 0.01) for top in (as_logits, as_probability)
    )


def _without_strays(
    names: Names, sample: Sample, labels: Sequence[str], order: Sequence[str] | None, marked: bool
) -> Names:
    """Leave out columns that are shown to be no class, and refuse where one may be none."""
    if len(set(names.values())) < len(names):
        twice = collections.Counter(names.values()).most_common(1)[0][0]
        raise InputError(f"Two columns are for the class {twice!r}. Keep one.")
    if order is not None:
        stated = named_by(order, names)
        if len(order) in (len(stated), len(names)):
            return stated if len(stated) == len(order) else names
    named = named_by(labels, names)
    if run := _summing_to_one(names, sample, named):
        return run
    if family := _numbered_family(names, named, len(labels)):
        return family
    values = sample[:, list(names)]
    in_range = ((values >= 0) & (values <= 1)).all(axis=0)
    if marked or len(names) == 1 or in_range.all():  # the sums will tell
        return names
    whole = (values % 1 == 0).all(axis=0)
    for unlike in (whole, in_range & (len(values) >= 10)):
        strays = set(itertools.compress(names, np.ravel(unlike))) - named.keys()
        if strays and not unlike.all():
            raise InputError(
                f"The column {names[min(strays)]!r} is unlike the others. {NAME_THE_OUTPUTS} If it "
                "holds groups, such as patients, name it by `group_by`."
            )
    if len(names) > max(len(labels), 2) or 0 < len(named) < len(names):
        unnamed = listed(repr(name) for at, name in names.items() if at not in named)
        raise InputError(
            f"There are {len(labels)} different labels for {len(names)} columns of numbers, so one "
            f"of {unnamed} may be no class. {NAME_THE_OUTPUTS} Or list the classes by "
            "`class_order`."
        )
    return names


def _summing_to_one(names: Names, sample: Sample, named: Names) -> Names:
    """The neighbouring columns, or the `named` ones, whose sums come closest to 1."""
    places = list(names)
    starts, stops = range(_MOST_STRAYS), range(len(places), len(places) - _MOST_STRAYS, -1)
    runs = [places[start:stop] for start in starts for stop in stops if stop - start > 1]
    misses = {}
    for run in (*runs, list(named)):
        if len(run) > 1 and named.keys() <= set(run):
            values = sample[:, run]
            miss = np.abs(values.sum(axis=1) - 1)
            fits = (miss <= inputs.sum_allowance(values)) & (values.min(axis=1) >= 0)
            # One-hot columns also sum to 1, and are the outputs only if there are no others.
            if fits.mean() > 0.9 and (len(run) == len(places) or (values % 1).any()):
                misses[tuple(run)] = round(miss[fits].mean(), 6)
    best = min(misses, key=lambda run: (misses[run], -len(run)), default=())
    return {at: names[at] for at in best}


def _numbered_family(names: Names, named: Names, num_labels: int) -> Names:
    """The one set of headings that differ only in a number, such as `class_0` and `class_1`."""
    families = collections.defaultdict[str, Names](dict)
    for at, name in names.items():
        families[re.sub(r"\d+", "0", name)][at] = name
    complete = [
        family
        for family in families.values()
        if len(family) >= max(num_labels, 2)
        and named.keys() <= family.keys()
        and heading_numbers(list(family.values()))
    ]
    return complete[0] if len(complete) == 1 else {}
