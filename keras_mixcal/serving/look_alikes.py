"""Finds the groups among the rows that pass through a model in batches."""

from typing import Any

import keras
import numpy as np

from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.data.grouping import vector_groups
from keras_mixcal.data.groups.copies import copies_among, thumbnails
from keras_mixcal.data.groups.links import merged
from keras_mixcal.data.groups.scenes import scenes_of
from keras_mixcal.data.groups.vectors import near_equal_rows
from keras_mixcal.errors import InputError
from keras_mixcal.serving.logits_reader import Batches

_KEPT_BYTES = 2**30


class LookAlikes:
    """Keeps a thumbnail of each image, or each vector, until the groups are asked for.

    Args:
        groups: `"auto"`, `"none"`, or a value for each row.
    """

    def __init__(self, groups: Any) -> None:
        is_word = isinstance(groups, str)
        if is_word and groups not in ("auto", "none"):
            raise InputError(
                f"`groups` is 'auto', 'none' or a value for each row. Received: {groups!r}"
            )
        self._declared = None if is_word else groups
        self._is_looking = not is_word or groups == "auto"
        self._kept: list[np.ndarray] = []
        self._bytes = 0

    @property
    def seeks_scenes(self) -> bool:
        """Whether `found` has a use for features."""
        return self._is_looking and self._declared is None

    def watching(self, batches: Batches) -> Batches:
        """Yield the batches. Inputs that are neither images nor vectors have no look-alikes."""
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
        rows, by = len(labels), "copies"
        ids = np.arange(rows)
        if self._is_looking and self._kept:
            x = np.concatenate(self._kept)
            if x.ndim != 2:
                ids = copies_among(x)
            elif self._declared is None:
                ids, by = vector_groups(x, labels)
            else:
                ids = near_equal_rows(x, labels)
        if (declared := group_ids(self._declared, len(kept) or rows)) is not None:
            ids, by = merged(ids, declared[kept or slice(None)]), "group"
        elif features is not None:
            ids, by = merged(ids, scenes_of(features, labels)), "scenes"
        groups = group_ids(ids, rows)
        return groups, "none" if groups is None else by

    def _keep(self, inputs: list[Any]) -> None:
        first, *others = inputs
        is_plain = not others and len(first.shape) in (2, 4) and None not in tuple(first.shape)
        x = np.asarray(first) if is_plain else np.empty(0, object)
        if x.dtype.kind in "biuf":
            x = thumbnails(x) if x.ndim == 4 else x.astype(np.float32)
            self._kept.append(x)
            self._bytes += x.nbytes
        is_even = self._kept and (x.dtype, x.shape[1:]) == (
            self._kept[0].dtype,
            self._kept[0].shape[1:],
        )
        if not is_even or self._bytes > _KEPT_BYTES:
            self._is_looking, self._kept = False, []
