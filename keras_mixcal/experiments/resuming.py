"""Gives a run its folder: a new one, or that of the same run where it stopped."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from keras_mixcal.errors import InputError
from keras_mixcal.experiments import run_folder
from keras_mixcal.experiments.run_plan import RunPlan
from keras_mixcal.files import PARTIAL

_SETTINGS = ("method", "seed", "track_test", "validate_every", "backend")
_OF_THE_DATA = ("train_size", "validation_size", "image_size", "image_shape", "class_names", "rows")


@contextlib.contextmanager
def working_folder(
    out: Path | None, label: str, config: dict[str, Any], resume: bool
) -> Iterator[Path]:
    """Yield a folder with the run's `config.json`, from which other processes are kept out."""
    earlier = _earlier_folder(out, label, config) if resume else None
    folder = earlier or run_folder.claim_folder(out, label, config)
    with run_folder.locked(folder):
        if earlier and not _has_config(folder):
            run_folder.write_json(folder / run_folder.CONFIG, config, replace=True)
        elif earlier and (changed := changes(folder, config)):
            raise InputError(
                f"{folder} cannot be resumed, because {'; '.join(changed)}. Give the command in "
                f"its {run_folder.CONFIG} with the same data, or choose another --out."
            )
        yield folder
    with contextlib.suppress(OSError):  # the run is finished, so nobody has a use for it
        (folder / run_folder.LOCK).unlink()


def plan_to_resume(plan: RunPlan, out: Path | None) -> RunPlan:
    """Return the plan in the precision that its run began with, perhaps on another device."""
    defaults = itertools.takewhile(Path.exists, run_folder.default_folders(plan.label))
    return in_earlier_precision(plan, [out] if out else reversed(list(defaults)))


def in_earlier_precision(plan: RunPlan, folders: Iterable[Path]) -> RunPlan:
    """Unless a precision was asked for, take that of the first run with this recipe and data."""
    if not plan.settings.leaves_precision_open(plan.recipe_name):
        return plan
    recipe = json.loads(json.dumps(plan.config()["recipe"]))
    for folder in folders:
        with contextlib.suppress(InputError, KeyError, OSError):  # not a run's folder
            stored = run_folder.read_json(folder, run_folder.CONFIG)
            precision = stored["recipe"]["precision"]
            # A run of an older version lacks the newer settings, which are None for it.
            unset = dict.fromkeys(recipe)
            is_alike = {**unset, **stored["recipe"]} == {**recipe, "precision": precision}
            if is_alike and stored["data"]["sha256"] == plan.dataset.fingerprint():
                return plan.in_precision(precision)
    return plan


def changes(folder: Path, config: Mapping[str, Any]) -> list[str]:
    """Name what differs from a folder's run, of all that its version recorded."""
    stored = run_folder.read_json(folder, run_folder.CONFIG)
    if "recipe" not in stored:
        raise InputError(f"{folder} was not written by `fit`. Choose another --out.")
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
        return out if (out / run_folder.CONFIG).exists() else None
    existing = itertools.takewhile(Path.exists, run_folder.default_folders(label))
    runs = [folder for folder in existing if _has_config(folder)]
    unfinished = [folder for folder in runs if not (folder / run_folder.METRICS).exists()]
    same = [folder for folder in runs if not changes(folder, config)]
    preferred_last = [*unfinished, *same, *(folder for folder in unfinished if folder in same)]
    return preferred_last[-1] if preferred_last else None


def _has_config(folder: Path) -> bool:
    """A run that was stopped as it claimed its folder leaves an empty file."""
    path = folder / run_folder.CONFIG
    if path.exists() and path.stat().st_size:
        return True
    ours = (run_folder.CONFIG, run_folder.LOCK, PARTIAL + run_folder.CONFIG)
    return path.exists() and any(entry.name not in ours for entry in folder.iterdir())
