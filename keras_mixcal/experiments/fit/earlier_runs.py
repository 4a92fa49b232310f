"""Finds the stored runs whose split a new plan must take, to go on with one or join its study."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.planning import plan_run
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.store.stored_run import DataChangedError, StoredRun

_OF_THE_SPLIT = ("train_size", "validation_size", "class_level", "label_column", "group_by")


def earlier_runs(
    folders: Iterable[Path], settings: RunSettings, any_data: bool = False
) -> Iterator[StoredRun]:
    """Yield a run for each split that was asked for as `settings` ask, of data of the same name."""
    seen = set()
    for folder in folders:
        config = _config_of_run(folder)
        if config is None or not (any_data or _has_name(config["data"], settings.data)):
            continue
        if any(config["data"].get(key) != getattr(settings, key) for key in _OF_THE_SPLIT):
            continue
        if (key := (config["data"]["sha256"], config["recipe"]["name"])) not in seen:
            seen.add(key)
            yield StoredRun(config, store.rows.read(folder))


def plan_like(
    earlier: StoredRun,
    settings: RunSettings,
    paper_recipe: str | None = None,
) -> RunPlan | None:
    """Return a plan on a stored run's split, or None if the data is no longer that run's."""
    try:
        return plan_run(settings, None, paper_recipe, earlier=earlier)
    except DataChangedError:
        return None


def _config_of_run(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(InputError, OSError):
        if "recipe" in (config := store.config.read(folder)):
            return config
    return None


def _has_name(data: dict[str, Any], source: str) -> bool:
    return Path(data.get("path") or data["source"]).resolve().name == Path(source).resolve().name
