"""Each attack as one call. Each compiles anew: for many calls, keep an `Attacker`."""

from typing import Any

import keras

from keras_mixcal.metrics import RobustAccuracy as RobustAccuracy  # also public in `robustness`
from keras_mixcal.robustness.attacks.attack import Attack
from keras_mixcal.robustness.attacks.attacker import Attacker, warn_of_masking
from keras_mixcal.robustness.attacks.ball import Bounds
from keras_mixcal.robustness.attacks.gradient import APGD, FGSM, PGD
from keras_mixcal.robustness.attacks.square_search import Square
from keras_mixcal.robustness.attacks.worst_case import Strong
from keras_mixcal.robustness.rows import gather, require_no_written_rows
from keras_mixcal.tensor_types import Nested

_FOR_THE_ATTACKER = ("from_logits", "batch_size", "jit_compile")


def pgd(
    model: keras.Model,
    x: Nested,
    y: Nested,
    eps: float,
    step_size: float | None = None,
    steps: int = 10,
    *,
    value_range: Bounds,
    **options: Any,
) -> Nested:
    """Return `x` as projected gradient descent changes it, in float32.

    A row is the last point at which the model was wrong, or else the last point of all. Other
    arguments are as for `evaluate_attacks`, with `x` and `y` as arrays.

    Args:
        eps: How far an input may move, in its own units: 8.0 on (0, 255), or 8 / 255 on (0, 1).
        step_size: In the same units. The default is 2.5·ε / steps.
        steps: How many.
        options: Arguments of the attack's class, such as `norm="l2"`, and of `Attacker`.

    Examples:
        >>> base = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False)])
        >>> base.set_weights([np.eye(2)])
        >>> mixcal.robustness.pgd(base, np.array([[6.0, 1.0]]), [0], eps=2, value_range=(0, 255))
        array([[4., 3.]], dtype=float32)
    """
    return _run(PGD, model, x, y, eps, value_range, step_size=step_size, steps=steps, **options)


def fgsm(
    model: keras.Model, x: Nested, y: Nested, eps: float, *, value_range: Bounds, **options: Any
) -> Nested:
    """Return `x` as `FGSM` changes it. Arguments: see `pgd`."""
    return _run(FGSM, model, x, y, eps, value_range, **options)


def apgd(
    model: keras.Model, x: Nested, y: Nested, eps: float, *, value_range: Bounds, **options: Any
) -> Nested:
    """Return `x` as `APGD` changes it, up to each row's first mistake. Arguments: see `pgd`."""
    return _run(APGD, model, x, y, eps, value_range, **options)


def square(
    model: keras.Model, x: Nested, y: Nested, eps: float, *, value_range: Bounds, **options: Any
) -> Nested:
    """Return `x` as `Square` changes it, up to each row's first mistake. Arguments: see `pgd`."""
    return _run(Square, model, x, y, eps, value_range, **options)


def strong(
    model: keras.Model, x: Nested, y: Nested, eps: float, *, value_range: Bounds, **options: Any
) -> Nested:
    """Return `x` as `Strong` changes it, up to each row's first mistake. Arguments: see `pgd`."""
    return _run(Strong, model, x, y, eps, value_range, **options)


def _run(
    kind: type[Attack], model: keras.Model, x: Nested, y: Nested, *settings: Any, **options: Any
) -> Nested:
    running = {key: options.pop(key) for key in _FOR_THE_ATTACKER if key in options}
    attack = kind(*settings, **options)
    require_no_written_rows(model)
    inputs, labels, _ = gather(x, y)
    outcome = Attacker(model, **running).run(attack, inputs, labels)
    warn_of_masking(outcome.gradient_faults(attack, len(labels)).values(), stacklevel=3)
    return attack.with_attacked_part(inputs, outcome.adversarial)
