"""Finds the groups among the rows that pass through a model in batches."""

from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.data.groups.links import merged
from keras_mixcal.data.groups.search import LookAlikeSearch
from keras_mixcal.data.kinds.table import NO_KIND, kind_of
from keras_mixcal.errors import InputError
from keras_mixcal.serving.logits_reader import Batches

_KEPT_BYTES = 2**30


class LookAlikes:
    """Keeps a sketch of each row, such as a thumbnail, until the groups are asked for.

    Args:
        groups: `"auto"`, `"none"`, or a value for each row.
        input_kind: The kind that the model states, if any.
    """

    def __init__(self, groups: Any, input_kind: str | None = None) -> None:
        is_word = isinstance(groups, str)
        if is_word and groups not in ("auto", "none"):
            raise InputError(
                f"`groups` is 'auto', 'none' or a value for each row. Received: {groups!r}"
            )
        self._declared = None if is_word else groups
        self._is_looking = not is_word or groups == "auto"
        self._stated_kind = input_kind
        self._kind = NO_KIND
        self._sketches: list[np.ndarray] = []
        self._bytes = 0

    @property
    def seeks_scenes(self) -> bool:
        """Whether `found` has a use for features."""
        return self._is_looking and self._declared is None

    def watching(self, batches: Batches) -> Batches:
        """Yield the batches. Inputs of no kind have no look-alikes."""
        for x, y in batches:
            if self._is_looking:
                self._keep(keras.tree.flatten(x))
            yield x, y

    def found(
        self, labels: np.ndarray, kept: list[bool], features: np.ndarray | None = None
    ) -> tuple[np.ndarray | None, str]:
        """Return each watched row's group, and what the groups are.

        `kept` says which of the given rows were watched, unless all were. `features` of a
        pretrained backbone show the scenes.
        """
        search = LookAlikeSearch(np.arange(len(labels)))
        if self._sketches:
            search = self._kind.search(np.concatenate(self._sketches))
        if self._declared is None:
            ids, by = search.groups(labels, features)
        else:
            ids, by = search.copies(labels), "copies"
        declared = group_ids(self._declared, len(kept) or len(labels))
        if declared is not None:
            ids, by = merged(ids, declared[kept] if kept else declared), "group"
        groups = group_ids(ids, len(labels))
        return groups, "none" if groups is None else by

    def _keep(self, inputs: list[Any]) -> None:
        """Stop looking if the rows are of no kind, differ in shape, or are too many to keep."""
        sketches = self._sketches_of(inputs)
        if sketches is not None:
            self._sketches.append(sketches.copy())  # a generator may fill its array again
            self._bytes += sketches.nbytes
            first = self._sketches[0]
            is_even = (sketches.dtype, sketches.shape[1:]) == (first.dtype, first.shape[1:])
            if is_even and self._bytes <= _KEPT_BYTES:
                return
        self._is_looking = False
        self._sketches = []

    def _sketches_of(self, inputs: list[Any]) -> np.ndarray | None:
        shape = tuple(inputs[0].shape)
        self._kind = kind_of(shape[1:], self._stated_kind)
        if self._kind is NO_KIND or len(inputs) > 1 or None in shape:
            return None
        rows = np.asarray(inputs[0])
        is_of_kind = self._stated_kind is not None or rows.dtype.kind in "biuf"
        return self._kind.sketches(rows) if is_of_kind else None
