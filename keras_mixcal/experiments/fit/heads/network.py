"""A head that Keras trains: a user's own network, or a transformer's last blocks."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.errors import ignoring
from keras_mixcal.experiments.fit.heads.head import Examples, HeadTraining, StepListener
from keras_mixcal.experiments.fit.methods import METHODS, adapt_mixer
from keras_mixcal.inference.heads import declared_layers
from keras_mixcal.surgery.copying import ModelCopier
from keras_mixcal.tensor_types import Tensor


@dataclass(frozen=True)
class NetworkHead:
    """A `FittedHead` that is a Keras model."""

    model: keras.Model

    def logits(self, x: np.ndarray) -> np.ndarray:
        return outputs_of(self.model, x, np.arange(len(x)))

    def applied_to(self, x: Tensor) -> Tensor:
        return self.model(x)


class NetworkTrainer:
    """Compiles a network once, and trains it from its first weights at each `fit`."""

    def __init__(self, network: keras.Model, training: HeadTraining, decay: float) -> None:
        with ignoring(UserWarning):  # that a network of one layer has no cut
            self._model = METHODS[training.method].wrap(network, **training.options)
        optimizer = keras.optimizers.AdamW(weight_decay=decay)
        optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "gate", "shift"])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        self._model.compile(optimizer, loss, metrics=[], auto_scale_loss=False)
        optimizer.build(self._model.trainable_variables)
        variables = [*self._model.weights, *optimizer.variables]
        self._first_values = [(variable, variable.numpy().copy()) for variable in variables]

    def fit(self, examples: Examples, training: HeadTraining, on_step: StepListener) -> NetworkHead:
        """Return a trained copy, which later fits leave alone."""
        for variable, value in self._first_values:
            variable.assign(value)
        for index, state in enumerate(v for v in self._model.variables if "seed" in v.name):
            state.assign(np.array([(training.seed + index) % 2**31, 0], state.dtype))
        labels = examples.labels.astype(np.int32)
        parts = np.array_split(np.arange(len(labels)), math.ceil(len(labels) / 64))
        adapt_mixer(self._model, ((examples.x[p], labels[p]) for p in parts), examples.num_classes)

        batches = training.batches(len(labels))
        for step, rows in enumerate(batches):
            rate = training.recipe.rate_at((step + 0.5) / len(batches))
            self._model.optimizer.learning_rate = rate
            loss = self._model.train_on_batch(
                examples.x[rows], labels[rows], examples.weights[rows]
            )
            if not math.isfinite(loss):
                raise training.divergence()
            on_step((step + 1) / len(batches))
        return NetworkHead(ModelCopier().copy(declared_layers(self._model)))


def outputs_of(model: keras.Model, x: Any, rows: np.ndarray, batch_size: int = 32) -> np.ndarray:
    """Return a model's outputs on some rows. The last batch is filled up, to compile only once."""
    batches = np.resize(rows, (math.ceil(len(rows) / batch_size), batch_size))
    with devices.unsharded():
        return np.concatenate([model.predict_on_batch(x[batch]) for batch in batches])[: len(rows)]
