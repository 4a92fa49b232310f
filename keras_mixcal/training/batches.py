"""Reads batches from arrays, `tf.data` or a PyDataset."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.calibration.inputs import as_array
from keras_mixcal.data.disk_images import DiskImages
from keras_mixcal.errors import InputError
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.fit_checks import check_arrays

_TF_INFINITE_CARDINALITY = -1


def labelled_batches(x: Nested, y: Nested, batch_size: int) -> Iterator[tuple[Nested, np.ndarray]]:
    """Yield inputs with their labels, in one pass: a shuffled stream has no second like it."""
    is_stream = _is_stream(x)
    if is_stream == (y is not None):
        raise InputError("Pass arrays as `x` and `y`, or batches of (x, y) as `x` alone.")
    if is_stream and _never_ends(x):
        raise InputError("The data set never ends. Pass one without `repeat()`.")
    for batch in x if is_stream else _slices(x, y, batch_size):
        if not isinstance(batch, list | tuple) or len(batch) not in (2, 3):
            raise InputError("Each batch must be (x, y): this needs labels.")
        labels = _to_numpy(batch[1])
        if labels.ndim == 0:
            raise InputError("The data set gives single rows. Batch it first.")
        keeps_tensors = keras.backend.backend() == "tensorflow"  # they may be strings or ragged
        yield batch[0] if keeps_tensors else tree.map_structure(_to_numpy, batch[0]), labels


def shuffled_inputs(x: Nested, batch_size: int) -> Iterator[Nested]:
    """Yield arrays in batches of a fixed random order, or the inputs of a stream as they come."""
    if _is_stream(x):
        yield from (inputs for inputs, _ in labelled_batches(x, None, batch_size))
        return
    arrays = x if isinstance(x, DiskImages) else tree.map_structure(_to_numpy, x)
    order = np.random.RandomState(0).permutation(len(tree.flatten(arrays)[0]))
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        yield tree.map_structure(lambda array, rows=rows: array[rows], arrays)


def as_x_and_y(validation_data: Nested) -> tuple[Nested, Nested]:
    """Read `(x, y)` or batches, as `fit` takes its validation data."""
    are_arrays = isinstance(validation_data, tuple)
    return (validation_data[0], validation_data[1]) if are_arrays else (validation_data, None)


def _is_stream(x: Nested) -> bool:
    return isinstance(x, keras.utils.PyDataset) or (
        hasattr(x, "__iter__") and not tree.is_nested(x) and not hasattr(x, "shape")
    )


def _never_ends(x: Nested) -> bool:
    if isinstance(x, keras.utils.PyDataset):
        return x.num_batches is None
    return hasattr(x, "cardinality") and x.cardinality() == _TF_INFINITE_CARDINALITY


def _slices(x: Nested, y: Nested, batch_size: int) -> Iterator[Nested]:
    y = _to_numpy(y)
    if not isinstance(x, DiskImages):
        x = tree.map_structure(_to_numpy, x)
        check_arrays(x, y)
    for start in range(0, len(y), batch_size):
        rows = slice(start, start + batch_size)
        yield tree.map_structure(lambda array, rows=rows: array[rows], (x, y))


def _to_numpy(values: Nested) -> np.ndarray:
    return ops.convert_to_numpy(values) if ops.is_tensor(values) else as_array(values)
