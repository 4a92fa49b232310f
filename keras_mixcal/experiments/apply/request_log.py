"""The log that `serve` writes and `monitor` reads: a line of JSON for each batch of rows."""

import base64
import contextlib
import io
import json
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.kinds.images import IMAGES
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.apply.predictor import Batch, Predictor
from keras_mixcal.experiments.store import calibration, evidence, model
from keras_mixcal.files import sha256_of

_MARK = b'{"mixcal_log": '
_ARRAYS = ("inputs", "groups", "calibrated", "strangeness", "features")


def is_log(path: Path) -> bool:
    """Say whether a file starts as a log does, whatever its name."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(len(_MARK)) == _MARK
    return False


class RequestLog:
    """The log of a predictor's model. Each line names the model, so logs can be cut and joined."""

    def __init__(self, predictor: Predictor, path: Path) -> None:
        target, self._kind, self._path = predictor.settings.target, predictor.kind, path
        source = target / evidence.METRICS if calibration.is_one(target) else model.path_of(target)
        self._start = _MARK + f'1, "model": "{sha256_of(source)[:16]}", '.encode()

    def append(self, batch: Batch) -> None:
        """Add a line, if the file is new, empty, or a log of this model."""
        line = {"time": int(time.time()), "ids": batch.ids, "errors": list(batch.errors.items())}
        if batch.scored is not None:
            is_pictures = self._kind is IMAGES and IMAGES.previews(batch.inputs) is not None
            line["inputs"] = self._kind.sketches(batch.inputs) if is_pictures else batch.inputs
            line |= {"groups": batch.groups, **vars(batch.scored), "raw": None}
        content = self._start + json.dumps(line, default=_as_json)[1:].encode() + b"\n"
        with self._path.open("a+b") as file:
            if end := file.tell():
                file.seek(0)
                self._require_own(file.read(len(self._start)))
                file.seek(end - 1)
                if file.read(1) != b"\n":  # a server was killed as it wrote
                    content = b"\n" + content
            file.write(content)

    def batches(self, group_by: str | None) -> Iterator[Batch]:
        """Yield the rows as `Predictor.batches` gave them, with photos as thumbnails."""
        if group_by not in (None, "auto", "none"):
            raise InputError("A log keeps only the groups named `group`. Leave out `group_by`.")
        with open(self._path, "rb") as file:
            self._require_own(file.peek())
            for number, text in enumerate(file, 1):
                try:
                    line = json.loads(text)
                    inputs, groups, *outputs = (_as_array(line.get(key)) for key in _ARRAYS)
                except (ValueError, AttributeError):
                    if text.strip() and text.endswith(b"\n"):  # the last may be unfinished
                        warnings.warn(f"Line {number} of {self._path} is broken.", stacklevel=2)
                    continue
                self._require_own(text)
                scored = None if outputs[0] is None else ModelOutputs(None, *outputs)
                groups = None if group_by == "none" else groups
                yield Batch(line["ids"], scored, dict(line["errors"]), inputs=inputs, groups=groups)

    def _require_own(self, line: bytes) -> None:
        if not line.startswith(self._start):
            what = "the log of another model" if line.startswith(_MARK) else "no log of `serve`"
            raise InputError(f"{self._path} is {what}. Name another file.")


def _as_json(array: np.ndarray) -> Any:
    """Texts stay readable. Numbers become an `.npy` file in Base64, which is exact and short."""
    if array.dtype == object:
        return array.tolist()
    np.save(content := io.BytesIO(), array)
    return base64.b64encode(content.getvalue()).decode()


def _as_array(value: Any) -> Any:
    if isinstance(value, str):
        return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
    return None if value is None else np.array(value, object)
