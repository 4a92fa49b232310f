"""The base of the random preprocessing layers, which run inside `tf.data` on any backend."""

import sys
from typing import Any

import keras
from keras import ops, tree

from keras_mixcal.devices import ReplicaSeeds
from keras_mixcal.tensor_types import Nested


class PipelineLayer(keras.Layer):
    """A random, weightless layer that works in a model and in `tf.data.Dataset.map`.

    `tf.data` hands over symbolic TensorFlow tensors, which JAX and torch cannot take. There the
    layer runs eagerly on each batch.
    """

    def __init__(self, seed: int | None, **kwargs: Any) -> None:
        # Labels and λ must not be rounded to a half-precision compute dtype.
        kwargs.setdefault("autocast", False)
        super().__init__(**kwargs)
        self.seed = seed
        self.seed_generator = ReplicaSeeds(seed)
        self.built = True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}

    def __call__(self, inputs: Nested, *args: Any, **kwargs: Any) -> Nested:
        tf = sys.modules.get("tensorflow")
        if (
            keras.backend.backend() == "tensorflow"
            or tf is None
            or not tf.is_symbolic_tensor(tree.flatten(inputs)[0])
        ):
            return super().__call__(inputs, *args, **kwargs)

        def run(*arrays: Any) -> list[Any]:
            outputs = self(tree.pack_sequence_as(inputs, arrays), *args, **kwargs)
            return [
                ops.convert_to_numpy(output).astype(tf.as_dtype(spec.dtype).as_numpy_dtype)
                for output, spec in zip(tree.flatten(outputs), specs, strict=True)
            ]

        structure = self.compute_output_spec(
            tree.map_structure(lambda x: keras.KerasTensor(tuple(x.shape), x.dtype.name), inputs)
        )
        specs = tree.flatten(structure)
        results = tf.numpy_function(run, tree.flatten(inputs), [spec.dtype for spec in specs])
        shaped = [
            tf.ensure_shape(result, spec.shape)
            for result, spec in zip(tf.nest.flatten(results), specs, strict=True)
        ]
        return tree.pack_sequence_as(structure, shaped)
