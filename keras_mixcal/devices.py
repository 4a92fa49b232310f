"""What differs on several devices: TensorFlow's strategies, and JAX's distributions."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any

import keras

from keras_mixcal.errors import InputError
from keras_mixcal.keras_internals import revise_overflow_check

_PROCESSES_VARIABLE = "KERAS_DISTRIBUTION_NUM_PROCESSES"
_SEED_STRIDE = 1_000_003


class ReplicaSeeds(keras.random.SeedGenerator):
    """Gives each replica of a TensorFlow strategy its own draws. Keras's gives all the same."""

    def next(self, ordered: bool = True) -> Any:
        seed = super().next(ordered)
        if separate_replicas() == 1:
            return seed
        import tensorflow as tf

        if (context := tf.distribute.get_replica_context()) is None:
            return seed
        offset = tf.cast(context.replica_id_in_sync_group, seed.dtype) * _SEED_STRIDE
        return tf.bitwise.bitwise_xor(seed, tf.stack([offset, tf.zeros_like(offset)]))


def replicas() -> int:
    """Return over how many devices a batch is spread here."""
    return separate_replicas() * shards()


def separate_replicas() -> int:
    """Return how many replicas run a step each on their own rows, as they do on TensorFlow."""
    if keras.backend.backend() != "tensorflow":
        return 1
    import tensorflow as tf

    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def skip_any_replicas_overflow(optimizer: keras.Optimizer | None) -> None:
    """Make loss scaling skip a step that overflows on any replica. Keras asks only the first."""
    is_scaling = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    if is_scaling and keras.backend.backend() == "tensorflow":
        revise_overflow_check(optimizer, _on_every_replica)


def _on_every_replica(holds: Any) -> Any:
    import tensorflow as tf

    context = tf.distribute.get_replica_context()
    if context is None or context.num_replicas_in_sync == 1:
        return holds
    return tf.equal(context.all_reduce("sum", 1.0 - tf.cast(holds, "float32")), 0.0)


def shards() -> int:
    """Return over how many devices one step on the whole batch is spread, as it is on JAX."""
    distribution = keras.distribution.distribution()
    if distribution is None:
        return 1
    mesh = distribution.device_mesh
    return int(mesh.shape[list(mesh.axis_names).index(distribution.batch_dim_name)])


def share() -> tuple[int, int]:
    """Return this process's index, and how many processes train together."""
    if keras.backend.backend() != "jax":
        return 0, 1
    import jax

    return jax.process_index(), jax.process_count()


def join_processes() -> None:
    """Connect to the other processes, if Keras's environment variables name any."""
    if int(os.environ.get(_PROCESSES_VARIABLE, 1)) > 1:
        if keras.backend.backend() != "jax":
            raise InputError(f"Only JAX trains across processes. Unset {_PROCESSES_VARIABLE}.")
        keras.distribution.initialize()


def from_first_process(arrays: Any) -> Any:
    """Return the first process's `arrays`. Every process must call this, with the same shapes."""
    if share()[1] == 1:
        return arrays
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(arrays)


def all_devices() -> contextlib.AbstractContextManager[Any]:
    """Spread the models that the block makes over all GPUs, unless the caller has chosen."""
    backend = keras.backend.backend()
    if backend == "torch" or replicas() > 1:
        return contextlib.nullcontext()
    if backend == "tensorflow":
        strategy = _mirrored_strategy()
        return strategy.scope() if strategy else contextlib.nullcontext()
    import jax

    if jax.device_count() == 1:
        return unsharded()
    return keras.distribution.DataParallel(auto_shard_dataset=False).scope()


@functools.cache
def _mirrored_strategy() -> Any:
    """Return the process's one strategy: a second would reuse its keys for reductions."""
    import tensorflow as tf

    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    return tf.distribute.MirroredStrategy(devices) if len(devices) > 1 else None


@contextlib.contextmanager
def unsharded() -> Iterator[None]:
    """Within the block JAX takes batches of any size, and each process gets all their outputs."""
    before = keras.distribution.distribution()
    keras.distribution.set_distribution(None)
    try:
        yield
    finally:
        keras.distribution.set_distribution(before)


@contextlib.contextmanager
def on_cpu(*layers: keras.Layer) -> Iterator[None]:
    """Within the block the given layers compute on the CPU, and none of their variables changes.

    A recent GPU rounds the operands of convolutions and products to 10 bits.
    """
    # To torch, "cpu:0" is another device than "cpu", and Keras cannot make variables on it.
    with unsharded(), keras.device("cpu" if keras.backend.backend() == "torch" else "cpu:0"):
        # JAX and torch compute where the weights are.
        values = [(v, v.numpy()) for layer in layers for v in layer.variables]
        with keras.StatelessScope(values) if layers else contextlib.nullcontext():
            yield
