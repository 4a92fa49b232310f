"""A compact description of the data that a model knows, and how strange a new input is to it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.shift.distance import MAX_ROWS, Distance, spectrum, unseen_distances

UNKNOWN_RATE = 0.01
FEWEST_ROWS = 10
MAX_WIDTH = 8192
ROUNDING = 1e-3  # strangeness within this of a held-out row's ties with it
HOW_TO_ADD = (
    "To add one, fit the run again, or save what `mixcal.calibrate(model, x_val, y_val)` returns."
)
_LEVELS = np.array([0, 0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.96])


@dataclass(frozen=True, eq=False)
class KnownData:
    """What is kept of held-out rows, none of which has had a part in its own figures.

    A row's *strangeness* joins two p-values by Fisher's method: that of its distance from the
    classes, and that of how little its top logit stands out.

    Attributes:
        knots: The `_LEVELS` quantiles of each of those scores.
        strangeness: That of each row.
        predicted: The class that the calibrated model gave it.
        class_shares: Those of the labels.
        mean_probabilities: The calibrated ones.
        overconfidence: The mean confidence less the accuracy.
        variances: Those of the `Distance.prepared` features, along their principal directions.
        layer: The layer that gives the features, if they are not what the last kernel takes.
    """

    knots: np.ndarray
    strangeness: np.ndarray
    predicted: np.ndarray
    class_shares: np.ndarray
    mean_probabilities: np.ndarray
    overconfidence: float
    distance: Distance | None = None
    variances: np.ndarray | None = None
    layer: str | None = None

    @classmethod
    def fit(
        cls,
        labels: np.ndarray,
        raw: np.ndarray,
        calibrated: np.ndarray,
        features: np.ndarray | None = None,
        by_direction: bool = True,
        folds: Sequence[np.ndarray] = (),
        layer: str | None = None,
        groups: np.ndarray | None = None,
    ) -> Self | None:
        """Describe held-out rows, unless they are too few. `folds` keep groups together."""
        if len(labels) < FEWEST_ROWS:
            return None
        kept = np.random.default_rng(0).permutation(len(labels))[:MAX_ROWS]
        distance = variances = distances = None
        if features is not None and features.shape[1] <= MAX_WIDTH and np.isfinite(features).all():
            x, parts = features[kept], [fold[kept] for fold in folds]
            parts = parts or [np.arange(len(kept)) % 10 == k for k in range(10)]
            distances = unseen_distances(x, labels[kept], parts, by_direction)
            distance = Distance.fit(x, labels[kept], by_direction)
            widest, _, rest = spectrum(distance.prepared(x))
            variances = np.append(widest, np.full(x.shape[1] - len(widest), rest))
        scores = _scores(raw[kept], distances, np)
        knots = np.quantile(scores, _LEVELS, axis=1).T
        strangeness = _joined(scores, knots, np).astype(np.float32)
        return cls(
            knots,
            strangeness,
            calibrated[kept].argmax(axis=1).astype(np.int32),
            np.bincount(labels, minlength=raw.shape[1]) / len(labels),
            calibrated.mean(axis=0),
            float(np.mean(calibrated.max(axis=1) - (calibrated.argmax(axis=1) == labels))),
            distance,
            variances,
            layer,
        )

    def __call__(self, raw: Any, features: Any = None, ops: Any = np) -> Any:
        """Return the strangeness of rows, from their raw probabilities and their features."""
        distances = None if self.distance is None else self.distance(features, ops)
        return _joined(_scores(raw, distances, ops), self.knots, ops)

    def familiarity(self, strangeness: np.ndarray) -> np.ndarray:
        """Return the p-value of each row: the share of known inputs that are as strange or more."""
        below = np.searchsorted(np.sort(self.strangeness), strangeness - ROUNDING)
        return 1 - below / (len(self.strangeness) + 1)

    def as_text(self) -> str:
        """Return it as a model's config holds it."""
        parts = asdict(replace(self, distance=None)) | (
            asdict(self.distance) if self.distance else {}
        )
        np.savez(content := io.BytesIO(), **{k: v for k, v in parts.items() if v is not None})
        return base64.b64encode(content.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The inverse of `as_text`."""
        with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as stored:
            parts = {key: array if array.ndim else array.item() for key, array in stored.items()}
        own = {each.name: parts.pop(each.name) for each in fields(Distance) if each.name in parts}
        return cls(**parts, distance=Distance(**own) if own else None)


def _scores(raw: Any, distances: Any, ops: Any) -> list[Any]:
    if distances is None:  # alone, the top probability serves better than the top logit
        return [ops.log(1.001 - ops.max(raw, axis=1))]
    logits = ops.log(ops.maximum(raw, 1e-30))
    return [ops.mean(logits, axis=1) - ops.max(logits, axis=1), distances]


def _joined(scores: list[Any], knots: np.ndarray, ops: Any) -> Any:
    """Sum each score's −log p, which goes on rising past the held-out rows, as in a tail."""
    heights, total = -np.log1p(-_LEVELS), 0
    for score, own in zip(scores, knots, strict=True):
        widths = np.maximum(np.diff(own), 0.01)
        starts = ops.array(own[:-1], dtype=score.dtype)
        steps = (ops.expand_dims(score, 1) - starts) / ops.array(widths, dtype=score.dtype)
        climbed = ops.sum(
            ops.clip(steps, 0, 1) * ops.array(np.diff(heights), dtype=score.dtype), axis=1
        )
        slope = float((heights[-1] - heights[-3]) / widths[-2:].sum())
        total = total + climbed + slope * ops.maximum(score - float(own[-1]), 0)
    return total
