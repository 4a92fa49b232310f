"""The small networks that learn from features, and a trainer that fits one again and again."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_mixcal import devices
from keras_mixcal.calibration.shift.blending import sums_by
from keras_mixcal.errors import NonFiniteLossError, ignoring
from keras_mixcal.experiments.fit.methods import METHODS
from keras_mixcal.experiments.fit.recipes import Recipe
from keras_mixcal.experiments.fit.training_loop import adapt_mixer
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.surgery.copying import ModelCopier

HEADS = {"linear": (), "hidden": (512,)}  # the widths of the hidden layers, simplest first
WHITENED = "whitened"  # the hidden head behind `whitening`, for the features of photos
MOST_WHITENED = 2048
_SHRINKAGE = 0.5
# The settings suit this many features. Any other number is scaled to give a row the same length.
TUNED_WIDTH = 768


@dataclass(frozen=True)
class Examples:
    """Labelled inputs. `x` is an array, or anything that an array of row numbers can index."""

    x: Any
    labels: np.ndarray
    weights: np.ndarray


def make_head(kind: str, features: int, classes: int, seed: int) -> keras.Model:
    """Return a `WHITENED` head or one of `HEADS`, from scaled features to logits of zero."""
    x = inputs = keras.Input((features,), name="features")
    if kind == WHITENED:
        x = layers.Dense(
            features, None, False, "identity", trainable=False, dtype="float32", name=WHITENED
        )(x)
    for width in HEADS["hidden" if kind == WHITENED else kind]:
        start = keras.initializers.RandomNormal(stddev=(2 / TUNED_WIDTH) ** 0.5, seed=seed)
        # So short a run moves a bias little, so the units start with their kinks spread out.
        bias = keras.initializers.RandomNormal(stddev=1.0, seed=seed + 1)
        x = layers.Dense(width, "relu", True, start, bias, dtype="float32", name="hidden")(x)
    logits = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="logits")(x)
    return keras.Model(inputs, logits, name="head")


def whitening(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the kernel that damps the directions in which rows of one class differ.

    Among photos those are mostly the scene, the light and the angle. Rows keep their mean length.
    """
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = sums_by(classes, x / counts[classes, None])
    residuals = x - means[classes]
    variances, directions = np.linalg.eigh(residuals.T @ residuals / len(x))
    shrunk = (1 - _SHRINKAGE) * variances + _SHRINKAGE * variances.mean()
    kernel = (directions / np.sqrt(np.maximum(shrunk, 1e-12))) @ directions.T
    return kernel * np.linalg.norm(x) / max(np.linalg.norm(x @ kernel), 1e-30)


@dataclass
class Trainer:
    """Compiles one network under one method once, and fits it from its start as often as asked.

    Attributes:
        network: From inputs to logits.
        method: A key of `METHODS`.
        options: The method's.
        decay: AdamW's.
    """

    network: keras.Model
    method: str
    options: Mapping[str, Any] = field(default_factory=dict)
    decay: float = 0.0

    def __post_init__(self) -> None:
        with ignoring(UserWarning):  # that a linear head has no cut
            self.model = METHODS[self.method].wrap(self.network, **self.options)
        optimizer = keras.optimizers.AdamW(weight_decay=self.decay)
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "gate", "shift"])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self.model.compile(optimizer, loss, metrics=[], auto_scale_loss=False)
        optimizer.build(self.model.trainable_variables)
        self._start = [(v, v.numpy().copy()) for v in (*self.model.weights, *optimizer.variables)]

    def reset(self, seed: int) -> None:
        """Go back to the first weights, and to the first draws of this seed."""
        for variable, value in self._start:
            variable.assign(value)
        for index, state in enumerate(v for v in self.model.variables if "seed" in v.name):
            state.assign(np.array([(seed + index) % 2**31, 0], state.dtype))

    def fit(
        self,
        examples: Examples,
        rows: np.ndarray,
        recipe: Recipe,
        seed: int,
        on_step: Callable[[float], object] = float,
    ) -> None:
        """Train on some rows. `on_step` is told the share that is done."""
        steps = recipe.epochs * recipe.steps_per_epoch(len(rows))
        everything = (
            (examples.x[part], examples.labels[part])
            for part in np.array_split(rows, -(-len(rows) // 64))
        )
        adapt_mixer(self.model, everything, self.network.output_shape[-1])
        # Each batch is full, and may reach into the next epoch, so that one compiled step serves.
        rng, order = np.random.default_rng(seed), rows[:0]
        for step in range(steps):
            while len(order) < recipe.batch_size:
                order = np.append(order, rng.permutation(rows))
            batch, order = order[: recipe.batch_size], order[recipe.batch_size :]
            done = (step + 0.5) / steps
            rate = min(done / recipe.warmup, (1 - done) / (1 - recipe.warmup))
            self.model.optimizer.learning_rate = recipe.learning_rate * rate
            labels = examples.labels[batch].astype(np.int32)
            loss = self.model.train_on_batch(examples.x[batch], labels, examples.weights[batch])
            if not math.isfinite(loss):
                raise NonFiniteLossError(
                    "The loss became NaN or infinite: training diverged. Try "
                    f"`learning_rate={recipe.learning_rate / 10:g}`."
                )
            on_step((step + 1) / steps)

    def trained(self) -> keras.Model:
        """Return a copy of the trained network, as it predicts."""
        return ModelCopier().copy(declared_layers(self.model))


def outputs_of(model: keras.Model, x: Any, rows: np.ndarray, batch_size: int = 32) -> np.ndarray:
    """Return a model's outputs on some rows. The last batch is filled up, to compile only once."""
    batches = np.resize(rows, (-(-len(rows) // batch_size), batch_size))
    with devices.unsharded():
        return np.concatenate([model.predict_on_batch(x[batch]) for batch in batches])[: len(rows)]
