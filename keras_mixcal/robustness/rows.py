"""Labelled rows in memory, and a fixed subset of them."""

import numpy as np
from keras import tree
from numpy.typing import ArrayLike

from keras_mixcal.calibration.groups import group_ids, groups_among
from keras_mixcal.calibration.inputs import as_array, require_count
from keras_mixcal.data import Split
from keras_mixcal.data.splitting import stratified_split
from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import labelled_batches

_ALL_AT_ONCE = 2**62


def require_no_written_rows(model: object) -> None:
    """Raise if a model takes texts or a table, whose words and categories have no small changes."""
    if getattr(model, "preparation", None) is not None:
        raise InputError(
            "Attacks, corruptions and other ways of inference change or mix pixels and numbers, "
            "and this model takes texts or a table. To test it on other rows, evaluate it on those."
        )


def fixed_subset(labels: np.ndarray, limit: int | None) -> np.ndarray:
    """Return at most `limit` row numbers, with each class in proportion. Always the same."""
    rows = np.arange(len(labels))
    if limit is not None:
        require_count(limit, "limit")
    if limit is None or limit >= len(rows):
        return rows
    return stratified_split(Split(rows, classes_of(labels)), limit)[0].inputs


def classes_of(labels: np.ndarray) -> np.ndarray:
    """Return each row's class, from ids or one-hot rows."""
    return labels.argmax(axis=1) if labels[0].size > 1 else labels.ravel()


def gather(
    x: Nested, y: Nested, limit: int | None = None, groups: ArrayLike | None = None
) -> tuple[Nested, np.ndarray, np.ndarray | None]:
    """Return inputs, labels and group ids: of the `fixed_subset`, or of a stream's first rows."""
    if isinstance(x, list) and np.isscalar(next(iter(tree.flatten(x)), None)):
        x = np.asarray(x)  # rows written out as lists, and not a list of inputs
    batches = []
    rows = 0
    for inputs, labels in labelled_batches(x, y, _ALL_AT_ONCE):
        batches.append((tree.map_structure(np.asarray, inputs), labels))
        rows += len(labels)
        if limit is not None and rows >= limit:
            if y is None and groups is not None:  # the rest of the stream is never read
                groups = as_array(groups)[:rows]
            break
    if not rows:
        raise InputError("There are no rows. Pass held-out data.")
    inputs, labels = joined(batches) if len(batches) > 1 else batches[0]
    ids = group_ids(groups, rows)
    if limit is None:
        return inputs, labels, ids
    chosen = fixed_subset(labels[:limit] if y is None else labels, limit)
    return take(inputs, chosen), labels[chosen], groups_among(ids, chosen)


def take(arrays: Nested, rows: np.ndarray | slice) -> Nested:
    """Return the given rows of every array."""
    return tree.map_structure(lambda array: array[rows], arrays)


def joined(parts: list[Nested]) -> Nested:
    """Return the rows of all parts, which are nested alike."""
    return tree.map_structure(lambda *arrays: np.concatenate(arrays), *parts)
