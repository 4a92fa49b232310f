"""Gives a run its folder: a new one, or that of the same run where it stopped."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from keras_mixcal.data.images.listing import EDITION
from keras_mixcal.data.readers import reader_for
from keras_mixcal.errors import InputError, NonFiniteLossError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.plan import RunPlan, plan_run
from keras_mixcal.experiments.fit.settings import RunSettings

_SETTINGS = ("method", "seed", "track_test", "validate_every", "backend")
_OF_THE_DATA = ("train_size", "validation_size", "image_size", "image_shape", "class_names", "rows")


@contextlib.contextmanager
def working_folder(
    out: Path | None, label: str, config: dict[str, Any], resume: bool
) -> Iterator[Path]:
    """Yield a folder with the run's `config.json`, from which other processes are kept out.

    A run that diverges, or stops before its first checkpoint, gives the folder up again.
    """
    earlier = _earlier_folder(out, label, config) if resume else None
    was_given = not earlier and out is not None and out.exists()
    folder = earlier or store.folders.claim(out, label, config)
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
                yield folder
            except BaseException as error:
                has_nothing = not store.folders.has_results(folder)
                is_useless = has_nothing or isinstance(error, NonFiniteLossError)
                raise
    finally:
        if is_useless:  # Windows removes no file that is locked
            store.folders.give_up(folder, keep_empty=was_given)
    with contextlib.suppress(OSError):  # the run is finished, so nobody has a use for it
        (folder / store.folders.LOCK).unlink()


def plan_to_resume(settings: RunSettings, out: Path | None, plan: RunPlan | None = None) -> RunPlan:
    """Return the plan as its run began: in its precision, and under its edition of the rules.

    `plan` is that of the settings, if it has been made already.
    """
    candidates = [out] if out else store.folders.DEFAULT_PARENT.glob("*")
    if (edition := earlier_edition(candidates, None if out else settings)) < settings.edition:
        dataset = plan.dataset if plan and not reader_for(settings.data).reads_files else None
        older = _in_its_precision(plan_run(replace(settings, edition=edition), dataset), out)
        folder = _earlier_folder(out, older.label, older.config())
        if out or (folder and earlier_edition([folder], None) == edition):
            return older
    return _in_its_precision(plan or plan_run(settings), out)


def earlier_edition(folders: Iterable[Path], settings: RunSettings | None) -> int:
    """Return the oldest edition among runs: of all, or of those on data of the same name."""
    editions = [EDITION]
    for folder in folders:
        with contextlib.suppress(InputError, KeyError, OSError):  # not a run's folder
            data = store.config.read(folder)["data"]
            name = Path(data["source"]).resolve().name
            if settings is None or name == Path(settings.data).resolve().name:
                editions.append(store.config.edition_of(data))
    return min(editions)


def _in_its_precision(plan: RunPlan, out: Path | None) -> RunPlan:
    defaults = itertools.takewhile(Path.exists, store.folders.defaults(plan.label))
    return in_earlier_precision(plan, [out] if out else reversed(list(defaults)))


def in_earlier_precision(plan: RunPlan, folders: Iterable[Path]) -> RunPlan:
    """Unless a precision was asked for, take that of the first run with this recipe and data."""
    if not plan.settings.leaves_precision_open(plan.recipe_name):
        return plan
    recipe = json.loads(json.dumps(plan.config()["recipe"]))
    for folder in folders:
        with contextlib.suppress(InputError, KeyError, OSError):  # not a run's folder
            stored = store.config.read(folder)
            precision = stored["recipe"]["precision"]
            # A run of an older version lacks the newer settings, which are None for it.
            unset = dict.fromkeys(recipe)
            is_alike = {**unset, **stored["recipe"]} == {**recipe, "precision": precision}
            if is_alike and stored["data"]["sha256"] == plan.dataset.fingerprint():
                return plan.in_precision(precision)
    return plan


def changes(folder: Path, config: Mapping[str, Any]) -> list[str]:
    """Name what differs from a folder's run, of all that its version recorded."""
    stored = store.config.read(folder)
    if "recipe" not in stored:
        raise InputError(f"{folder} was not written by `fit`. Choose another `out`.")
    old, new = _decisive(stored), _decisive(json.loads(json.dumps(config)))
    changed = [key for key in old if old[key] != new.get(key, old[key])]
    contents = {"model_sha256": "the model's file", "sha256": "the images or labels"}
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
    }


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{count} {part}" for part, count in value.items())
    return "not given" if value is None else str(value)[:200]


def _earlier_folder(out: Path | None, label: str, config: Mapping[str, Any]) -> Path | None:
    """Without `out`: the last default folder with these settings, or else the last unfinished."""
    if out is not None:
        return out if (out / store.config.NAME).exists() else None
    existing = itertools.takewhile(Path.exists, store.folders.defaults(label))
    runs = [folder for folder in existing if store.folders.has_config(folder)]
    unfinished = [folder for folder in runs if not store.evidence.is_finished(folder)]
    same = [folder for folder in runs if not changes(folder, config)]
    preferred_last = [*unfinished, *same, *(folder for folder in unfinished if folder in same)]
    return preferred_last[-1] if preferred_last else None
