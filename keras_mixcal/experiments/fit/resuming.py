"""Gives a run its folder and its plan: new ones, or those of a stored run that it follows."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit import processes
from keras_mixcal.experiments.fit.plan import RunPlan
from keras_mixcal.experiments.fit.planning import plan_run
from keras_mixcal.experiments.fit.settings import RunSettings
from keras_mixcal.experiments.store.run_data import DataChangedError, StoredRun

_SETTINGS = ("method", "seed", "track_test", "validate_every", "backend")
_OF_THE_DATA = ("train_size", "validation_size", "image_size", "image_shape", "class_names", "rows")
_OF_THE_SPLIT = (
    "train_size",
    "validation_size",
    "class_level",
    "label_column",
    "drop_columns",
    "group_by",
    "labels",
)


@contextlib.contextmanager
def working_folder(out: Path | None, plan: RunPlan, resume: bool) -> Iterator[Path]:
    """Yield a folder with the run's settings and split, from which other processes are kept out.

    A run that stops before its first checkpoint gives the folder up again.
    """
    config = plan.config()
    earlier = _earlier_folder(out, plan.label, config) if resume else None
    was_given = not earlier and out is not None and out.exists()
    folder = earlier or store.folders.claim(out, plan.label, config)
    is_useless = False
    try:
        with store.folders.locked(folder):
            if earlier and not store.folders.has_config(folder):
                store.config.write(folder, config)
            elif earlier and (changed := changes(folder, config)):
                raise InputError(
                    f"{folder} cannot be resumed, because {'; '.join(changed)}. Give the command "
                    f"in its {store.config.NAME} with the same data, or choose another `out`."
                )
            try:
                if not (store.evidence.is_finished(folder) or (folder / store.rows.NAME).exists()):
                    store.rows.write(folder, plan.dataset)
                yield folder
            except BaseException:
                is_useless = not store.folders.has_results(folder)
                raise
    finally:
        if is_useless:  # Windows removes no file that is locked
            store.folders.give_up(folder, keep_empty=was_given)
    with contextlib.suppress(OSError):  # the run is finished, so nobody has a use for it
        (folder / store.folders.LOCK).unlink()


def plan_to_resume(settings: RunSettings, out: Path | None) -> RunPlan:
    """Return the plan as its run began: with its split, its defaults and its precision."""
    runs = earlier_runs([out] if out else _likeliest_first(), settings, any_data=out is not None)
    if processes.count() > 1:  # only the first sees the folder
        first = next(runs, None) if processes.is_first() else None
        as_json = processes.bytes_of_first(json.dumps(first.config).encode() if first else b"")
        rows = processes.bytes_of_first(first.rows if first else b"")
        plan = plan_like(StoredRun(json.loads(as_json), rows), settings) if as_json else None
        return plan or plan_run(settings)
    for earlier in runs:
        if (plan := plan_like(earlier, settings)) is not None:
            plan = _in_its_precision(plan, out)
            config = plan.config()
            folder = _earlier_folder(out, plan.label, config)
            if out or (folder and not changes(folder, config)):
                return plan
    return _in_its_precision(plan_run(settings), out)


def _likeliest_first() -> list[Path]:
    """Of all default folders, the unfinished come first, and among those the latest."""
    configs = store.folders.DEFAULT_PARENT.glob(f"*/{store.config.NAME}")
    latest_first = sorted(configs, key=os.path.getmtime, reverse=True)
    return sorted((path.parent for path in latest_first), key=store.evidence.is_finished)


def _in_its_precision(plan: RunPlan, out: Path | None) -> RunPlan:
    return in_earlier_precision(plan, [out] if out else store.folders.taken(plan.label)[::-1])


def in_earlier_precision(plan: RunPlan, folders: Iterable[Path]) -> RunPlan:
    """Unless a precision was asked for, take the one of the first run with this recipe and data."""
    if not plan.picks_precision:
        return plan
    recipe = json.loads(json.dumps(plan.config()["recipe"]))
    for folder in folders:
        with contextlib.suppress(InputError, KeyError, OSError):  # not a run's folder
            stored = store.config.read(folder)
            precision = stored["recipe"]["precision"]
            is_alike = stored["recipe"] == {**recipe, "precision": precision}
            if is_alike and stored["data"]["sha256"] == plan.dataset.fingerprint():
                return plan.in_precision(precision)
    return plan


def changes(folder: Path, config: Mapping[str, Any]) -> list[str]:
    """Name each setting of a config that differs from what a folder's run has recorded."""
    stored = store.config.read(folder)
    if "recipe" not in stored:
        raise InputError(f"{folder} was not written by `fit`. Choose another `out`.")
    old, new = _decisive(stored), _decisive(json.loads(json.dumps(config)))
    changed = [key for key in old if old[key] != new.get(key, old[key])]
    contents = {"model_sha256": "the model's file", "sha256": "the inputs or labels"}
    named = [
        f"{key.replace('_', ' ')} was {_shown(old[key])} and is now {_shown(new[key])}"
        for key in changed
        if key not in contents
    ]
    return named or [f"{contents[key]} changed" for key in changed]


def _decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    recipe = {("recipe" if k == "name" else k): v for k, v in config["recipe"].items()}
    return {
        **{key: config[key] for key in _SETTINGS if key in config},
        **config["method_options"],
        **recipe,
        **{key: config["data"][key] for key in (*_OF_THE_DATA, "sha256")},
        "group_by": config["data"].get("group_by") or "auto",
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count} {part}" for part, count in value.items())
    return "not given" if value is None else str(value)[:200]


def _earlier_folder(out: Path | None, label: str, config: Mapping[str, Any]) -> Path | None:
    """Without `out`: the last default folder with these settings, or else the last unfinished."""
    if out is not None:
        return out if (out / store.config.NAME).exists() else None
    runs = [folder for folder in store.folders.taken(label) if store.folders.has_config(folder)]
    unfinished = [folder for folder in runs if not store.evidence.is_finished(folder)]
    same = [folder for folder in runs if not changes(folder, config)]
    preferred_last = [*unfinished, *same, *(folder for folder in unfinished if folder in same)]
    return preferred_last[-1] if preferred_last else None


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
            yield StoredRun(config, store.rows.read(folder))


def plan_like(
    earlier: StoredRun, settings: RunSettings, paper_recipe: str | None = None
) -> RunPlan | None:
    """Return a plan on a stored run's split, or None if the data is no longer that run's."""
    try:
        return plan_run(settings, None, paper_recipe, earlier=earlier)
    except DataChangedError:
        return None
