"""A run's settings and split as its folder has them, from which its data is dealt again."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.data import Dataset
from keras_mixcal.data.readers import Request
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.store import config, migration, rows


class DataChangedError(InputError):
    """The data is not that which a stored split was made of."""

    def __str__(self) -> str:
        return "It has changed since."


@dataclass(frozen=True)
class StoredRun:
    """The content of a folder's `config.json`, and the bytes of its `rows.npz` if it has one."""

    config: dict[str, Any]
    rows: bytes

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the two files of a folder."""
        return cls(config.read(folder), rows.read(folder))

    @property
    def inherited(self) -> Mapping[str, Any]:
        """What settings that are left open stand for in this run, where that is not the usual.

        `recipe_of_a_method` is the recipe where only a method is named. `network` and `head` have
        fields of the backbone and of either kind of recipe.
        """
        return self.config["inherited"]

    def dataset(self, request: Request, trained_on: np.ndarray | None) -> Dataset:
        """Read data, and return it in the run's parts and groups, or raise if it is other data.

        `trained_on` has the fingerprints of the rows that the run has kept out of its held-out
        parts, and perhaps of its training rows.
        """
        data = self.config["data"]
        depth = request.rule.bit_depth or data["bit_depth"]
        request = replace(request, rule=replace(request.rule, crop=data["crop"], bit_depth=depth))
        for dataset in self._possible_splits(request, trained_on):
            if dataset.fingerprint() == data["sha256"]:
                return dataset
        raise DataChangedError

    def _possible_splits(
        self, request: Request, trained_on: np.ndarray | None
    ) -> Iterator[Dataset]:
        if self.rows and (dataset := rows.dealt(request.read(), self.rows)):
            yield dataset
        yield from migration.splits_by_earlier_rules(request, self.config["data"], trained_on)

    def as_bytes(self) -> bytes:
        """Return the run as one message for another process."""
        return json.dumps(self.config).encode() + b"\n" + self.rows

    @classmethod
    def from_bytes(cls, message: bytes) -> Self:
        """The inverse of `as_bytes`."""
        as_json, _, stored_rows = message.partition(b"\n")
        return cls(json.loads(as_json), stored_rows)
