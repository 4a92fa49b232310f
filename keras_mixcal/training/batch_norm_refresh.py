"""Takes batch norm's statistics again, on the unmixed rows that a model will meet."""

import itertools
import warnings

import keras
import numpy as np
from keras import ops, tree

from keras_mixcal.calibration.inputs import require_count
from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.tensor_types import Nested
from keras_mixcal.training.batches import shuffled_inputs


def refresh_batch_norm(
    model: keras.Model, x: Nested, *, batch_size: int = 128, max_batches: int = 100
) -> None:
    """Replace the moving means and variances of a model by their averages over unmixed batches.

    Mixed rows vary less than unmixed ones, so training leaves statistics that are a little off.
    Call this between `fit` and `calibrate`. It suits MIT; λ-mixup and mixup come out more
    under-confident, until they are calibrated. Frozen layers keep their statistics.

    Args:
        model: A wrapper, or any Keras model. It is changed in place.
        x: Training inputs, which are shuffled; or shuffled batches of (x, y), as `fit` took them.
        batch_size: The rows in one pass, when `x` holds arrays.
        max_batches: The most batches to read.

    Examples:
        >>> base = keras.Sequential([keras.Input((1,)), keras.layers.BatchNormalization()])
        >>> mixcal.training.refresh_batch_norm(base, np.array([[1.0], [5.0]]))
        >>> [float(weights[0]) for weights in base.get_weights()[2:]]
        [3.0, 4.0]
    """
    require_count(batch_size, "batch_size")
    require_count(max_batches, "max_batches")
    norms = [
        layer
        for layer in sublayers(model)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
    ]
    if not norms:
        warnings.warn("The model has no trainable batch norm to refresh.", stacklevel=2)
        return
    momenta = [norm.momentum for norm in norms]
    weights_before = model.get_weights()
    try:
        rows_seen = 0
        for inputs in itertools.islice(shuffled_inputs(x, batch_size), max_batches):
            rows = int(ops.shape(tree.flatten(inputs)[0])[0])
            for norm in norms:
                norm.momentum = rows_seen / (rows_seen + rows)  # makes the average a plain one
            model(inputs, training=True)
            rows_seen += rows
        if not rows_seen:
            raise InputError("There are no rows. Pass training data.")
        if not all(np.isfinite(norm.moving_variance.numpy()).all() for norm in norms):
            raise InputError("The rows give batch norm NaN or infinity. The model is as it was.")
    except BaseException:
        model.set_weights(weights_before)
        raise
    finally:
        for norm, momentum in zip(norms, momenta, strict=True):
            norm.momentum = momentum
