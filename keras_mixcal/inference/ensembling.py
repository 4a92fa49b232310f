"""Several independently trained models as one."""

from collections.abc import Sequence

import keras

from keras_mixcal.inference.members import mean_of, members_of
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.graph import in_structure, input_structure
from keras_mixcal.tensor_types import Nested


def deep_ensemble(
    models: Sequence[keras.Model], *, from_logits: bool | None = None, sample: Nested = None
) -> keras.Model:
    """Return a model that averages the probabilities of copies of several.

    Their calibrators are left out. An average of calibrated members is under-confident, so
    calibrate the ensemble as a whole.

    Args:
        models: Wrappers, calibrated models or any Keras classifiers, with the same classes.
        from_logits: As for `mixcal.calibrate`.
        sample: A batch of inputs, which only subclassed models need.

    Example:
        >>> models = [keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)]) for _ in "ab"]
        >>> mixcal.inference.deep_ensemble(models).count_params()
        30

    References:
        Lakshminarayanan et al., "Simple and Scalable Predictive Uncertainty Estimation using Deep
        Ensembles", NeurIPS 2017.
    """
    members = members_of(models, sample, from_logits)
    inputs = fresh_inputs(members[0])
    logits = [m(in_structure(input_structure(m), inputs), training=False) for m in members]
    return mean_of(inputs, logits, "deep_ensemble")
