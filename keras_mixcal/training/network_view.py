"""Lets a wrapper answer for its network, as the model that the user built would."""

from typing import Any

import keras

from keras_mixcal.surgery.graph import has_graph, input_structure, output_structure
from keras_mixcal.tensor_types import Nested


class NetworkView(keras.Model):
    """A model whose layers, symbolic tensors and summary are those of its `network`.

    `layers` stays the model's own, because a `.keras` file is laid out by it.
    """

    network: keras.Model

    @property
    def inputs(self) -> list[keras.KerasTensor]:
        return list(self.network.inputs)

    @property
    def outputs(self) -> list[keras.KerasTensor]:
        return list(self.network.outputs)

    @property
    def input(self) -> Nested:
        try:
            return super().input  # it is a layer of another model
        except AttributeError:
            return input_structure(self.network) if has_graph(self.network) else self.network.input

    @property
    def output(self) -> Nested:
        try:
            return super().output
        except AttributeError:
            network = self.network
            return output_structure(network) if has_graph(network) else network.output

    @property
    def input_shape(self) -> Nested:
        return self.network.input_shape

    @property
    def output_shape(self) -> Nested:
        return self.network.output_shape

    def get_layer(self, name: str | None = None, index: int | None = None) -> keras.Layer:
        """Return a layer of the network or, by name, the network itself or the mixer."""
        inner = {layer.name for layer in self.network.layers}
        if name not in inner and any(layer.name == name for layer in self.layers):
            return super().get_layer(name, index)
        return self.network.get_layer(name, index)

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Print the summary of the network."""
        self.network.summary(*args, **kwargs)
