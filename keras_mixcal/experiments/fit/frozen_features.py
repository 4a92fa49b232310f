"""What a frozen network makes of some rows. Only new images pass through it."""

from typing import Any

import keras
import numpy as np

from keras_mixcal.data import Split
from keras_mixcal.models.features import CachedOutputs
from keras_mixcal.robustness.results import Progress

_ROWS_AT_ONCE = 64


def frozen_outputs(frozen: keras.Model, rows: Split, progress: Progress) -> Any:
    """Return the outputs as an array, or as a stand-in that reads the rows it is indexed with."""
    if not frozen.weights:
        return np.asarray(rows.inputs, np.float32).reshape(len(rows), -1)
    outputs = CachedOutputs(frozen, rows)
    batches = outputs.missing_batches()
    title = f"Features of {sum(map(len, batches)):,} new images"
    for done, batch in enumerate(batches, 1):
        outputs.compute(batch)
        progress(title, done, len(batches))
    return outputs


def feature_vectors(frozen: keras.Model, rows: Split, progress: Progress) -> np.ndarray:
    """Return a vector for each row: its outputs or, where those are tokens, their mean."""
    outputs = frozen_outputs(frozen, rows, progress)
    batches = np.array_split(np.arange(len(rows)), -(-len(rows) // _ROWS_AT_ONCE))
    parts = (outputs[batch] for batch in batches)
    return np.concatenate([x.mean(axis=1) if x.ndim == 3 else x for x in parts])
