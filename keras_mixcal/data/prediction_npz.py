"""Reads logits or probabilities, and their labels, from an `.npz` file."""

from pathlib import Path

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import prediction_file as words
from keras_mixcal.data.npz_arrays import class_ids, read_arrays, stated_class_names
from keras_mixcal.data.prediction_file import PredictionFile
from keras_mixcal.errors import InputError, warn

_KINDS = {
    **dict.fromkeys(words.LABEL_WORDS, "labels"),
    **dict.fromkeys(words.LOGIT_WORDS, "logits"),
    **dict.fromkeys(words.PROBABILITY_WORDS, "probs"),
}
_KEYS = {
    "class_names": "class_names",
    **_KINDS,
    **{
        name: f"{part}_{kind}"
        for word, kind in _KINDS.items()
        for part_word, part in words.PART_WORDS.items()
        for name in (f"{part_word}_{word}", f"{word}_{part_word}")
    },
}
_HOW_TO_SAVE = (
    "Save `logits` and `labels`, or `val_logits`, `val_labels`, `test_logits` and `test_labels`; "
    "write `probs` for `logits` where they are probabilities."
)


def read_prediction_npz(
    path: Path, from_logits: bool | None = None, limit: int | None = words.MAX_FILE_BYTES
) -> PredictionFile:
    """Read one set of rows, or a validation and a test set. `from_logits` overrides the keys."""
    arrays, listing = read_arrays(path, _KEYS, words.TOO_LARGE, limit)
    parts = [p for p in ("val_", "test_", "") if any(p + k in arrays for k in _KINDS.values())]
    if "test_" in parts and "" in parts:
        raise InputError(f"{path} has {listing}, so it is unclear what to test on. {_HOW_TO_SAVE}")
    keys = {}
    for part in parts or [""]:
        keys[part] = f"{part}probs" if f"{part}logits" not in arrays else f"{part}logits"
        if f"{part}labels" not in arrays or keys[part] not in arrays:
            missing = f"{part}logits" if keys[part] not in arrays else f"{part}labels"
            raise InputError(f"{path} lacks {missing}; it has {listing}. {_HOW_TO_SAVE}")

    names = stated_class_names(arrays)
    *validation, test = (
        _predictions(arrays, key, f"{part}labels", names, from_logits) for part, key in keys.items()
    )
    names = inputs.class_names_or_numbers(names, test.num_classes)
    return PredictionFile(test, next(iter(validation), None), names)


def _predictions(
    arrays: dict[str, np.ndarray],
    key: str,
    labels_key: str,
    class_names: tuple[str, ...] | None,
    from_logits: bool | None,
) -> Predictions:
    are_logits = key.endswith("logits") if from_logits is None else from_logits
    outputs = (inputs.as_logits if are_logits else inputs.as_probabilities)(arrays[key], key)
    if are_logits and from_logits is None and not inputs.find_non_distribution(outputs):
        warn(f"Every row of {key} sums to 1. If they are probabilities, pass --outputs probs.")
    names = inputs.class_names_or_numbers(class_names, outputs.shape[1])
    labels = class_ids(arrays[labels_key], names, labels_key)
    if len(labels) != len(outputs):
        raise InputError(
            f"{key} has {len(outputs)} rows, but {labels_key} has {len(labels)}. "
            "Save the outputs as (rows, classes), with one label a row."
        )
    return Predictions(labels, outputs, are_logits)
