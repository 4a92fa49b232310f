"""`model.keras`: the calibrated model."""

import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import checkpoint, predictions
from keras_mixcal.files import written_whole

if TYPE_CHECKING:
    import keras


NAME = "model.keras"
# Mixup inference cannot do without its pool, and a `NAME` must be safe to hand on.
NAME_WITH_ROWS = "model-with-training-rows.keras"


def write(folder: Path, model: "keras.Model") -> None:
    """Save the model whole, or not at all."""
    from keras_mixcal.inference.pool_mixing import MixupInference  # the other files need no Keras
    from keras_mixcal.keras_internals import sublayers

    has_rows = any(isinstance(layer, MixupInference) for layer in sublayers(model))
    with written_whole(folder / (NAME_WITH_ROWS if has_rows else NAME)) as partial:
        model.save(partial)


def read(target: Path) -> "keras.Model":
    """Load a run's model, or a file."""
    from keras_mixcal.serving.model_file import load_classifier  # the other files need no Keras

    return load_classifier(path_of(target))


def complete(target: Path, model: "keras.Model", asked: Policy) -> None:
    """Give a model what a policy needs of the held-out rows, if only its folder has that."""
    from keras_mixcal.serving.calibrated_classifier import calibrator_of
    from keras_mixcal.serving.finishing import keep_held_out

    if not (calibrator_of(model) and (target / predictions.NAME).is_file()):
        return
    has_shares = asked.class_shares is not None
    needs_labels = asked.per_class or asked.assurance or has_shares
    needs_probs = has_shares and asked.max_error
    if (needs_labels and model.label_classes is None) or (needs_probs and model.likeliest is None):
        saved = predictions.read(target)
        keep_held_out(model, saved.validation or saved.test)


def read_held_out(folder: Path, keeps_classes: bool) -> HeldOutScores | None:
    """Return what a folder's model fits its sets and its abstention on, without loading Keras.

    Returns None where there is no such model, or it does not keep all of that.
    """
    try:
        with zipfile.ZipFile(file_in(folder)) as archive:
            kept = json.loads(archive.read("config.json"))["config"]
    except (OSError, KeyError, ValueError, zipfile.BadZipFile):
        return None
    if kept.get("label_classes") is None:
        return None
    return HeldOutScores.of_model(kept | {"likeliest": None}, keeps_classes)


def file_in(folder: Path) -> Path:
    """Return where a folder's model is, or would be."""
    return folder / (NAME_WITH_ROWS if (folder / NAME_WITH_ROWS).exists() else NAME)


def path_of(target: Path) -> Path:
    """Return the `.keras` file that a run's folder, or a file, stands for."""
    if not target.exists():
        raise InputError(f"{target} does not exist. Name a run's folder or a .keras file.")
    if target.is_dir() and not file_in(target).exists():
        unfinished = (target / checkpoint.NAME).exists()
        way_out = "Finish it by `fit` with `resume`." if unfinished else "Name a run's folder."
        raise InputError(f"{target} has no {NAME}. {way_out}")
    return file_in(target) if target.is_dir() else target
