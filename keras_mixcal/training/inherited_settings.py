"""What a wrapper takes over from the model that it wraps, and what it cannot."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_mixcal import keras_internals
from keras_mixcal.surgery.graph import has_graph
from keras_mixcal.training.compile_checks import name_of

_STEPS = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


def optimizer_of(base: keras.Model, variables: Sequence[keras.Variable]) -> Any:
    """Return the base's optimiser, or a fresh one like it if other variables are to be trained."""
    optimizer = getattr(base, "optimizer", None)
    if optimizer is None:
        return "adam"
    same_variables = list(map(id, variables)) == list(map(id, base.trainable_variables))
    is_usable = not optimizer.built or keras_internals.is_built_for(optimizer, variables)
    if same_variables and is_usable:
        return optimizer
    fresh = keras_internals.optimizer_like(getattr(optimizer, "inner_optimizer", optimizer))
    if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return type(optimizer)(fresh, optimizer.initial_scale, optimizer.dynamic_growth_steps)
    return fresh


def scoring_of(base: keras.Model) -> dict[str, Any]:
    """Return the arguments of the base's `compile` but the optimiser, if it was given a loss."""
    given = keras_internals.compile_arguments(base)
    if given.get("loss") is None:
        return {}
    scoring = ("loss", "loss_weights", "metrics", "weighted_metrics")
    running = ("run_eagerly", "steps_per_execution", "jit_compile")
    return {key: given[key] for key in scoring} | {key: getattr(base, key) for key in running}


def with_defaults(metrics: Any, weighted_metrics: Any, defaults: Iterable[Any]) -> list[Any]:
    """Return `metrics`, and each default whose name is not taken."""

    def logged_as(metric: Any) -> str:
        return str(getattr(metric, "name", name_of(metric)))

    taken = set(map(logged_as, keras.tree.flatten([metrics, weighted_metrics])))
    return [*keras.tree.flatten(metrics or []), *(m for m in defaults if logged_as(m) not in taken)]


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
    for inner in keras_internals.sublayers(model):
        if has_graph(inner) and inner.activity_regularizer is not None:
            warnings.warn(
                f"The activity regulariser of the model {inner.name!r} is left out of training. "
                "Set it on that model's last layer.",
                stacklevel=3,
            )
