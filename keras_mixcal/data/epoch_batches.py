"""Training batches whose order follows from the seed and the epoch alone."""

import functools
import math
from dataclasses import KW_ONLY, dataclass

import keras
import numpy as np

from keras_mixcal.data.dataset import Split


@dataclass(eq=False, repr=False)
class EpochBatches(keras.utils.PyDataset):
    """Shuffles the rows of a `Split` anew each epoch, and reads only one batch at a time.

    Pass it to `fit` with `shuffle=False`, and its `callback` among the callbacks: that tells it the
    epoch, so a run that starts at `initial_epoch` meets the batches of an unbroken one.

    Args:
        rows: In memory or streamed.
        batch_size: The rows in one step, over all devices.
        class_weights: One for each class. With them, a batch is (x, y, weight).
        replicas: Each batch is filled up to a multiple of this, with the epoch's first rows.
        share: This process's index and the number of processes, each of which takes an equal
            part of every batch.
        one_shape: Whether a short last batch is filled up to the size of the others, so that a
            compiled step serves it too.

    Examples:
        >>> batches = mixcal.data.EpochBatches(mixcal.data.load_dataset("digits").train, 128)
        >>> len(batches), batches[0][0].shape
        (9, (128, 8, 8, 1))
    """

    rows: Split
    batch_size: int
    seed: int = 0
    _: KW_ONLY
    class_weights: np.ndarray | None = None
    replicas: int = 1
    share: tuple[int, int] = (0, 1)
    one_shape: bool = False

    def __post_init__(self) -> None:
        super().__init__()
        self.epoch = 0
        self.callback = keras.callbacks.LambdaCallback(
            on_epoch_begin=lambda epoch, logs: setattr(self, "epoch", epoch)
        )
        self.callback.async_safe = True

    def __len__(self) -> int:
        return math.ceil(len(self.rows) / self.batch_size)

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        order = _order(self.seed, self.epoch, len(self.rows))
        rows = order[index * self.batch_size :][: self.batch_size]
        if not rows.size:
            raise IndexError(index)
        if self.one_shape and index > 0:
            rows = np.append(rows, order[: self.batch_size - len(rows)])
        rows = np.append(rows, np.resize(order[: self.replicas], -len(rows) % self.replicas))
        process, processes = self.share
        rows = np.split(rows, processes)[process]
        batch = self.rows.inputs[rows], self.rows.labels[rows].astype(np.int32)
        if self.class_weights is None:
            return batch
        return *batch, np.asarray(self.class_weights, np.float32)[batch[1]]


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, rows: int) -> np.ndarray:
    # The legacy generator, because NumPy promises never to change its draws.
    return np.random.RandomState([seed, epoch]).permutation(rows)
