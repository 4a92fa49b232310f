"""The one step from raw rows to a model's input that no graph can do, such as a tokeniser."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

BATCH_ROWS = 1024  # enough to find texts of like length among them


class Preparation(Protocol):
    """Turns texts, or a table's cells, into numbers. `kind.preparation_from` reads a stored one."""

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Return the model's one input for a batch of raw rows."""

    def batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers of some rows and their input, until each row has had its turn.

        A number may repeat, to fill a batch.
        """
        for start in range(0, len(rows), BATCH_ROWS):
            numbers = np.arange(start, min(start + BATCH_ROWS, len(rows)))
            yield numbers, self(rows[numbers])

    def faults(self, rows: np.ndarray) -> dict[int, str]:
        """Return why some rows cannot be prepared, by their places."""
        return {}

    def as_json(self) -> dict[str, Any]:
        """Return what a model's config keeps of the preparation."""

    def for_export(self) -> tuple[dict[str, Any], dict[str, str]]:
        """Return an export's `preprocessing`, and the text of each file beside it by its name."""


def prepared(rows: Any, preparation: Preparation | None) -> Any:
    """Return the model's input. Images and vectors have no preparation, and stay as they are."""
    return rows if preparation is None else preparation(rows)


def through(
    predict: Callable[[Any], Sequence[np.ndarray]], rows: Any, preparation: Preparation | None
) -> Sequence[np.ndarray]:
    """Return the arrays that `predict` gives for raw rows, in the order of the rows."""
    if preparation is None:
        return predict(rows)
    results: list[np.ndarray] = []
    for numbers, x in preparation.batches(rows):
        parts = predict(x)
        results = results or [np.empty((len(rows), *part.shape[1:]), part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[numbers] = part[: len(numbers)]
    return results
