"""What Keras has no neutral form of: a gradient, and compiling a function."""

from collections.abc import Callable

import keras
from keras import tree

from keras_mixcal.keras_internals import sublayers
from keras_mixcal.tensor_types import Nested, Tensor

Function = Callable[..., Nested]


def with_gradient(objective: Function, point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the rows' loss and logits that `objective` gives at a point, and the gradient."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(point)
            loss, logits = objective(point)
        return loss, logits, tape.gradient(loss, point, unconnected_gradients="zero")

    if keras.backend.backend() == "jax":
        import jax

        loss, pull_back, logits = jax.vjp(objective, point, has_aux=True)
        return loss, logits, pull_back(jax.numpy.ones_like(loss))[0]

    import torch

    with torch.enable_grad():
        point = point.detach().requires_grad_()
        loss, logits = objective(point)
        if not loss.requires_grad:
            return loss, logits, torch.zeros_like(point)
        (gradient,) = torch.autograd.grad(loss.sum(), point, materialize_grads=True)
    return loss.detach(), logits.detach(), gradient


def uses_xla(model: keras.Model, jit_compile: bool | str) -> bool:
    """Whether XLA compiles the model. Only TensorFlow has the choice."""
    if keras.backend.backend() != "tensorflow":
        return keras.backend.backend() == "jax"
    if jit_compile != "auto":
        return bool(jit_compile)
    import tensorflow as tf

    has_gpu = bool(tf.config.list_physical_devices("GPU"))  # on a CPU, oneDNN is faster
    return has_gpu and all(layer.supports_jit for layer in sublayers(model))


def compiled(function: Function, model: keras.Model, xla: bool) -> Function:
    """Turn a function of (weights, rows, shared) into a compiled one of (rows, shared).

    Every array in `rows` has the batch as its first axis. Only JAX fills in any weights.
    """
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        traces = {}  # one serves batches of every size

        def traced(rows: Nested, shared: Nested) -> Nested:
            rows, shared = tree.map_structure(tf.convert_to_tensor, (rows, shared))
            specs = (
                tree.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), rows),
                tree.map_structure(tf.TensorSpec.from_tensor, shared),
            )
            if (key := repr(specs)) not in traces:
                graph = tf.function(lambda *x: function((), *x), jit_compile=xla, autograph=False)
                traces[key] = graph.get_concrete_function(*specs)
            return traces[key](rows, shared)

        return traced

    if keras.backend.backend() == "jax":
        import jax

        # As arguments, or the weights of the first call would be constants of every later one.
        @jax.jit
        def pure(values: Nested, rows: Nested, shared: Nested) -> Nested:
            return function(list(zip(model.variables, values, strict=True)), rows, shared)

        return lambda rows, shared: pure([v.value for v in model.variables], rows, shared)

    import torch

    @torch.no_grad()
    def eager(rows: Nested, shared: Nested) -> Nested:  # as Keras's own loops are on torch
        return function((), *tree.map_structure(keras.ops.convert_to_tensor, (rows, shared)))

    return eager
