"""Makes copies that return uncalibrated logits, and joins them into an ensemble."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import as_functional, declared_layers, head_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer, ConstantLambda
from keras_mixcal.layers.predictions import activation_for, invert_activation, with_every_class
from keras_mixcal.surgery.copying import ModelCopier, fresh_inputs, freshly_named
from keras_mixcal.surgery.graph import has_graph, in_structure, input_structure, trace
from keras_mixcal.surgery.head import Head, copy_to_logits
from keras_mixcal.tensor_types import Nested, Tensor


class _CalibratorRemover(ModelCopier):
    """Replays a model on its own layers, without its calibrator, which suits that model alone."""

    def __init__(self, lam: Tensor | None) -> None:
        super().__init__()
        self._lam = lam  # takes the place of each constant λ
        self._replaced = CalibratorLayer if lam is None else (CalibratorLayer, ConstantLambda)

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        if isinstance(op, CalibratorLayer):
            width = args[0].shape[-1]
            return invert_activation(args[0], None if op.from_logits else activation_for(width))
        if isinstance(op, ConstantLambda) and self._lam is not None:
            return self._lam
        if has_graph(op) and any(isinstance(layer, self._replaced) for layer in sublayers(op)):
            return self.replay(op, in_structure(input_structure(op), args[0]))
        return freshly_named(op)(*args, **kwargs)


def uncalibrated_copy(classifier: keras.Model, head: Head, lam: Tensor = None) -> keras.Model:
    """Return a copy that gives raw logits. Given a symbolic `lam`, it takes `[inputs, lam]`."""
    inputs = fresh_inputs(classifier)
    outputs = _CalibratorRemover(lam).replay(classifier, inputs)
    replayed = keras.Model(inputs if lam is None else [inputs, lam], keras.tree.flatten(outputs)[0])
    is_logits = head.calibrator is not None or head.from_logits
    return copy_to_logits(replayed, head_of(replayed, trace(replayed), is_logits))


def members_of(
    models: keras.Model | Sequence[keras.Model], sample: Nested, from_logits: bool | None
) -> list[keras.Model]:
    """Return for each model a copy that gives its raw logits. All must be alike in shape."""
    members = []
    for index, model in enumerate(models if isinstance(models, Sequence) else [models]):
        classifier = declared_layers(model) if sample is None else as_functional(model, sample)
        if classifier is None:
            raise InputError(f"{type(model).__name__} does not state its inputs. Pass a `sample`.")
        member = uncalibrated_copy(classifier, head_of(model, trace(classifier), from_logits))
        member.name = f"member_{index}"
        members.append(member)
    if not members:
        raise InputError("There are no models. Pass at least one.")
    shapes = {str(([x.shape for x in member.inputs], member.output_shape)) for member in members}
    if len(shapes) > 1:
        raise InputError(
            f"The models differ in their inputs or classes: {' and '.join(sorted(shapes))}"
        )
    names = {tuple(n) for m in keras.tree.flatten(models) if (n := getattr(m, "class_names", None))}
    if len(names) > 1:
        raise InputError(
            "The models name or order their classes differently. Choose ones that agree."
        )
    return members


def mean_of(inputs: Nested, logits: Sequence[Tensor], name: str) -> keras.Model:
    """Return a model that gives the mean of the probabilities of symbolic logits."""
    if len(logits) > 1:
        # In logarithms throughout, so that a temperature can still tell 1e-50 from 1e-60.
        log_probs = ops.stack([ops.log_softmax(with_every_class(x)) for x in logits])
        logits = [like_outputs(ops.logsumexp(log_probs, axis=0), logits[0].shape[-1])]
    head = keras.layers.Activation(activation_for(logits[0].shape[-1]), dtype="float32")
    return keras.Model(inputs, head(logits[0]), name=name)


def like_outputs(logits: Tensor, width: int) -> Tensor:
    """The inverse of `with_every_class`."""
    return logits[:, 1:] - logits[:, :1] if width == 1 else logits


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

    Examples:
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
