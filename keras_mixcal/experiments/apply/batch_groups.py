"""Says which of a stream's new rows belong together, in bounded memory."""

import math
from collections import defaultdict

import numpy as np

from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.data.kinds.vectors import VECTORS
from keras_mixcal.experiments.apply.predictor import Batch

_WIDEST = 1024  # columns that are kept, to find groups by


class BatchGroups:
    """Keeps what shows the groups, of the rows that any `Sample` of `size` takes from a stream."""

    def __init__(self, group_by: str | None, size: int, kind: InputKind) -> None:
        self._kind = kind
        self._finds = group_by in (None, "auto")
        self._samples: dict[str, Sample] = defaultdict(lambda: Sample(size))

    def add(self, batch: Batch) -> None:
        """Take the next rows, some of which are readable."""
        assert batch.scored is not None
        predicted = batch.scored.calibrated.argmax(axis=1)
        names = np.full(len(predicted), "", object) if batch.groups is None else batch.groups
        self._samples["predicted"].add(predicted)
        self._samples["names"].add(names)
        if not self._finds or batch.inputs is None:
            return
        if self._kind is IMAGES and IMAGES.previews(batch.inputs) is None:
            self._kind = VECTORS  # a signal that is one value wide
        self._samples["sketches"].add(_narrowed(self._kind.sketches(batch.inputs)))
        if self._kind.has_scenes and batch.scored.features is not None:
            self._samples["features"].add(_narrowed(batch.scored.features))

    def result(self) -> tuple[np.ndarray | None, bool]:
        """Return the groups of the sampled rows, and whether the user has declared them."""
        sampled = {name: sample.taken()[1] for name, sample in self._samples.items()}
        names = sampled.get("names", ())
        if not self._finds or any(names):
            return group_ids(names, len(names)), True
        if "sketches" not in sampled:
            return None, False
        search = self._kind.search(sampled["sketches"])
        ids, _ = search.groups(sampled["predicted"], sampled.get("features"), are_guesses=True)
        return group_ids(ids, len(ids)), False


def _narrowed(rows: np.ndarray) -> np.ndarray:
    """Return at most `_WIDEST` finite columns of each row. Records, such as thumbnails, stay."""
    if rows.ndim == 1:
        return rows
    x = rows.reshape(len(rows), -1)
    step = math.ceil(x.shape[1] / _WIDEST)
    return np.nan_to_num(x[:, ::step].astype(np.float32), posinf=0, neginf=0)
