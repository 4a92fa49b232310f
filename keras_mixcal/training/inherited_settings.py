"""What a wrapper takes over from the model that it wraps, and what it cannot."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_mixcal.keras_internals import (
    compile_arguments,
    is_built_for,
    optimizer_like,
    sublayers,
)
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.training.compile_checks import name_of

_STEPS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


def optimizer_of(base: keras.Model, variables: Sequence[keras.Variable]) -> Any:
    """Return the base's optimiser, or a fresh one like it if other variables are to be trained."""
    optimizer = getattr(base, "optimizer", None)
    if optimizer is None:
        return "adam"
    same_variables = list(map(id, variables)) == list(map(id, base.trainable_variables))
    if same_variables and (not optimizer.built or is_built_for(optimizer, variables)):
        return optimizer
    fresh = optimizer_like(getattr(optimizer, "inner_optimizer", optimizer))
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return type(optimizer)(fresh, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    return fresh


def scoring_of(base: keras.Model) -> dict[str, Any]:
    """Return the arguments of the base's `compile` but the optimiser, if it was given a loss."""
    given = compile_arguments(base)
    if given.get("loss") is None:
        return {}
    scoring = ("loss", "loss_weights", "metrics", "weighted_metrics")
    running = ("run_eagerly", "steps_per_execution", "jit_compile")
    return {
        **{key: given[key] for key in scoring},
        **{key: getattr(base, key) for key in running},
    }


def with_defaults(metrics: Any, weighted_metrics: Any, defaults: Iterable[Any]) -> list[Any]:
    """Return `metrics`, and those of the defaults whose names are not taken."""

    def logged_as(metric: Any) -> str:
        return str(getattr(metric, "name", name_of(metric)))

    taken = set(map(logged_as, keras.tree.flatten([metrics, weighted_metrics])))
    return [*keras.tree.flatten(metrics or []), *(m for m in defaults if logged_as(m) not in taken)]


def warn_of_own_steps(model: keras.Model, steps: Iterable[str] = _STEPS) -> None:
    """Say which of a model's own methods are passed over when only its layers are run."""
    own = [
        step
        for step in steps
        if not str(getattr(getattr(model, step), "__module__", "")).startswith("keras.")
    ]
    if own:
        warnings.warn(
            f"{type(model).__name__} has its own {' and '.join(own)}, which keras_mixcal does not "
            "run. Move that code into the layers, `add_loss` or the compiled loss.",
            stacklevel=3,
        )


def warn_of_model_penalties(model: keras.Model) -> None:
    """Say if a whole model has an activity regulariser: a wrapper runs its layers one by one."""
    for inner in sublayers(model) if has_graph(model) else ():
        if has_graph(inner) and inner.activity_regularizer is not None:
            warnings.warn(
                f"The activity regulariser of the model {inner.name!r} is left out of training. "
                "Set it on that model's last layer.",
                stacklevel=3,
            )
