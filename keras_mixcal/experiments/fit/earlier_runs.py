"""Plans a run on the split of a stored one, so that it goes on, or joins that run's study."""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from keras_mixcal.data import Dataset
from keras_mixcal.data.readers import reader_for
from keras_mixcal.data.stored_split import DataChangedError, StoredSplit
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import store
from keras_mixcal.experiments.fit.plan import RunPlan, plan_run
from keras_mixcal.experiments.fit.settings import RunSettings

_OF_THE_SPLIT = ("train_size", "validation_size", "class_level", "label_column", "group_by")


@dataclass(frozen=True)
class EarlierRun:
    """The content of a run's `config.json`, and the bytes of its `rows.npz` if it has one."""

    config: dict[str, Any]
    rows: bytes

    @functools.cached_property
    def split(self) -> StoredSplit:
        """Where the run has put each row."""
        return store.rows.parsed(self.config["data"], self.rows)

    def settings_like(self, settings: RunSettings) -> RunSettings:
        """Return the settings under the rules that the run began with."""
        settings = replace(settings, edition=min(settings.edition, self.split.edition))
        # In a run that does not record `crop`, a method on image files stood for `tuned`.
        is_open = settings.method and not (settings.recipe or settings.model)
        was_tuned = "crop" not in self.config["data"] and self.config["recipe"]["name"] == "tuned"
        if is_open and was_tuned and reader_for(settings.data).reads_files:
            return replace(settings, recipe="tuned")
        return settings

    def plan(
        self,
        settings: RunSettings,
        at_hand: Dataset | None = None,
        paper_recipe: str | None = None,
    ) -> RunPlan | None:
        """Return a plan on the run's split, or None if the data is no longer the run's."""
        if at_hand is not None and at_hand.fingerprint() == self.split.sha256:
            return plan_run(self.settings_like(settings), at_hand, paper_recipe)
        is_readable = reader_for(settings.data).is_published or Path(settings.data).exists()
        if at_hand is not None and not is_readable:  # the caller made the data set in memory
            return None
        try:
            return plan_run(self.settings_like(settings), None, paper_recipe, stored=self.split)
        except DataChangedError:
            return None

    def as_bytes(self) -> bytes:
        """Return it as one message for another process."""
        return json.dumps(self.config).encode() + b"\n" + self.rows

    @classmethod
    def from_bytes(cls, message: bytes) -> Self:
        """The inverse of `as_bytes`."""
        config, _, rows = message.partition(b"\n")
        return cls(json.loads(config), rows)


def earlier_runs(
    folders: Iterable[Path], settings: RunSettings, any_data: bool = False
) -> Iterator[EarlierRun]:
    """Yield a run for each split that was asked for as `settings` ask, of data of the same name."""
    seen = set()
    for folder in folders:
        config = _config_of_run(folder)
        if config is None or not (any_data or _has_name(config["data"], settings.data)):
            continue
        if any(config["data"].get(key) != getattr(settings, key) for key in _OF_THE_SPLIT):
            continue
        if (key := (store.rows.read(folder), config["recipe"]["name"])) not in seen:
            seen.add(key)
            path = folder / store.rows.NAME
            yield EarlierRun(config, path.read_bytes() if path.exists() else b"")


def _config_of_run(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(InputError, OSError):
        if "recipe" in (config := store.config.read(folder)):
            return config
    return None


def _has_name(data: dict[str, Any], source: str) -> bool:
    return Path(data.get("path") or data["source"]).resolve().name == Path(source).resolve().name
