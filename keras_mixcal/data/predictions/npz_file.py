"""Reads logits or probabilities, and their labels, from an `.npz` file."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import declared_groups
from keras_mixcal.data.csv_table import heading_key
from keras_mixcal.data.memory import require_fits_in_memory
from keras_mixcal.data.npz_arrays import array_names, numbered, read_arrays, stated_class_names
from keras_mixcal.data.predictions import prediction_file as words
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.confidence import as_graded
from keras_mixcal.data.predictions.meaning import interpret
from keras_mixcal.data.predictions.outputs import kinds_by_preference, parse_heading
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.predictions.rows import Rows, require_single_labels
from keras_mixcal.errors import InputError

_HOW_TO_SAVE = (
    "Save `logits` and `labels`, or `val_logits`, `val_labels`, `test_logits` and `test_labels`; "
    "write `probs` for `logits` where they are probabilities."
)
_PLAIN_WORDS = (*words.LOGIT_WORDS, *words.PROBABILITY_WORDS)


class _Archive:
    """Finds arrays by their part, which is "val_", "test_" or "", and the rest of their name."""

    def __init__(self, path: Path, limit: int | None) -> None:
        self.path, self.limit = path, limit
        self.names = {name: _part_and_word(name) for name in array_names(path)}
        self.unused, self._taken_bytes = list(self.names), 0

    def named(self, part: str, among: Sequence[str]) -> list[str]:
        return [name for word in among for name, own in self.names.items() if own == (part, word)]

    def read(self, name: str) -> np.ndarray:
        return read_arrays(self.path, {name.lower(): name}, words.TOO_LARGE, self.limit)[0][name]

    def take(self, name: str) -> np.ndarray:
        values = self.read(name)
        self.unused.remove(name)
        self._taken_bytes += values.nbytes
        require_fits_in_memory(self._taken_bytes, str(self.path), words.TOO_LARGE, self.limit)
        return values

    def unusable(self, fault: str) -> InputError:
        listing = ", ".join(self.names) or "no arrays"
        return InputError(f"{self.path} {fault}; it has {listing}. {_HOW_TO_SAVE}")


def read_prediction_npz(
    path: Path,
    from_logits: bool | None = None,
    limit: int | None = words.MAX_FILE_BYTES,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str = "auto",
) -> PredictionFile:
    """Read one set of rows, or a validation and a test set. `from_logits` overrides the keys."""
    archive = _Archive(path, limit)
    label_words: Sequence[str] = (
        [_part_and_word(label_column)[1]] if label_column else words.LABEL_WORDS
    )
    present = {word for _, word in archive.names.values()}
    if not (label_column or present & set(label_words)) and present & set(words.GRADE_WORDS):
        label_words = words.GRADE_WORDS
    keys = _output_keys(archive, label_words, from_logits)
    kind, outputs = _outputs(archive, list(keys.values()))
    count = outputs[0].shape[1]
    if limit is not None:
        words.require_few_rows(sum(map(len, outputs)), path)

    predicted_words = (*words.PREDICTED_WORDS, *(("labels", "label") if label_column else ()))
    labels: dict[str, list[str]] = {}
    predicted: dict[str, list[str]] = {}
    for (part, key), scores in zip(keys.items(), outputs, strict=True):
        name = _label_key(archive, archive.named(part, label_words), scores)
        labels[name] = _as_text(archive.take(name), name, scores, key)
        said = [name for name in archive.named(part, predicted_words) if name in archive.unused]
        if said and count == 1 and kind != "logits":
            predicted[said[0]] = _as_text(archive.take(said[0]), said[0], scores, key)
    if 0 < len(predicted) < len(keys):
        raise archive.unusable("has the predicted classes of one part only")
    names = _class_names(archive, count)
    groups, of_groups = _groups(archive, dict(zip(keys, map(len, outputs), strict=True)), group_by)

    def place(row: int) -> str:
        start = len(outputs[0]) if row >= len(outputs[0]) else 0
        return f"Row {row - start} of {list(keys.values())[bool(start)]}"

    def blame(label: str) -> str:
        name = next((name for name in labels if label in labels[name]), next(iter(labels)))
        row = f" in row {labels[name].index(label)}" if label in labels[name] else ""
        return f"{name} has the label {label[:50]}{row}"

    source = " and ".join(keys.values())
    split = "{} is for validation, and {} for the test".format
    rows = Rows(
        [label for part in labels.values() for label in part],
        np.concatenate(outputs),
        headings=[source] if count == 1 else [f"column {k}" for k in range(count)],
        names=[""] if count == 1 else inputs.class_names_or_numbers(names, count),
        kind=kind,
        source=f"the name of {source}",
        is_validation=np.repeat([part == "val_" for part in keys], list(map(len, outputs))),
        place=place,
        blame=blame,
        reading={"Labels": " and ".join(labels)}
        | ({"Split": split(*keys.values())} if len(keys) > 1 else {})
        | ({"Groups": of_groups} if of_groups else {}),
        left_out=archive.unused,
        predicted=[label for part in predicted.values() for label in part] or None,
        predicted_heading=" and ".join(predicted),
        groups=groups,
    )
    require_single_labels(rows, [*(names or ()), *(class_order or ())])
    if label_words[0] in words.GRADE_WORDS:
        rows = as_graded(rows, label_column is not None, class_order)
    rows = rows if names is None else _with_names(rows, names, class_order)
    content = interpret(rows, from_logits, class_order)
    return replace(content, class_names=tuple(content.class_names))


class Unlabelled(NamedTuple):
    """Finite outputs, and what a file says of them. The fields are as in `Rows`."""

    outputs: np.ndarray
    kind: str
    names: Sequence[str] | None
    predicted: list[str] | None
    groups: np.ndarray | None


def read_unlabelled_npz(path: Path, from_logits: bool | None, group_by: str) -> Unlabelled:
    """Read a file that needs no labels. Of two parts, that is the test part."""
    archive = _Archive(path, words.MAX_FILE_BYTES)
    keys = _output_keys(archive, None, from_logits)
    part = [*keys][-1]
    kind, (outputs,) = _outputs(archive, [keys[part]])
    words.require_few_rows(len(outputs), path)
    groups, _ = _groups(archive, {part: len(outputs)}, group_by)
    count = outputs.shape[1]
    if (names := _class_names(archive, count)) is not None and count > 1:
        inputs.class_names_or_numbers(names, count)
    said = [name for name in archive.named(part, words.PREDICTED_WORDS) if name in archive.unused]
    predicted = None
    if said and count == 1 and kind != "logits":
        predicted = _as_text(archive.take(said[0]), said[0], outputs, keys[part])
        by_id = {str(place): name for place, name in enumerate(names or ())}
        predicted = (
            [by_id[label] for label in predicted] if by_id.keys() >= {*predicted} else predicted
        )
    if count == 1:  # it is for the second of two classes
        names = (names[1],) if names and len(names) == 2 and predicted is None else ("",)
    return Unlabelled(outputs, kind, names, predicted, groups)


def has_array(path: Path, word: str) -> bool:
    """Whether any part of a file has an array of this name."""
    return any(_part_and_word(name)[1] == _part_and_word(word)[1] for name in array_names(path))


def _groups(
    archive: _Archive, sizes: dict[str, int], group_by: str
) -> tuple[np.ndarray | None, str]:
    """Return the group of each row of the parts of these `sizes`, and the arrays that tell it."""
    wanted = [_part_and_word(word)[1] for word in declared_groups.group_words(group_by)]
    groups, taken = [], []
    for part, size in sizes.items():
        found = archive.named(part, wanted) or (
            archive.named("", wanted) if len(sizes) == 1 else []
        )
        if name := next((name for name in found if name in archive.unused), None):
            groups.append(declared_groups.names_of_array(archive.take(name), size, name))
            taken.append(name)
        elif group_by in ("auto", "none"):
            groups.append(np.full(size, "", object))
        else:
            others = dict.fromkeys(
                archive.names[n][1] for n in archive.unused if archive.names[n][0] == part
            )
            raise declared_groups.absent(part + group_by, archive.path, "spare array", others)
    return np.concatenate(groups) if taken else None, " and ".join(taken)


def _part_and_word(name: str) -> tuple[str, str]:
    pieces = heading_key(name).split("_")
    part = next((f"{words.PART_WORDS[p]}_" for p in pieces if p in words.PART_WORDS), "")
    return part, "_".join(piece for piece in pieces if piece not in words.PART_WORDS)


def _output_keys(
    archive: _Archive, label_words: Sequence[str] | None, from_logits: bool | None
) -> dict[str, str]:
    """Return the name of each part's outputs, with the validation part first."""
    kinds, found = kinds_by_preference(from_logits), dict[str, list[tuple[tuple, str]]]()
    for name, (part, word) in archive.names.items():
        kind, class_name = parse_heading(word)
        if kind is None or class_name:
            continue
        if word not in words.PREDICTED_WORDS or _holds_fractions(archive, name):
            rank = word not in _PLAIN_WORDS, kinds.index(kind)
            found.setdefault(part, []).append((rank, name))
    if any(not min(ranked)[0][0] for ranked in found.values()):  # a stray `score` makes no part
        found = {part: ranked for part, ranked in found.items() if not min(ranked)[0][0]}
    parts = [p for p in ("val_", "test_") if p in found or archive.named(p, label_words or ())]
    if "" in found and "test_" in found:
        raise archive.unusable("has two sets of outputs that could be the test rows")
    if "" in found and "test_" in parts:  # such as `probs` with `y_test`
        found["test_"] = found.pop("")
    keys = {}
    for part in [*parts, *[""] * ("" in found or not parts)]:
        if part not in found:
            raise archive.unusable(f"lacks {part}logits")
        if label_words and not archive.named(part, label_words):
            raise archive.unusable(f"lacks {part}labels, or what `label_column` names")
        (rank, keys[part]), *others = sorted(found[part])
        if others and others[0][0] == rank:
            raise InputError(
                f"Both {keys[part]} and {others[0][1]} could be the outputs. Keep one."
            )
    return keys


def _holds_fractions(archive: _Archive, name: str) -> bool:
    """`y_pred` may hold outputs or predicted classes."""
    with contextlib.suppress(InputError):
        return bool((inputs.as_scores(archive.read(name), name) % 1).any())
    return False


def _outputs(archive: _Archive, keys: list[str]) -> tuple[str, list[np.ndarray]]:
    """Return what the names call the outputs, and each part's."""
    kinds = [parse_heading(archive.names[key][1])[0] or "" for key in keys]
    outputs = [inputs.as_scores(archive.take(key), key) for key in keys]
    for place, (key, kind, scores) in enumerate(zip(keys, kinds, outputs, strict=True)):
        inputs.require_finite(scores, key)
        if kind == "probs" and "logits" in kinds:
            outputs[place] = Predictions.of(np.zeros(len(scores)), scores, False).logits
    if "logits" in kinds and len(set(kinds)) > 1:
        outputs = [inputs.as_logits(scores) for scores in outputs]
    if outputs[0].shape[1] != outputs[-1].shape[1]:
        raise InputError(
            f"The validation rows have {outputs[0].shape[1]} classes, and the test rows "
            f"{outputs[1].shape[1]}. Give the outputs of one model."
        )
    return "logits" if "logits" in kinds else kinds[0], outputs


def _label_key(archive: _Archive, names: list[str], scores: np.ndarray) -> str:
    """Refuse where two arrays could hold the true labels, and they differ."""
    found = {}
    for name in names if names[1:] else ():
        with contextlib.suppress(InputError):  # an array of another shape holds no labels
            found[name] = _as_text(archive.read(name), name, scores, "")
    first, *others = found or names[:1]
    for other in others:
        text_labels.require_one_truth({first: found[first], other: found[other]})
    return first


def _as_text(labels: np.ndarray, name: str, scores: np.ndarray, key: str) -> list[str]:
    """Return labels that are numbers, one-hot rows or names as a table would spell them."""
    if labels.dtype.kind in "biuf":
        inputs.require_finite(labels, name)
        if labels.shape[1:] not in ((), (1,)):
            labels = inputs.as_class_ids(labels, max(scores.shape[1], 2), name)
        labels = labels if (labels % 1).any() else labels.astype(np.int64)
    if labels.size != len(scores):
        raise InputError(
            f"{key} has {len(scores)} rows, but {name} has {labels.size}. "
            "Save the outputs as (rows, classes), with one label a row."
        )
    return list(map(str, labels.ravel().tolist()))


def _class_names(archive: _Archive, count: int) -> tuple[str, ...] | None:
    for name in archive.named("", ["class_names"]):
        return stated_class_names({"class_names": archive.take(name)})
    for name in archive.named("", ["classes"]):  # scikit-learn's word, which has other uses too
        with contextlib.suppress(InputError):
            if archive.read(name).size == max(count, 2):
                return stated_class_names({"class_names": archive.take(name)})
    return None


def _with_names(rows: Rows, names: Sequence[str], order: Sequence[str] | None) -> Rows:
    """Labels that can be places in the file's list of names are taken for that."""
    labels = list(dict.fromkeys(rows.labels))
    by_id = dict(zip(numbered(len(names)), names, strict=True))
    are_ids = {*labels, *(rows.predicted or ())} <= by_id.keys()
    if order is None and rows.predicted is None:
        inputs.class_names_or_numbers(names, max(rows.outputs.shape[1], 2))
        ids, basis = {label: int(label) for label in labels if are_ids}, "by position"
        classes = (
            text_labels.Classes(names, ids, basis, by_position=True)
            if are_ids
            else text_labels.match_columns(labels, names, None, rows.blame)
        )
        named = [f"column {k} ({name})" for k, name in enumerate(names)]
        return replace(rows, classes=classes, headings=named if rows.names[0] else rows.headings)
    if not are_ids or set(labels) <= set(order or ()):
        return rows
    predicted = rows.predicted and [by_id[label] for label in rows.predicted]
    return replace(rows, labels=[by_id[label] for label in rows.labels], predicted=predicted)
