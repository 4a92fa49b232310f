"""Reads what a loss and metrics expect, and says what in a model does not suit a wrapper."""

import functools
import itertools
import re
import warnings
from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.metrics import RobustAccuracy
from keras_mixcal.metrics.scores import ProbabilityMetric
from keras_mixcal.surgery.graph import Graph, has_graph
from keras_mixcal.surgery.head import Head, count_outputs, final_activations
from keras_mixcal.tensor_types import Nested, Tensor
from keras_mixcal.training.losses import ClassCrossentropy

_STEPS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")
_NORMALISING = ("softmax", "log_softmax")
_TWICE = {("sigmoid", "sigmoid"), *(("softmax", last) for last in (*_NORMALISING, "sigmoid"))}
_MAY_GIVE_PROBABILITIES = ("softmax", "sigmoid", "hard_sigmoid", "sparse_sigmoid", "sparsemax")
_REGRESSION = re.compile(r"^(mse|mae|mape|msle)$|^mean.*error$|huber|logcosh|poisson|cosine")
_CATEGORICAL = re.compile(r"categorical.*crossentropy|^s?cce$")
_MULTI_LABEL = (
    "so each row has several labels. For one class a row, use a softmax or logits, with a "
    "categorical cross-entropy. A multi-label model trains if the wrapper's `compile` is given a "
    "binary cross-entropy and only Keras's own metrics, and each of its columns is calibrated "
    "alone, with `mixcal.calibration.fit_calibrator`."
)
_OVERRIDE = "To read the outputs as the logits of classes all the same, pass `from_logits=True`."


def option_of(scorer: Any, name: str) -> Any:
    """Return an argument that a loss or metric was made with, or None."""
    if isinstance(scorer, functools.partial):
        return scorer.keywords.get(name)
    if hasattr(scorer, name):
        return getattr(scorer, name)
    has_config = is_stock(scorer) and hasattr(scorer, "get_config")
    return scorer.get_config().get(name) if has_config else None


def is_stock(scorer: Any) -> bool:
    """Whether a loss or metric is one of Keras's own."""
    function = getattr(scorer, "func", scorer)
    return isinstance(scorer, str) or getattr(function, "__module__", "").startswith("keras.")


def for_only_output(setting: Any) -> Any:
    """Return the value of a dict that names a model's one output. Other settings pass through."""
    is_named = isinstance(setting, dict) and len(setting) == 1
    return next(iter(setting.values())) if is_named else setting


def name_of(scorer: Any) -> str:
    """Return a name by which users know a loss or metric."""
    if isinstance(scorer, str):
        return scorer
    scorer = getattr(scorer, "func", scorer)
    return str(getattr(scorer, "__name__", type(scorer).__name__))


def expects_logits(scorer: Any) -> bool | None:
    """Return the `from_logits` of a loss or metric, or None if it has no such thing."""
    if (declared := option_of(scorer, "from_logits")) is not None:
        return bool(declared)
    name = name_of(scorer).lower()
    is_crossentropy = "crossentropy" in name or name in ("ce", "bce", "cce")
    return False if is_stock(scorer) and is_crossentropy else None


def require_agreement(scorers: Nested, from_logits: bool) -> None:
    """Raise if a loss or metric takes logits for probabilities, or the other way round."""
    for scorer in keras.tree.flatten(scorers):
        if expects_logits(scorer) == (not from_logits):
            returned = "logits" if from_logits else "probabilities"
            expected = "probabilities" if from_logits else "logits"
            raise InputError(
                f"The model returns {returned}, but {name_of(scorer)} expects {expected}. "
                f"Construct it with `from_logits={from_logits}`."
            )


def for_soft_targets(loss: Any) -> Any:
    """Return the loss, or for the sparse cross-entropy the same function that takes soft rows."""
    (only,) = keras.tree.flatten(loss)
    is_sparse = isinstance(only, keras.losses.SparseCategoricalCrossentropy)
    is_sparse |= name_of(only) == "sparse_categorical_crossentropy"
    if is_sparse and option_of(only, "ignore_class") is None:
        reduction = getattr(only, "reduction", "sum_over_batch_size")
        return ClassCrossentropy(bool(expects_logits(only)), reduction=reduction)
    if is_sparse or "sparse" in name_of(only).lower():
        raise InputError(
            f"This method trains on soft targets, which {name_of(only)} cannot take as it is set "
            "up. Leave out the loss, or give one for one-hot rows."
        )
    return loss


def require_loss_by_row(loss: Any, y_true: Tensor, y_pred: Tensor) -> None:
    """Raise if a user's loss averages over the batch itself: λ could not weigh its rows."""
    if isinstance(loss, str) or loss is None:
        return
    by_row = loss.call if isinstance(loss, keras.Loss) else loss
    if len(by_row(ops.cast(y_true, "float32"), y_pred).shape) == 0:
        raise InputError(
            f"The loss {name_of(loss)} returns one number for the whole batch, but mixup weighs "
            "each row by its λ. Return one value a row; Keras takes the mean."
        )


def require_sound_head(
    graph: Graph | None, head: Head | None, loss: Any, declared: bool | None, one_label: bool
) -> None:
    """Raise unless the outputs can be what `head` takes them for.

    `graph` is None for a subclassed model, and `head` if the outputs will not be read. `declared`
    is the user's own `from_logits`, which settles a doubt. With `one_label`, a row has one class.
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
    for (later_layer, later), (earlier_layer, earlier) in itertools.pairwise(endings):
        if (earlier, later) in _TWICE:
            raise InputError(
                f"{later_layer!r} applies a {later} to the probabilities of {earlier_layer!r}, so "
                "the model can never be confident. Remove one of the two activations."
            )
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
    if isinstance(scorer, ClassCrossentropy | ProbabilityMetric | RobustAccuracy):
        return True
    return is_stock(scorer) and bool(_CATEGORICAL.search(name_of(scorer).lower()))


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


def warn_of_own_steps(model: keras.Model, steps: Iterable[str] = _STEPS) -> None:
    """Say which of a model's own methods are passed over when only its layers are run."""
    modules = {step: str(getattr(getattr(model, step), "__module__", "")) for step in steps}
    overridden = [step for step, module in modules.items() if not module.startswith("keras.")]
    if overridden:
        warnings.warn(
            f"{type(model).__name__} has its own {' and '.join(overridden)}, which keras_mixcal "
            "does not run. Move that code into the layers, `add_loss` or the compiled loss.",
            stacklevel=3,
        )


def warn_of_model_penalties(model: keras.Model) -> None:
    """Say if a whole model has an activity regulariser: a wrapper runs its layers one by one."""
    if not has_graph(model):
        return
    for inner in sublayers(model):
        if has_graph(inner) and inner.activity_regularizer is not None:
            warnings.warn(
                f"The activity regulariser of the model {inner.name!r} is left out of training. "
                "Set it on that model's last layer.",
                stacklevel=3,
            )
