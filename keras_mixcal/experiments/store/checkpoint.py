"""The state of a run after a whole epoch, from which it goes on as if it had never stopped."""

import csv
import json
import time
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import run_folder
from keras_mixcal.files import written_whole


@dataclass
class Progress:
    """The finished epochs, their time, and each of their logs."""

    epochs: int = 0
    seconds: float = 0.0
    history: dict[str, list[float]] = field(default_factory=dict)


def state_of(model: keras.Model) -> dict[str, keras.Variable]:
    """Return, by their keys in the file, all variables that the next step depends on."""
    if not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)
    weights = set(map(id, model.weights))
    groups = {
        "weight": model.weights,
        # A `.keras` file leaves these out.
        "seed": [v for v in model.variables if id(v) not in weights and "seed" in v.name],
        "optimizer": model.optimizer.variables,
    }
    return {f"{name}_{i}": v for name, group in groups.items() for i, v in enumerate(group)}


def read(folder: Path, model: keras.Model) -> tuple[Progress, list[np.ndarray] | None]:
    """Return the folder's progress and, if it has a checkpoint, the values for `state_of`."""
    path = folder / run_folder.CHECKPOINT
    if not path.exists():
        return Progress(), None
    variables = state_of(model)
    try:
        with np.load(path, allow_pickle=False) as stored:
            content = json.loads(stored["progress"].item())
            if content.pop("format") > run_folder.FORMAT:
                raise InputError(f"{path} was written by a later version. Upgrade keras-mixcal.")
            arrays = {key: stored[key] for key in stored if key != "progress"}
        if _shapes(arrays) != _shapes(variables):
            raise ValueError("it holds another model's variables")
        return Progress(**content), [arrays[key] for key in variables]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is damaged, or is another run's. Restore it, or remove it to start again."
        ) from error


def _shapes(tensors: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


class Checkpointer(keras.callbacks.Callback):
    """Adds each epoch to `progress`, and writes the checkpoint and `history.csv`.

    List it after the callbacks that log.
    """

    async_safe = True

    def __init__(self, folder: Path, progress: Progress) -> None:
        super().__init__()
        self._folder, self._progress = folder, progress

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        self._started = time.perf_counter() - self._progress.seconds

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        before = self._progress
        history = {
            key: [*before.history.get(key, [np.nan] * epoch), float(logs.get(key, np.nan))]
            for key in sorted({*before.history, *logs})
        }
        now = Progress(epoch + 1, time.perf_counter() - self._started, history)
        arrays = {key: variable.numpy() for key, variable in state_of(self.model).items()}
        with written_whole(self._folder / run_folder.CHECKPOINT) as partial:
            content = json.dumps({"format": run_folder.FORMAT, **asdict(now)})
            np.savez(partial, progress=np.array(content), **arrays)
        vars(self._progress).update(vars(now))
        write_history(self._folder, history)


def write_history(folder: Path, history: dict[str, list[float]]) -> None:
    """Replace `history.csv`."""
    rows: Sequence[Sequence[float]] = list(zip(*history.values(), strict=True))
    with (
        written_whole(folder / run_folder.HISTORY) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        csv.writer(file).writerows([["epoch", *history], *([n, *r] for n, r in enumerate(rows))])
