"""A run's folder. Each of its files has one module that names, writes and reads it."""

from keras_mixcal.experiments.store import (
    checkpoint,
    config,
    evidence,
    folders,
    history,
    json_file,
    model,
    predictions,
    run_data,
)

__all__ = [
    "checkpoint",
    "config",
    "evidence",
    "folders",
    "history",
    "json_file",
    "model",
    "predictions",
    "run_data",
]
