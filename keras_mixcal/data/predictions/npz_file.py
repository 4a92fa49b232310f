"""Reads logits or probabilities, and their labels, from an `.npz` file."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import declared_groups, words
from keras_mixcal.data.csv_table import MAX_FILE_BYTES, require_few_rows
from keras_mixcal.data.label_columns import require_one_truth
from keras_mixcal.data.npz_arrays import Archive, numbered
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.confidence import as_graded
from keras_mixcal.data.predictions.meaning import interpret
from keras_mixcal.data.predictions.outputs import kinds_by_preference, parse_heading
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.predictions.rows import Rows, require_single_labels
from keras_mixcal.errors import InputError

_PARTS = {
    word: "val" if part == "validation" else part
    for word, part in words.PARTS.items()
    if part != "train"
}


def read_prediction_npz(
    path: Path,
    from_logits: bool | None = None,
    label_column: str | None = None,
    class_order: Sequence[str] | None = None,
    group_by: str = "auto",
    limit: int | None = MAX_FILE_BYTES,
) -> PredictionFile:
    """Read one set of rows, or a validation and a test set. `from_logits` overrides the keys."""
    archive = Archive(path, _part_and_word, limit)
    present = {word for _, word in archive.names.values()}
    label_words: Sequence[str] = words.TRUE_LABEL
    predicted_words: Sequence[str] = words.PREDICTED
    if label_column:
        label_words = [_part_and_word(label_column)[1]]
        predicted_words = [*predicted_words, "labels", "label"]
    elif present.isdisjoint(words.TRUE_LABEL) and not present.isdisjoint(words.GRADE):
        label_words = words.GRADE
    keys = _output_keys(archive, label_words, from_logits)
    rows = _rows(archive, keys, label_words, predicted_words, group_by, limit is not None)
    names = _class_names(archive, rows.outputs.shape[1])
    if (count := rows.outputs.shape[1]) > 1:
        rows = replace(rows, names=inputs.class_names_or_numbers(names, count))
    require_single_labels(rows, [*(names or ()), *(class_order or ())])
    rows = replace(rows, left_out=archive.unused)
    if label_words[0] in words.GRADE:
        rows = as_graded(rows, label_column is not None, class_order)
    if names is not None:
        rows = _with_names(rows, names, class_order)
    content = interpret(rows, from_logits, class_order)
    return replace(content, class_names=tuple(content.class_names))


def read_unlabelled_npz(
    path: Path, from_logits: bool | None, group_by: str, earlier_group_by: str
) -> Rows:
    """Read a file that needs no labels, or its test part. Unnamed outputs have no `names`."""
    archive = Archive(path, _part_and_word, MAX_FILE_BYTES)
    present = {word for _, word in archive.names.values()}
    if group_by == "auto" and earlier_group_by and _part_and_word(earlier_group_by)[1] in present:
        group_by = earlier_group_by
    part, key = _output_keys(archive, (), from_logits).popitem()
    rows = _rows(archive, {part: key}, (), words.PREDICTED, group_by, has_limit=True)
    count = rows.outputs.shape[1]
    names = _class_names(archive, count)
    rows = replace(rows, row_names=list(map(str, range(len(rows.outputs)))))
    if names is None:
        return rows
    if count > 1:
        return replace(rows, names=inputs.class_names_or_numbers(names, count))
    if rows.predicted is None:  # the lone output is for the second of two classes
        return replace(rows, names=[names[1]]) if len(names) == 2 else rows
    by_id = dict(zip(numbered(len(names)), names, strict=True))
    if by_id.keys() >= set(rows.predicted):
        return replace(rows, predicted=[by_id[label] for label in rows.predicted])
    return rows


def _rows(
    archive: Archive,
    keys: dict[str, str],
    label_words: Sequence[str],
    predicted_words: Sequence[str],
    group_by: str,
    has_limit: bool,
) -> Rows:
    """Take the arrays of each part that has outputs among the `keys`, and join the parts."""
    kind, outputs = _outputs(archive, list(keys.values()))
    sizes = list(map(len, outputs))
    if has_limit:
        require_few_rows(sum(sizes), archive.path)
    is_lone = outputs[0].shape[1] == 1
    labels: dict[str, list[str]] = {}  # by the name of their array
    predicted: dict[str, list[str]] = {}
    groups = []
    group_arrays: list[str] = []
    for (part, key), scores in zip(keys.items(), outputs, strict=True):
        if label_words:
            name = _label_key(archive, archive.named(part, label_words), scores)
            labels[name] = _as_text(archive.take(name), name, scores, key)
        if is_lone and kind != "logits" and (names := archive.named(part, predicted_words)):
            predicted[names[0]] = _as_text(archive.take(names[0]), names[0], scores, key)
        parts = [part, ""] if len(keys) == 1 else [part]
        declared, name = declared_groups.take_array(archive, parts, len(scores), group_by)
        groups.append(np.full(len(scores), "", object) if declared is None else declared)
        group_arrays += filter(None, [name])
    if 0 < len(predicted) < len(keys):
        raise _unusable(archive, "has the predicted classes of one part only")

    output_names = list(keys.values())
    reading = {"Labels": " and ".join(labels)}
    if len(keys) > 1:
        reading["Split"] = (
            f"{output_names[0]} is for validation, and {output_names[1]} for the test"
        )
    if group_arrays:
        reading["Groups"] = " and ".join(group_arrays)

    def place(row: int) -> str:
        if row < sizes[0]:
            return f"Row {row} of {output_names[0]}"
        return f"Row {row - sizes[0]} of {output_names[1]}"

    def blame(label: str) -> str:
        for name, cells in labels.items():
            if label in cells:
                return f"{name} has the label {label[:50]} in row {cells.index(label)}"
        return f"{reading['Labels']} has the label {label[:50]}"

    source = " and ".join(output_names)
    return Rows(
        np.concatenate(outputs),
        headings=[source] if is_lone else [f"column {k}" for k in range(outputs[0].shape[1])],
        names=[""] if is_lone else [],
        kind=kind,
        source=f"the name of {source}",
        place=place,
        predicted=[label for cells in predicted.values() for label in cells] or None,
        predicted_heading=" and ".join(predicted),
        groups=np.concatenate(groups) if group_arrays else None,
        labels=[label for cells in labels.values() for label in cells],
        is_validation=np.repeat([part == "val" for part in keys], sizes),
        blame=blame,
        reading=reading,
    )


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
    has_plain = any(word in plain_words for _, word in archive.names.values())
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


def _with_names(rows: Rows, names: Sequence[str], order: Sequence[str] | None) -> Rows:
    """Labels that can be places in the file's list of names are taken for that."""
    labels = list(dict.fromkeys(rows.labels))
    by_id = dict(zip(numbered(len(names)), names, strict=True))
    are_ids = {*labels, *(rows.predicted or ())} <= by_id.keys()
    if order is None and rows.predicted is None:
        inputs.class_names_or_numbers(names, max(rows.outputs.shape[1], 2))
        if are_ids:
            classes = text_labels.Classes(
                names, {label: int(label) for label in labels}, "by position"
            )
        else:
            classes = text_labels.match_columns(labels, names, None, rows.blame)
        named = [f"column {k} ({name})" for k, name in enumerate(names)]
        return replace(rows, classes=classes, headings=named if rows.names[0] else rows.headings)
    if not are_ids or set(labels) <= set(order or ()):
        return rows
    predicted = None if rows.predicted is None else [by_id[label] for label in rows.predicted]
    return replace(rows, labels=[by_id[label] for label in rows.labels], predicted=predicted)
