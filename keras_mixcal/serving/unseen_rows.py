"""Keeps the images that a model was trained on out of its calibration and its scores."""

import warnings

import keras
import numpy as np

from keras_mixcal.data.digests import row_digests
from keras_mixcal.errors import CalibrationWarning, InputError
from keras_mixcal.serving.logits_reader import Batches


def unseen_rows(model: keras.Model, batches: Batches, kept: list[bool] | None = None) -> Batches:
    """Yield the rows that are not among the model's `trained_on`, and warn of the others.

    `kept` is told of each row whether it was yielded.
    """
    known, seen, rows = getattr(model, "trained_on", None), 0, 0
    if known is None or not len(known):
        yield from batches
        return
    known = np.sort(known)
    for x, y in batches:
        own = row_digests(np.asarray(keras.tree.flatten(x)[0]))
        is_new = known[np.minimum(np.searchsorted(known, own), len(known) - 1)] != own
        seen, rows = seen + int(np.sum(~is_new)), rows + len(y)
        if kept is not None:
            kept += is_new.tolist()
        if is_new.any():
            yield keras.tree.map_structure(lambda a, new=is_new: np.asarray(a)[new], (x, y))
    if seen == rows > 0:
        raise InputError(f"The model was trained on all {rows:,} of these images. Pass others.")
    if seen:
        text = f"The model was trained on {seen:,} of these {rows:,} images, which are left out."
        warnings.warn(text, CalibrationWarning, stacklevel=2)
