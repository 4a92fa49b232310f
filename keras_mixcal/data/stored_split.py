"""Where a run has put each row of its data, so that the same data can be dealt so again."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_mixcal.data.dataset import Dataset, Grouping
from keras_mixcal.data.grouping import numbered
from keras_mixcal.errors import InputError


class DataChangedError(InputError):
    """The data is not that which a stored split was made of."""

    def __str__(self) -> str:
        return "It has changed since."


@dataclass(frozen=True)
class StoredSplit:
    """What a run's folder says of its rows.

    Attributes:
        sha256: The `fingerprint` of the three parts.
        edition: That of the rules by which its files were read.
        places: For each part, where its rows stand among all that were read. A folder without them
            was split by a rule that knew only declared groups and exact copies.
        look_alikes: For each part, the groups that were found.
        remarks: The fields of the data set that say what the split has left out.
    """

    sha256: str
    edition: int
    crop: bool
    cross_fitted: bool
    grouping: Grouping | None = None
    rows_read: int = 0
    places: list[np.ndarray] | None = field(default=None, compare=False)
    look_alikes: list[np.ndarray] | None = field(default=None, compare=False)
    remarks: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def dealt(self, source: Dataset) -> Dataset:
        """Return the rows that a reader gave, in the parts and groups that they had."""
        assert self.places is not None
        assert self.look_alikes is not None
        source = numbered(source)
        if source.rows_read != self.rows_read:
            raise DataChangedError
        rows = source.all_rows()
        parts = (
            replace(rows.take(places), look_alikes=ids)
            for places, ids in zip(self.places, self.look_alikes, strict=True)
        )
        return replace(source.with_parts(parts), grouping=self.grouping, **self.remarks)
