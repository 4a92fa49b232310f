"""Lets several JAX processes train one run. Only the first reads and writes its folder."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np

from keras_mixcal import devices
from keras_mixcal.data import Dataset
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store


def count() -> int:
    """Return how many processes train together."""
    return devices.share()[1]


def is_first() -> bool:
    """Whether this is the process that sees the folder."""
    return devices.share()[0] == 0


def truth_of_first(value: bool = False) -> bool:
    """Return the first process's value. Each process waits here for the others."""
    return bool(devices.from_first_process(np.int32(value)))


def bytes_of_first(message: bytes) -> bytes:
    """Return the first process's message."""
    size = int(devices.from_first_process(np.int32(len(message))))
    if not size:
        return b""
    padded = np.frombuffer(message.ljust(size), np.uint8).astype(np.int32)
    return np.asarray(devices.from_first_process(padded)).astype(np.uint8).tobytes()


@contextlib.contextmanager
def telling_of_failure() -> Iterator[None]:
    """The first process tells the others, which `wait_for_first`, whether the block has failed."""
    try:
        yield
    except Exception:
        truth_of_first(True)
        raise
    truth_of_first(False)


def wait_for_first() -> None:
    """Raise if the block in which the first process is `telling_of_failure` fails."""
    if truth_of_first():
        raise InputError("The first process could not start the run, and says why.")


def agree_on_start(
    dataset: Dataset,
    model: keras.Model,
    first_epoch: int = 0,
    state: list[np.ndarray] | None = None,
) -> int:
    """Give every process's model the first one's `state`, and return that one's first epoch."""
    variables = store.checkpoint.state_of(model).values()
    if count() > 1:
        fingerprint = dataset.fingerprint().encode()
        if bytes_of_first(fingerprint) != fingerprint:
            raise InputError("This process has other data than the first. Give all the same.")
        state = state or [variable.numpy() for variable in variables]
        first_epoch, state = devices.from_first_process((np.int32(first_epoch), state))
    if state is not None:
        # JAX waits here for all processes, so none may assign on its own.
        for variable, value in zip(variables, state, strict=True):
            variable.assign(value)
    return int(first_epoch)
