"""Says which of the settings in a user's `.keras` file a run does not follow."""

from collections.abc import Callable, Iterator, Sequence

import keras
from keras import layers

from keras_mixcal.errors import advice, some_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import RandomCropFlip, TrainingOnly

RULES = ("_regularizer", "_constraint")
_SHOWN = 4

# What is said of the layers that had a setting, and have lost it.
_SETTINGS: dict[str, Callable[[keras.Layer], bool]] = {
    "Regularisers and constraints are dropped from": lambda layer: any(
        name.endswith(RULES) and rule is not None for name, rule in vars(layer).items()
    ),
    "float32 replaces the half precision of": lambda layer: "16" in layer.compute_dtype,
    "`augment` replaces the augmentation in": lambda layer: isinstance(
        layer, RandomCropFlip | TrainingOnly
    ),
}


def changes(saved: keras.Model, trained: keras.Model) -> Iterator[str]:
    """Yield a sentence for each kind of setting in which the copy to be `trained` differs."""
    before, after = (
        [layer for layer in sublayers(model) if not isinstance(layer, keras.Model)]
        for model in (saved, trained)
    )
    for words, has_it in _SETTINGS.items():
        kept = {layer.name for layer in after if has_it(layer)}
        if lost := [layer.name for layer in before if has_it(layer) and layer.name not in kept]:
            yield f"{advice(words)} {listed(lost)}."
    old, new = (
        max((x.momentum for x in found if isinstance(x, layers.BatchNormalization)), default=0)
        for found in ([x for x in side if x.trainable] for side in (before, after))
    )
    if 0 < new < old:
        yield f"Batch-norm momentum is lowered from {old:g} to {new:g}, for fresh statistics."
    if (policy := keras.config.dtype_policy().name) != "float32":
        yield advice(f"Its layers do not take `precision={policy!r}`.")
    if not trained.trainable_weights:
        yield "All its layers are frozen, so none of its weights will change."


def listed(names: Sequence[str]) -> str:
    """Return the first few names, and count the rest."""
    return some_of(names, _SHOWN)
