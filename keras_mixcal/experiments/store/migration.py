"""Brings what format 1 stored into today's form, as it is read. No file is changed.

Nothing else knows of earlier formats. Format 1 had two editions: a run whose `data` has no
`edition` is of the first.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mixcal.data import Dataset, Split
from keras_mixcal.data.grouping import grouped_as_declared
from keras_mixcal.data.readers import read_data
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import complete_splits, for_cross_fitting, stratified_split
from keras_mixcal.errors import InputError

_SWITCHES = ("triangle", "reflect", "refresh_batch_norm", "lambda_per_batch")  # None meant False
_OF_THE_BACKBONE = (
    *("model", "weights", "input_range", "resize_to", "model_sha256"),
    *("pixel_mean", "pixel_deviation"),
)
_OF_A_HEAD_RECIPE = (
    *("name", "epochs", "learning_rate", "batch_size", "warmup", "calibrator", "objective"),
    *("precision", "class_weight", "folds", "unfreeze"),
)
_FIRST_EDITION_NETWORK = {
    "calibrator": "temperature",
    "lambda_per_batch": False,
    "pixel_mean": None,
    "pixel_deviation": None,
}


def upgraded_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a `config.json` as today's format has it."""
    if config["format"] > 1 or "source" not in config.get("data", {}):
        return config
    stored = config["data"]
    is_first_edition = stored.get("edition", 1) == 1
    data = {
        "bit_depth": 16 if is_first_edition else None,
        "crop": True,
        "cross_fitted": False,
        **{key: value for key, value in stored.items() if key != "edition"},
        "split_rule": "by position" if is_first_edition else "by digest",
    }
    if "recipe" not in config:  # `evaluate` wrote it
        return config | {"data": data}

    recipe, inherited = _upgraded_recipe(config), dict[str, Any]()
    if not data["cross_fitted"]:
        inherited |= {"flips_own_images": True, "same_for_any_data": True}
    if is_first_edition:
        inherited["network"] = _FIRST_EDITION_NETWORK
    if data["cross_fitted"]:
        inherited["method_of_heads"] = "mit-a"
    if data["cross_fitted"] and recipe["calibrator"] == "auto":
        inherited["head"] = {"calibrator": "auto"}
    # In the releases that did not record `crop`, a method on image files stood for `tuned`.
    if "crop" not in stored and recipe["name"] == "tuned":
        inherited["recipe_of_a_method"] = "tuned"
    return config | {"data": data, "recipe": recipe, "inherited": inherited}


def upgraded_model_config(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config of a `CalibratedClassifier` with the keys that its file may lack."""
    # A file that records neither was trained on the full depth, and on the centres of its images.
    return {"bit_depth": 16, "crop": True, **config}


def splits_by_earlier_rules(
    request: Request, data: Mapping[str, Any], trained_on: np.ndarray | None
) -> Iterator[Dataset]:
    """Yield each split that format 1, which kept no `rows.npz`, may have made of the data."""
    if "split_rule" not in data:
        return
    sizes = data["validation_size"], data["train_size"]
    if not data.get("already_trained_on"):
        trained_on = None
    source = grouped_as_declared(read_data(request), request.group_by)
    with contextlib.suppress(InputError):  # the data cannot be split so, and so is other data
        if data["cross_fitted"]:
            yield for_cross_fitting(source, data["train_size"])
        elif data["split_rule"] == "by digest":
            yield complete_splits(source, *sizes, trained_on)
    if data["split_rule"] == "by position":
        for reading in _readings_of_first_edition(source, request):
            with contextlib.suppress(InputError):
                yield complete_splits(reading, *sizes, trained_on, _split_by_position)


def _upgraded_recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    stored = config["recipe"]
    if "--calibrator" not in config["command"].split():  # the default was recorded as a temperature
        stored = stored | {"calibrator": None}
    if stored.get("folds"):
        kept = {key: stored.get(key) for key in (*_OF_THE_BACKBONE, *_OF_A_HEAD_RECIPE)}
        return kept | {"weight_decay": stored["l2"]}
    optional = dict.fromkeys((*_OF_THE_BACKBONE, "class_weight", "muon", "full_shift_epochs"))
    kept = {k: v for k, v in stored.items() if k not in ("follow_file", "folds", "unfreeze")}
    return optional | kept | {key: bool(stored.get(key)) for key in _SWITCHES}


def _readings_of_first_edition(source: Dataset, request: Request) -> Iterator[Dataset]:
    """The first edition saw fewer parts: their rows were for training, or their folders classes."""
    yield source
    rows = source.all_rows()
    if rows.names is None:
        return
    by_name = rows.take(np.argsort(rows.names, kind="stable"))
    yield source.with_parts([by_name, rows.emptied(), rows.emptied()])
    for level in (1, 2):
        with contextlib.suppress(InputError):
            deeper = replace(request, class_level=level)
            yield grouped_as_declared(read_data(deeper), "none")


def _split_by_position(
    rows: Split, size: int, trained_on: np.ndarray | None = None, units: np.ndarray | None = None
) -> tuple[Split, Split]:
    """Files took their turn by their position, and no `units` stayed together."""
    order = np.random.default_rng(0).permutation(len(rows))
    return stratified_split(rows, size, trained_on, order=order)
