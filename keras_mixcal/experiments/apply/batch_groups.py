"""Says which of a stream's new rows belong together, in bounded memory."""

from collections import defaultdict

import numpy as np

from keras_mixcal.calibration.evaluation import are_images
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.data.groups.copies import copies_among, thumbnails
from keras_mixcal.data.groups.links import merged
from keras_mixcal.data.groups.scenes import scenes_of
from keras_mixcal.data.groups.vectors import near_equal_rows, runs_of_rows
from keras_mixcal.experiments.apply.records import Batch

_WIDEST = 1024  # columns that are kept, to find groups by


class BatchGroups:
    """Keeps what shows the groups, of the rows that any `Sample` of `size` takes from a stream."""

    def __init__(self, group_by: str | None, size: int) -> None:
        self._finds = group_by in (None, "auto")
        self._samples: dict[str, Sample] = defaultdict(lambda: Sample(size))

    def add(self, batch: Batch) -> None:
        """Take the next rows, some of which are readable."""
        assert batch.scored is not None
        predicted, features = batch.scored.calibrated.argmax(axis=1), batch.scored.features
        names = np.full(len(predicted), "", object) if batch.groups is None else batch.groups
        parts = {"names": names, "predicted": predicted}
        if self._finds and batch.inputs is not None:
            if not are_images(batch.inputs):
                parts["vectors"] = _narrowed(batch.inputs)
            else:
                parts["thumbnails"] = thumbnails(batch.inputs)
                if features is not None:
                    parts["features"] = _narrowed(features)
        for name, values in parts.items():
            self._samples[name].add(values)

    def result(self) -> tuple[np.ndarray | None, bool]:
        """Return the groups of the sampled rows, and whether the user has declared them."""
        kept = {name: sample.taken()[1] for name, sample in self._samples.items()}
        if not kept:
            return None, False
        names, predicted = kept["names"], kept["predicted"]
        if not self._finds or any(names):
            return group_ids(names, len(names)), True
        found = [np.arange(len(names))]
        if "vectors" in kept:
            found += [near_equal_rows(kept["vectors"]), runs_of_rows(kept["vectors"], predicted)]
        if "thumbnails" in kept:
            found.append(copies_among(kept["thumbnails"]))
        if "features" in kept:
            found.append(scenes_of(kept["features"], predicted))
        return group_ids(merged(*found), len(names)), False


def _narrowed(rows: np.ndarray) -> np.ndarray:
    x = rows.reshape(len(rows), -1)
    return np.nan_to_num(x[:, :: -(-x.shape[1] // _WIDEST)].astype(np.float32), posinf=0, neginf=0)
