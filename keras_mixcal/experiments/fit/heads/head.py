"""A small network from features to logits, and what it is given to learn from."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.errors import NonFiniteLossError, ignoring
from keras_mixcal.experiments.fit.methods import METHODS, adapt_mixer
from keras_mixcal.experiments.fit.recipe import HeadRecipe
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.surgery.copying import ModelCopier

StepListener = Callable[[float], object]  # is told the share of a fit that is done


@dataclass(frozen=True)
class Examples:
    """Labelled inputs. `x` is an array, or anything that an array of row numbers can index."""

    x: Any
    labels: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class HeadTraining:
    """A key of `METHODS` with that method's options, the seed, and AdamW's decay in one step."""

    method: str
    options: Mapping[str, Any] = field(hash=False)
    seed: int
    decay: float


class Head:
    """A network that is compiled once, and fitted by AdamW for each fold and then on all rows.

    A row of `HEADS` is made from the number of features, the number of classes and a
    `HeadTraining`. Its features are standardised. One that learns in another way replaces `fit`.

    Attributes:
        words: What a report calls the head.
    """

    words = "head"

    @staticmethod
    def suits(width: int, is_encoded: bool) -> bool:
        """Whether to try the head on so many features, which a network has or has not made."""
        return True

    def __init__(self, network: keras.Model, training: HeadTraining) -> None:
        self.network, self._seed = network, training.seed
        with ignoring(UserWarning):  # that a linear head has no cut
            self._model = METHODS[training.method].wrap(network, **training.options)
        optimizer = keras.optimizers.AdamW(weight_decay=training.decay)
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "gate", "shift"])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self._model.compile(optimizer, loss, metrics=[], auto_scale_loss=False)
        optimizer.build(self._model.trainable_variables)
        variables = [*self._model.weights, *optimizer.variables]
        self._first_values = [(variable, variable.numpy().copy()) for variable in variables]

    def start(self, examples: Examples, rows: np.ndarray) -> None:
        """Go back to the first weights and the first random draws, to learn from these rows."""
        for variable, value in self._first_values:
            variable.assign(value)
        for index, state in enumerate(v for v in self._model.variables if "seed" in v.name):
            state.assign(np.array([(self._seed + index) % 2**31, 0], state.dtype))
        batches = np.array_split(rows, math.ceil(len(rows) / 64))
        labelled = ((examples.x[batch], examples.labels[batch]) for batch in batches)
        adapt_mixer(self._model, labelled, self.network.output_shape[-1])

    def fit(
        self,
        examples: Examples,
        rows: np.ndarray,
        recipe: HeadRecipe,
        on_step: StepListener | None = None,
    ) -> None:
        """Forget any earlier fit, and learn from some rows of the examples."""
        self.start(examples, rows)
        steps = recipe.epochs * recipe.steps_per_epoch(len(rows))
        # Each batch is full, and may reach into the next epoch, so that one compiled step serves.
        rng, queue = np.random.default_rng(self._seed), rows[:0]
        for step in range(steps):
            while len(queue) < recipe.batch_size:
                queue = np.append(queue, rng.permutation(rows))
            batch, queue = np.split(queue, [recipe.batch_size])
            self._model.optimizer.learning_rate = recipe.rate_at((step + 0.5) / steps)
            labels = examples.labels[batch].astype(np.int32)
            loss = self._model.train_on_batch(examples.x[batch], labels, examples.weights[batch])
            if not math.isfinite(loss):
                raise NonFiniteLossError(
                    "The loss became NaN or infinite: training diverged. Try "
                    f"`learning_rate={recipe.learning_rate / 10:g}`."
                )
            if on_step is not None:
                on_step((step + 1) / steps)

    def logits(self, x: Any, rows: np.ndarray) -> np.ndarray:
        """Return the last fit's logits for some rows of `x`."""
        return outputs_of(self._model, x, rows)

    def as_model(self) -> keras.Model:
        """Return the last fit as a model, which later fits leave alone."""
        return ModelCopier().copy(declared_layers(self._model))


def outputs_of(model: keras.Model, x: Any, rows: np.ndarray, batch_size: int = 32) -> np.ndarray:
    """Return a model's outputs on some rows. The last batch is filled up, to compile only once."""
    batches = np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size))
    with devices.unsharded():
        return np.concatenate([model.predict_on_batch(x[batch]) for batch in batches])[: len(rows)]
