"""Keeps a copy of a model in step with what the user changes on the original afterwards."""

import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_mixcal.errors import some_of
from keras_mixcal.keras_internals import sublayers
from keras_mixcal.layers import ConcatSquash
from keras_mixcal.surgery.copying import plain_attributes
from keras_mixcal.surgery.graph import has_graph


class Follower:
    """Carries `trainable`, plain attributes and adapted statistics over, and warns of the rest.

    Weights are not carried over, because the original may be trained on as a baseline.
    """

    def __init__(self, original: keras.Model, copy: keras.Model) -> None:
        self.original = original
        self._pairs = list({id(pair.source): pair for pair in _pairs(original, copy)}.values())
        self.variable_pairs = [weights for pair in self._pairs for weights in pair.weights]

    def follow(self) -> None:
        """Apply to the copy what has changed since the last call."""
        # Keras hands `trainable` down, so the layers inside a changed model are all set anew.
        flipped = (pair.source for pair in self._pairs if pair.flags != pair.current_flags())
        to_set = {id(layer) for source in flipped for layer in sublayers(source)}
        for pair in sorted(self._pairs, key=lambda pair: -pair.size):
            if id(pair.source) in to_set:
                pair.carry_trainable()
        if lost := [pair.source.name for pair in self._pairs if not pair.carry_the_rest()]:
            warnings.warn(
                f"The weights or settings of {some_of(map(repr, lost))} changed after "
                "the model was wrapped. λ-mixup trains a copy, which has not changed with them. "
                "Wrap the model again, or change the wrapper's `network`.",
                stacklevel=2,
            )


class _Pair:
    """A layer, its copy, and how the layer was when it was last looked at."""

    def __init__(self, source: keras.Layer, twin: keras.Layer) -> None:
        self.source = source
        self.size = len(sublayers(source))
        self._whole = twin
        is_gated = isinstance(twin, ConcatSquash) and not isinstance(source, ConcatSquash)
        self._twin = twin.layer if is_gated else twin
        self.weights = []
        self._layers = [(source, self._twin)]
        if not has_graph(source):  # a model's layers have pairs of their own
            self.weights = list(zip(source.weights, self._twin.weights, strict=True))
            self._layers = list(zip(sublayers(source), sublayers(self._twin), strict=False))
        self.flags = self.current_flags()
        self._attributes = self._plain()
        self._rest = self._other()

    def carry_trainable(self) -> None:
        self.flags = self.current_flags()
        is_frozen = bool(self.weights) and not self.source.trainable_weights
        self._whole.trainable = self.source.trainable and not is_frozen  # this reaches the gate
        for source, twin in self._layers[1:] + self.weights:
            twin.trainable = source.trainable

    def carry_the_rest(self) -> bool:
        """Return whether every change could be carried over."""
        before, self._attributes = self._attributes, self._plain()
        rest, self._rest = self._rest, self._other()
        if rest != self._rest:
            if not isinstance(self.source, keras.layers.Normalization):
                return False
            self._twin.set_weights(self.source.get_weights())
            self._twin.finalize_state()
        for (_, twin), old, new in zip(self._layers, before, self._attributes, strict=True):
            for name, value in new.items():
                if name not in old or not np.array_equal(old[name], value):
                    setattr(twin, name, value)
        return True

    def current_flags(self) -> list[bool]:
        return [source.trainable for source, _ in self._layers + self.weights]

    def _plain(self) -> list[dict[str, Any]]:
        return [{} if has_graph(x) else plain_attributes(x) for x, _ in self._layers]

    def _other(self) -> list[Any]:
        if has_graph(self.source):
            return [self.source.dtype_policy.name, *map(id, self.source.layers)]
        rules = [
            (x.dtype_policy.name, id(getattr(x, "activation", None)), id(x.activity_regularizer))
            for x, _ in self._layers
        ]
        weights = [
            (zlib.crc32(w.numpy().tobytes()), id(w.regularizer), id(w.constraint))
            for w in self.source.weights
        ]
        return [rules, weights]


def _pairs(source: keras.Layer, twin: keras.Layer) -> Iterator[_Pair]:
    """Yield layers with their copies, matched by name. A shared layer needs no following."""
    if source is twin:
        return
    yield _Pair(source, twin)
    if has_graph(source):
        twins = {layer.name: layer for layer in twin.layers}
        for layer in source.layers:
            if layer.name in twins and not isinstance(layer, keras.layers.InputLayer):
                yield from _pairs(layer, twins[layer.name])
