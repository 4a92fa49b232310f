"""`checkpoint.npz`: the state after a whole epoch, from which a run goes on as if unbroken."""

import contextlib
import json
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import json_file
from keras_mixcal.files import written_whole

if TYPE_CHECKING:
    import keras

NAME = "checkpoint.npz"
_DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)


@dataclass
class FinishedEpochs:
    """The finished epochs, their time, and each of their logs."""

    epochs: int = 0
    seconds: float = 0.0
    history: dict[str, list[float]] = field(default_factory=dict)


def state_of(model: "keras.Model") -> dict[str, "keras.Variable"]:
    """Return, by their keys in the file, all variables that the next step depends on."""
    weights = set(map(id, model.weights))
    groups = {
        "weight": model.weights,
        # A `.keras` file leaves these out.
        "seed": [v for v in model.variables if id(v) not in weights and "seed" in v.name],
        "optimizer": model.optimizer.variables,
    }
    return {f"{name}_{i}": v for name, group in groups.items() for i, v in enumerate(group)}


def write(folder: Path, model: "keras.Model", progress: FinishedEpochs) -> None:
    """Write or replace the checkpoint."""
    arrays = {key: variable.numpy() for key, variable in state_of(model).items()}
    with written_whole(folder / NAME) as partial:
        content = json.dumps({"format": json_file.FORMAT, **asdict(progress)})
        np.savez(partial, progress=np.array(content), **arrays)


def read(folder: Path, model: "keras.Model") -> tuple[FinishedEpochs, list[np.ndarray] | None]:
    """Return the folder's progress and, if it has a checkpoint, the values for `state_of`."""
    path = folder / NAME
    if not path.exists():
        return FinishedEpochs(), None
    variables = state_of(model)
    shapes = {key: tuple(variable.shape) for key, variable in variables.items()}
    is_later = False
    with contextlib.suppress(*_DAMAGE), np.load(path, allow_pickle=False) as stored:
        arrays = dict(stored)
        content = json.loads(arrays.pop("progress").item())
        is_later = content.pop("format") > json_file.FORMAT
        if not is_later and {key: array.shape for key, array in arrays.items()} == shapes:
            return FinishedEpochs(**content), [arrays[key] for key in variables]
    if is_later:
        raise InputError(f"{path} was written by a later version. Upgrade keras-mixcal.")
    raise InputError(
        f"{path} is damaged, or is another run's. Restore it, or remove it to start again."
    )


def epochs_in(folder: Path) -> int:
    """Return how many epochs a folder's checkpoint holds, which is 0 unless it can be read."""
    try:
        with np.load(folder / NAME, allow_pickle=False) as stored:
            return int(json.loads(stored["progress"].item())["epochs"])
    except (OSError, *_DAMAGE):
        return 0
