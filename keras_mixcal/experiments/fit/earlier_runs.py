"""Finds the stored runs whose split a new plan must take, to go on with one or join its study."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.planning import plan_run
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.store.run_data import DataChangedError, StoredRun

_OF_THE_SPLIT = ("train_size", "validation_size", "class_level", "label_column", "group_by")


def earlier_runs(
    folders: Iterable[Path], settings: RunSettings, any_data: bool = False
) -> Iterator[StoredRun]:
    """Yield a run for each split that was asked for as `settings` ask, of data of the same name."""
    seen = []
    for folder in folders:
        try:
            config = store.config.read(folder)
        except (InputError, OSError):
            continue
        if "recipe" not in config:  # another command wrote it
            continue
        source = Path(config["data"].get("path") or config["data"]["source"])
        if not (any_data or source.resolve().name == Path(settings.data).resolve().name):
            continue
        if any(config["data"].get(key) != getattr(settings, key) for key in _OF_THE_SPLIT):
            continue
        key = (config["data"]["sha256"], config["recipe"]["name"], config["inherited"])
        if key not in seen:
            seen.append(key)
            yield StoredRun.read(folder)


def plan_like(
    earlier: StoredRun, settings: RunSettings, paper_recipe: str | None = None
) -> RunPlan | None:
    """Return a plan on a stored run's split, or None if the data is no longer that run's."""
    try:
        return plan_run(settings, None, paper_recipe, earlier=earlier)
    except DataChangedError:
        return None
