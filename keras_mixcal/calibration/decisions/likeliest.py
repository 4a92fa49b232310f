"""The probabilities of held-out rows, in little room however many the classes."""

import base64
import io
from dataclasses import dataclass
from typing import Self

import numpy as np

_VALUES = 200_000  # which take about a megabyte
_FEWEST_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Likeliest:
    """Each row's likeliest `classes` and their `probs`: all classes, unless the rows are many."""

    classes: np.ndarray
    probs: np.ndarray

    @classmethod
    def of(cls, probs: np.ndarray) -> Self:
        """Keep the largest of `(rows, classes)` probabilities."""
        count = min(max(_VALUES // len(probs), _FEWEST_CLASSES), probs.shape[1])
        classes = np.argpartition(probs, -count, axis=1)[:, -count:]
        largest = np.take_along_axis(probs, classes, axis=1).astype(np.float32)
        return cls(classes.astype(np.min_scalar_type(probs.shape[1])), largest)

    def __getitem__(self, rows: np.ndarray) -> "Likeliest":
        return Likeliest(self.classes[rows], self.probs[rows])

    def dense(self, num_classes: int) -> np.ndarray:
        """Return all probabilities. The classes that were not kept share the rest evenly."""
        rest = np.maximum(1 - self.probs.sum(axis=1, keepdims=True), 0)
        probs = np.repeat(rest / max(num_classes - self.probs.shape[1], 1), num_classes, axis=1)
        np.put_along_axis(probs, self.classes, self.probs, axis=1)
        return probs

    def as_text(self) -> str:
        """Return the arrays as a model's config holds it."""
        np.savez_compressed(content := io.BytesIO(), classes=self.classes, probs=self.probs)
        return base64.b64encode(content.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The inverse of `as_text`."""
        with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as stored:
            return cls(stored["classes"], stored["probs"])
