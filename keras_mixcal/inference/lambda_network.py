"""Gets back the input λ of a λ-mixup model, which its `predict` and its saved file hold at 1."""

from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.inference.heads import declared_layers, head_of
from keras_mixcal.inference.members import CalibratorRemover, logits_of_replayed
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import CalibratorLayer, ConstantLambda
from keras_mixcal.surgery.conditioning import is_conditioned
from keras_mixcal.surgery.copying import fresh_inputs
from keras_mixcal.surgery.graph import has_graph, trace
from keras_mixcal.surgery.logits_copy import copy_to_logits
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training import LambdaMixupTraining


def responds_to_lambda(model: keras.Model) -> bool:
    """Whether a model was trained with λ-mixup, and so can predict at another λ."""
    if isinstance(model, LambdaMixupTraining):
        return model.feed_lambda and has_graph(model.network)
    constants = constant_lambdas(model)
    return has_graph(model) and bool(constants) and all(c.adjustable for c in constants)


def lambda_network(model: keras.Model, from_logits: bool | None = None) -> keras.Model:
    """Return a copy that takes `[inputs, lam]` and returns uncalibrated float32 logits."""
    classifier = declared_layers(model)
    if classifier is None:
        raise InputError(
            f"Cannot see inside {type(model).__name__} to set its λ. Call the network on "
            "`[x, lam]` yourself, or write it as a Functional model."
        )
    graph = trace(classifier)
    head = head_of(model, graph, from_logits)
    if not constant_lambdas(classifier) and is_conditioned(classifier):
        return copy_to_logits(classifier, head)
    if not responds_to_lambda(classifier):
        cause = "has seen only λ = 1" if constant_lambdas(classifier) else "takes no λ"
        raise InputError(
            f"The model {cause}. Train it with `LambdaMixupTraining`, the method `lambda`."
        )
    inputs, lam = fresh_inputs(classifier), keras.Input((1,), dtype="float32", name="lam")
    return logits_of_replayed([inputs, lam], _LambdaOpener(lam).replay(classifier, inputs), head)


def constant_lambdas(layer: Any) -> list[ConstantLambda]:
    """Return the layers that hold a model's λ."""
    return [inner for inner in sublayers(layer) if isinstance(inner, ConstantLambda)]


class _LambdaOpener(CalibratorRemover):
    """Also puts `lam` in place of each constant λ."""

    replaced = (CalibratorLayer, ConstantLambda)

    def __init__(self, lam: Tensor) -> None:
        super().__init__()
        self._lam = lam

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Nested:
        return self._lam if isinstance(op, ConstantLambda) else super().call(op, *args, **kwargs)
