"""Reads logits or probabilities, and their labels, from an `.npz` file."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import by_column, declared_groups, words
from keras_mixcal.data.csv_table import MAX_FILE_BYTES, require_few_rows
from keras_mixcal.data.label_columns import require_one_truth
from keras_mixcal.data.npz_arrays import Archive, numbered
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.confidence import take_as_grades
from keras_mixcal.data.predictions.meaning import interpret, require_single_labels
from keras_mixcal.data.predictions.outputs import kinds_by_preference, parse_heading
from keras_mixcal.data.predictions.rows import PredictionFile, Rows, Stated
from keras_mixcal.errors import InputError

_PARTS = {
    word: "val" if part == "validation" else part
    for word, part in words.PARTS.items()
    if part != "train"
}


def read_prediction_npz(stated: Stated) -> PredictionFile:
    """Read one set of rows, or a validation and a test set."""
    archive = Archive(stated.path, _part_and_word, None if stated.is_stored else MAX_FILE_BYTES)
    label_words: Sequence[str] = words.TRUE_LABEL
    if stated.label_column:
        label_words = [_part_and_word(stated.label_column)[1]]
    elif _has(archive, words.GRADE) and not _has(archive, words.TRUE_LABEL):
        label_words = words.GRADE
    rows, names = _rows(archive, stated, label_words)
    require_single_labels(rows, names or ())
    if label_words[0] in words.GRADE:
        take_as_grades(rows)
    if names is not None and stated.order is None and not rows.predicted:
        _tie_labels(rows, names)
    elif names is not None and not set(rows.labels) <= set(stated.order or ()):
        _spell_out(rows, names)
    content = interpret(rows)
    return replace(content, class_names=tuple(content.class_names))


def read_unlabelled_npz(stated: Stated, earlier_group_by: str) -> Rows:
    """Read a file that needs no labels, or its test part. Unnamed outputs have no `names`."""
    archive = Archive(stated.path, _part_and_word, MAX_FILE_BYTES)
    earlier_word = _part_and_word(earlier_group_by)[1]
    if stated.group_by == "auto" and earlier_group_by and _has(archive, [earlier_word]):
        stated = replace(stated, group_by=earlier_group_by)
    rows, names = _rows(archive, stated, ())
    rows.row_names = numbered(len(rows.outputs))
    if names is not None and rows.predicted:
        _spell_out(rows, names)
    elif names is not None and rows.is_lone and len(names) == 2:
        rows.names = names[1:]  # the lone output is for the second of two classes
    return rows


def _rows(
    archive: Archive, stated: Stated, label_words: Sequence[str]
) -> tuple[Rows, tuple[str, ...] | None]:
    """Join the parts, or take the last where no labels are wanted. Return any class names too."""
    keys = _output_keys(archive, label_words, stated.from_logits)
    if not label_words:
        keys = dict([keys.popitem()])
    kind, outputs = _outputs(archive, list(keys.values()))
    sizes = list(map(len, outputs))
    count = outputs[0].shape[1]
    if not stated.is_stored:
        require_few_rows(sum(sizes), archive.path)
    other_words = ("labels", "label") if stated.label_column else ()
    predicted_words = words.PREDICTED + other_words if count == 1 and kind != "logits" else ()
    labels: dict[str, list[str]] = {}  # by the name of their array
    predicted: dict[str, list[str]] = {}
    for (part, key), scores in zip(keys.items(), outputs, strict=True):
        if label_words:
            name = _label_key(archive, archive.named(part, label_words), scores)
            labels[name] = _as_text(archive.take(name), name, scores, key)
        if found := archive.named(part, predicted_words):
            predicted[found[0]] = _as_text(archive.take(found[0]), found[0], scores, key)
    if 0 < len(predicted) < len(keys):
        raise _unusable(archive, "has the predicted classes of one part only")
    source = " and ".join(keys.values())
    rows = Rows(
        stated,
        np.concatenate(outputs),
        headings=[source] if count == 1 else [f"column {k}" for k in range(count)],
        names=[""] if count == 1 else [],
        kind=kind,
        place=functools.partial(_place, list(keys.values()), sizes[0]),
        source=f"the name of {source}",
        predicted=[label for cells in predicted.values() for label in cells],
        predicted_heading=" and ".join(predicted),
        labels=[label for cells in labels.values() for label in cells],
        label_place=functools.partial(_place, list(labels), sizes[0]),
        is_validation=np.repeat([part == "val" for part in keys], sizes),
        reading={"Labels": " and ".join(labels)},
        left_out=archive.unused,
    )
    if len(keys) > 1:
        rows.reading["Split"] = "{} is for validation, and {} for the test".format(*keys.values())
    _take_groups(archive, rows, dict(zip(keys, sizes, strict=True)))
    cells = by_column.values_of(archive, [*keys][-1], sizes[-1], stated.by)
    if cells is not None:  # only the test rows need it
        rows.segments = np.pad(cells, (sum(sizes[:-1]), 0))
    names = _class_names(archive, count)
    if count > 1 and (label_words or names is not None):
        rows.names = inputs.class_names_or_numbers(names, count)
    return rows, names


def _place(arrays: Sequence[str], first_size: int, row: int) -> str:
    if row < first_size:
        return f"Row {row} of {arrays[0]}"
    return f"Row {row - first_size} of {arrays[1]}"


def _take_groups(archive: Archive, rows: Rows, sizes: dict[str, int]) -> None:
    groups = []
    names = []
    for part, size in sizes.items():
        parts = [part, ""] if len(sizes) == 1 else [part]
        declared, name = declared_groups.take_array(archive, parts, size, rows.stated.group_by)
        groups.append(np.full(size, "", object) if declared is None else declared)
        names.append(name)
    if any(names):
        rows.groups = np.concatenate(groups)
        rows.reading["Groups"] = " and ".join(filter(None, names))


def _has(archive: Archive, wanted: Sequence[str]) -> bool:
    return any(word in wanted for _, word in archive.names.values())


def _part_and_word(name: str) -> tuple[str, str]:
    """The `Naming` of scores, in which the part may stand anywhere: `val_logits` and `y_test`."""
    pieces = words.heading_key(name).split("_")
    part = next((_PARTS[piece] for piece in pieces if piece in _PARTS), "")
    return part, "_".join(piece for piece in pieces if piece not in _PARTS)


def _unusable(archive: Archive, fault: str) -> InputError:
    return InputError(
        f"{archive.path} {fault}; it has {archive.listing()}. Save `logits` and `labels`, or "
        "`val_logits`, `val_labels`, `test_logits` and `test_labels`; write `probs` for `logits` "
        "where they are probabilities."
    )


def _output_keys(
    archive: Archive, label_words: Sequence[str], from_logits: bool | None
) -> dict[str, str]:
    """Return the name of each part's outputs, with the validation part first."""
    plain_words = (*words.LOGIT, *words.PROBABILITY)
    has_plain = _has(archive, plain_words)
    ranked: dict[str, list[tuple[int, str]]] = {}
    for name, (part, word) in archive.names.items():
        kind, class_name = parse_heading(word)
        if kind is None or class_name or (has_plain and word not in plain_words):
            continue  # beside `logits`, a stray `score` is no output
        if word not in words.PREDICTED or _holds_fractions(archive, name):
            ranked.setdefault(part, []).append((kinds_by_preference(from_logits).index(kind), name))
    parts = [part for part in ("val", "test") if part in ranked or archive.named(part, label_words)]
    if "" in ranked and "test" in ranked:
        raise _unusable(archive, "has two sets of outputs that could be the test rows")
    if "" in ranked and "test" in parts:  # such as `probs` with `y_test`
        ranked["test"] = ranked.pop("")
    if "" in ranked or not parts:
        parts.append("")
    keys = {}
    for part in parts:
        prefix = f"{part}_" if part else ""
        if part not in ranked:
            raise _unusable(archive, f"lacks {prefix}logits")
        if label_words and not archive.named(part, label_words):
            raise _unusable(archive, f"lacks {prefix}labels, or what `label_column` names")
        (rank, keys[part]), *others = sorted(ranked[part])
        if others and others[0][0] == rank:
            raise InputError(
                f"Both {keys[part]} and {others[0][1]} could be the outputs. Keep one."
            )
    return keys


def _holds_fractions(archive: Archive, name: str) -> bool:
    """`y_pred` may hold outputs or predicted classes."""
    with contextlib.suppress(InputError):
        return bool((inputs.as_scores(archive.read(name), name) % 1).any())
    return False


def _outputs(archive: Archive, keys: list[str]) -> tuple[str, list[np.ndarray]]:
    """Return what the names call the outputs, and each part's."""
    kinds = [parse_heading(archive.names[key][1])[0] or "" for key in keys]
    outputs = []
    for key, kind in zip(keys, kinds, strict=True):
        scores = inputs.as_scores(archive.take(key), key)
        inputs.require_finite(scores, key)
        if "logits" in kinds and len(set(kinds)) > 1:
            scores = Predictions.of(np.zeros(len(scores)), scores, kind != "probs").logits
        outputs.append(scores)
    if outputs[0].shape[1] != outputs[-1].shape[1]:
        raise InputError(
            f"The validation rows have {outputs[0].shape[1]} classes, and the test rows "
            f"{outputs[1].shape[1]}. Give the outputs of one model."
        )
    return "logits" if "logits" in kinds else kinds[0], outputs


def _label_key(archive: Archive, names: list[str], scores: np.ndarray) -> str:
    """Refuse where two arrays could hold the true labels, and they differ."""
    if len(names) == 1:
        return names[0]
    labels = {}
    for name in names:
        with contextlib.suppress(InputError):  # an array of another shape holds no labels
            labels[name] = _as_text(archive.read(name), name, scores, "")
    first, *others = labels or names[:1]
    for other in others:
        require_one_truth({first: labels[first], other: labels[other]})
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


def _class_names(archive: Archive, count: int) -> tuple[str, ...] | None:
    if (names := archive.take_class_names()) is not None:
        return names
    for name in archive.named("", ["classes"]):  # scikit-learn's word, which has other uses too
        with contextlib.suppress(InputError):
            if archive.read(name).size == max(count, 2):
                return archive.take_class_names(name)
    return None


def _tie_labels(rows: Rows, names: Sequence[str]) -> None:
    """Labels that can be places in the file's list of names are taken for that."""
    labels = list(dict.fromkeys(rows.labels))
    inputs.class_names_or_numbers(names, max(rows.outputs.shape[1], 2))
    if set(labels) <= set(numbered(len(names))):
        rows.classes = text_labels.Classes(names, {k: int(k) for k in labels}, "by position")
    else:
        rows.classes = text_labels.match_columns(labels, names, None, rows.blame)
    if rows.names[0]:
        rows.headings = [f"column {k} ({name})" for k, name in enumerate(names)]


def _spell_out(rows: Rows, names: Sequence[str]) -> None:
    """Put their names for the true and predicted classes, if all can be places in that list."""
    if {*rows.labels, *rows.predicted} <= set(numbered(len(names))):
        rows.labels = [names[int(label)] for label in rows.labels]
        rows.predicted = [names[int(label)] for label in rows.predicted]
