"""What Keras has no neutral form of: a gradient, and compiling a function."""

from collections.abc import Callable
from typing import Any

import keras
from keras import tree

from keras_mixcal.keras_internals import sublayers
from keras_mixcal.tensor_types import Nested, Tensor

Function = Callable[..., Nested]
# Takes a point, and returns each row's loss and its logits.
Objective = Callable[[Tensor], tuple[Tensor, Tensor]]


class _TensorFlow:
    @staticmethod
    def with_gradient(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(point)
            loss, logits = objective(point)
        return loss, logits, tape.gradient(loss, point, unconnected_gradients="zero")

    @staticmethod
    def compiled(function: Function, model: keras.Model, xla: bool) -> Function:
        import tensorflow as tf

        traces: dict[str, Any] = {}

        def spec(value: Any, any_rows: bool) -> Any:
            shape = (None, *value.shape[1:]) if any_rows else value.shape
            return tf.TensorSpec(shape, value.dtype)

        def call(rows: Nested, shared: Nested) -> Nested:
            rows, shared = tree.map_structure(tf.convert_to_tensor, (rows, shared))
            specs = (
                tree.map_structure(lambda value: spec(value, True), rows),
                tree.map_structure(lambda value: spec(value, False), shared),
            )
            if (key := repr(specs)) not in traces:
                traced = tf.function(
                    lambda *args: function((), *args), jit_compile=xla, autograph=False
                )
                traces[key] = traced.get_concrete_function(*specs)
            return traces[key](rows, shared)

        return call

    @staticmethod
    def uses_xla(model: keras.Model, asked: bool | str) -> bool:
        import tensorflow as tf

        if asked != "auto":
            return bool(asked)
        has_gpu = bool(tf.config.list_physical_devices("GPU"))  # on a CPU, oneDNN is faster
        return has_gpu and all(layer.supports_jit for layer in sublayers(model))


class _Jax:
    @staticmethod
    def with_gradient(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        import jax

        loss, pull_back, logits = jax.vjp(objective, point, has_aux=True)
        return loss, logits, pull_back(jax.numpy.ones_like(loss))[0]

    @staticmethod
    def compiled(function: Function, model: keras.Model, xla: bool) -> Function:
        import jax

        # As arguments, or the weights of the first call would be constants of every later one.
        @jax.jit
        def pure(values: Nested, rows: Nested, shared: Nested) -> Nested:
            return function(list(zip(model.variables, values, strict=True)), rows, shared)

        return lambda rows, shared: pure([v.value for v in model.variables], rows, shared)

    @staticmethod
    def uses_xla(model: keras.Model, asked: bool | str) -> bool:
        return True


class _Torch:
    @staticmethod
    def with_gradient(objective: Objective, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        import torch

        with torch.enable_grad():
            point = point.detach().requires_grad_()
            loss, logits = objective(point)
            if not loss.requires_grad:
                return loss, logits, torch.zeros_like(point)
            (gradient,) = torch.autograd.grad(loss.sum(), point, materialize_grads=True)
        return loss.detach(), logits.detach(), gradient

    @staticmethod
    def compiled(function: Function, model: keras.Model, xla: bool) -> Function:
        """Eager, as Keras's own loops are on torch."""
        import torch

        def call(rows: Nested, shared: Nested) -> Nested:
            with torch.no_grad():
                return function(
                    (), *tree.map_structure(keras.ops.convert_to_tensor, (rows, shared))
                )

        return call

    @staticmethod
    def uses_xla(model: keras.Model, asked: bool | str) -> bool:
        return False


def current() -> Any:
    """Return the adapter of Keras's backend.

    Its `compiled` turns a function of (weights, rows, shared) into one of (rows, shared), where
    every array in `rows` has the batch as its first axis. Only JAX fills in any weights.
    """
    return {"tensorflow": _TensorFlow, "jax": _Jax, "torch": _Torch}[keras.backend.backend()]
