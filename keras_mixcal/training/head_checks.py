"""Refuses a head or a loss under which the outputs are not one distribution over classes."""

import itertools
import re
import warnings
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.metrics import RobustAccuracy
from keras_mixcal.metrics.probability_metric import ProbabilityMetric
from keras_mixcal.surgery.graph import Graph
from keras_mixcal.surgery.head import Head, count_outputs, final_activations
from keras_mixcal.training.class_crossentropy import ClassCrossentropy
from keras_mixcal.training.compile_checks import expects_logits, is_stock, name_of

_NORMALISING = ("softmax", "log_softmax")
_TWICE = {("sigmoid", "sigmoid"), *(("softmax", last) for last in (*_NORMALISING, "sigmoid"))}
_MAY_GIVE_PROBABILITIES = ("softmax", "sigmoid", "hard_sigmoid", "sparse_sigmoid", "sparsemax")
_REGRESSION = re.compile(r"^(mse|mae|mape|msle)$|^mean.*error$|huber|logcosh|poisson|cosine")
_MULTI_LABEL = (
    "so each row has several labels. For one class a row, use a softmax or logits, with a "
    "categorical cross-entropy. A multi-label model trains if the wrapper's `compile` is given a "
    "binary cross-entropy and only Keras's own metrics, and each of its columns is calibrated "
    "alone, with `mixcal.calibration.fit_calibrator`."
)
_OVERRIDE = "To read the outputs as the logits of classes all the same, pass `from_logits=True`."


def require_sound_head(
    graph: Graph | None, head: Head | None, loss: Any, declared: bool | None, one_label: bool
) -> None:
    """Raise unless the outputs can be what `head` takes them for.

    Args:
        graph: The model, unless it is subclassed.
        head: How the outputs will be read, if they will be.
        loss: What the model is trained with, if that is known.
        declared: The user's own `from_logits`, which settles a doubt.
        one_label: Whether each row is taken to have exactly one class.
    """
    endings = [] if graph is None else final_activations(graph)
    width = None if graph is None else count_outputs(graph)
    layer, last = endings[0] if endings else (None, None)
    if width == 1 and last in _NORMALISING:
        raise InputError(
            f"{layer!r} applies a {last} to a single unit, which gives every row the same value. "
            "Use a sigmoid, or two units."
        )
    if declared:
        if last in ("softmax", "sigmoid"):
            warnings.warn(
                f"{layer!r} ends the model in a {last}, and yet its outputs are declared to be "
                "logits. Leave out `from_logits=True`.",
                stacklevel=2,
            )
        return
    _require_single_activation(endings)
    as_logits = head is not None and head.from_logits
    is_unbounded = last is not None and last not in _MAY_GIVE_PROBABILITIES
    if is_unbounded and not as_logits and (head is not None or one_label):
        raise InputError(
            f"{layer!r} ends the model in {last}, which gives no probabilities. End it in a "
            "softmax, in a single sigmoid unit, or in no activation. If these values are meant as "
            "logits, pass `from_logits=True` to the loss."
        )
    if as_logits or is_unbounded:
        _require_loss_on_logits(loss)
    if one_label and width not in (None, 1):
        if last == "sigmoid":
            raise InputError(f"{layer!r} ends the model in several sigmoids, {_MULTI_LABEL}")
        if as_logits and is_binary(loss):
            raise InputError(
                f"{name_of(loss)} reads the outputs as several sigmoids, {_MULTI_LABEL} {_OVERRIDE}"
            )


def is_binary(loss: Any) -> bool:
    """Whether a loss scores each output as a yes or no of its own."""
    return "binary" in name_of(loss).lower() or name_of(loss).lower() == "bce"


def needs_one_label(scorer: Any) -> bool:
    """Whether a loss or metric takes each row to have exactly one class."""
    is_categorical = is_stock(scorer) and re.search(
        r"categorical.*crossentropy|^s?cce$", name_of(scorer).lower()
    )
    ours = ClassCrossentropy | ProbabilityMetric | RobustAccuracy
    return bool(is_categorical) or isinstance(scorer, ours)


def _require_single_activation(endings: list[tuple[str, str]]) -> None:
    for (layer, last), (earlier_layer, earlier) in itertools.pairwise(endings):
        if (earlier, last) in _TWICE:
            raise InputError(
                f"{layer!r} applies a {last} to the probabilities of {earlier_layer!r}, so the "
                "model can never be confident. Remove one of the two activations."
            )


def _require_loss_on_logits(loss: Any) -> None:
    name = name_of(loss)
    if is_stock(loss) and _REGRESSION.search(name.lower().replace("_", "")):
        cause = "is a loss for regression"
    elif expects_logits(loss) is False:
        cause = "takes them for probabilities"
    else:
        return
    raise InputError(
        f"The model's outputs pass no softmax or sigmoid, and {name} {cause}, so they are not "
        f"logits either. Train with a cross-entropy that has `from_logits=True`. {_OVERRIDE}"
    )
