"""A compact description of the data that a model knows, and how strange a new input is to it."""

import base64
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.groups import groups_among
from keras_mixcal.calibration.shift import luck
from keras_mixcal.calibration.shift.distance import (
    HUGE,
    Distance,
    every_variance,
    huge_unless_finite,
    some_rows,
    unseen_distances,
)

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
        strangeness: The strangeness of each row.
        predicted: The class that the calibrated model gave each row.
        class_shares: The share of each class among the labels.
        mean_probabilities: The mean of the calibrated probabilities.
        overconfidence: The mean confidence less the accuracy.
        variances: The variances of the `Distance.prepared` features, by principal direction.
        layer: The layer that gives the features, if they are not what the last kernel takes.
        groups: The group of each row, if some share one.
        distances: The distance of each row, where the scores are other heads' than the model's.
        shared_variances: The part of the `variances` that the rows of a group share.
        reach: The most that one row's prepared features count for, in a batch's mean.
        offset: The length of the held-out rows' own mean, when they are counted so.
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
    groups: np.ndarray | None = None
    distances: np.ndarray | None = None
    shared_variances: np.ndarray | None = None
    reach: float = HUGE
    offset: float = 0.0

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
        """Describe held-out rows, unless they are too few. `folds` are those of cross-fitting."""
        if len(labels) < FEWEST_ROWS:
            return None
        chosen = some_rows(len(labels))
        groups = groups_among(groups, chosen)
        distance = distances = None
        if features is not None and features.shape[1] <= MAX_WIDTH and np.isfinite(features).all():
            features = features[chosen]
            parts = [fold[chosen] for fold in folds] or turns(len(chosen), groups, 10)
            distances = unseen_distances(features, labels[chosen], parts, by_direction, groups)
            if distances is not None:
                distance = Distance.fit(features, labels[chosen], by_direction, groups)
        scores = _scores(raw[chosen], None if distance is None else distances, np)
        knots = np.quantile(scores, _LEVELS, axis=1).T
        known = cls(
            knots,
            np.minimum(_joined(scores, knots, np), HUGE).astype(np.float32),
            calibrated[chosen].argmax(axis=1).astype(np.int32),
            np.bincount(labels, minlength=raw.shape[1]) / len(labels),
            calibrated.mean(axis=0),
            float(np.mean(calibrated.max(axis=1) - (calibrated.argmax(axis=1) == labels))),
            distance,
            layer=layer,
            groups=groups,
            distances=distances if distance and len(folds) else None,
        )
        return known._with_spread_of(features)

    def _with_spread_of(self, features: np.ndarray | None) -> Self:
        if self.distance is None:
            return self
        lengths = np.linalg.norm(self.distance.prepared(features).astype(float), axis=1)
        known = replace(self, reach=2 * float(np.quantile(lengths, 0.95)) or HUGE)
        x = known.within_reach(features)
        variances = every_variance(x - x.mean(axis=0))
        shared = None
        if self.groups is not None:
            directions = luck.group_directions(x, self.groups, variances)
            shared = luck.correlation(x, self.groups) * variances.sum() * directions
        offset = float(np.linalg.norm(x.mean(axis=0, dtype=float)))
        return replace(known, variances=variances, shared_variances=shared, offset=offset)

    def __call__(self, raw: Any, features: Any = None, ops: Any = np) -> Any:
        """Return the strangeness of rows, from their raw probabilities and their features.

        It is `HUGE` for a row in which any of those is not finite.
        """
        with np.errstate(all="ignore"):
            sizes = ops.sum(ops.abs(raw), axis=1)
            distances = None
            if self.distance is not None:
                distances = self.distance(features, ops)
                sizes = sizes + 2 * distances
            strangeness = _joined(_scores(raw, distances, ops), self.knots, ops)
            return huge_unless_finite(strangeness, sizes, ops)

    def within_reach(self, features: Any) -> np.ndarray:
        """Return the prepared features, shortened so that no wild row can move a batch's mean."""
        assert self.distance is not None
        with np.errstate(all="ignore"):
            x = self.distance.prepared(features).astype(float)
            x *= np.minimum(self.reach / np.linalg.norm(x, axis=1, keepdims=True), 1)
        return np.nan_to_num(x, posinf=0, neginf=0).astype(np.float32)

    def familiarity(self, strangeness: np.ndarray) -> np.ndarray:
        """Return the p-value of each row: the share of known inputs that are as strange or more."""
        below = np.searchsorted(np.sort(self.strangeness), strangeness - ROUNDING)
        return np.where(strangeness < HUGE / 2, 1 - below / (len(self.strangeness) + 1), 0)

    def as_text(self) -> str:
        """Return the description as a model's config holds it."""
        parts = asdict(self)
        parts |= parts.pop("distance") or {}
        np.savez(content := io.BytesIO(), **{k: v for k, v in parts.items() if v is not None})
        return base64.b64encode(content.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read a description that `as_text` wrote."""
        with np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False) as stored:
            parts = {key: array if array.ndim else array.item() for key, array in stored.items()}
        distance = {f.name: parts.pop(f.name) for f in fields(Distance) if f.name in parts}
        return cls(**parts, distance=Distance(**distance) if distance else None)


def turns(rows: int, groups: np.ndarray | None, count: int) -> list[np.ndarray]:
    """Return a mask for each of at most `count` folds, to which the groups go in turn."""
    turn = (np.arange(rows) if groups is None else groups) % count
    return [turn == k for k in np.unique(turn)]


def _scores(raw: Any, distances: Any, ops: Any) -> list[Any]:
    if distances is None:  # alone, the top probability serves better than the top logit
        return [ops.log(1.001 - ops.max(raw, axis=1))]
    logits = ops.log(ops.maximum(raw, 1e-30))
    return [ops.mean(logits, axis=1) - ops.max(logits, axis=1), distances]


def _joined(scores: list[Any], knots: np.ndarray, ops: Any) -> Any:
    """Sum each score's −log p, which goes on rising past the held-out rows, as in a tail."""
    heights = -np.log1p(-_LEVELS)
    total = 0
    for score, quantiles in zip(scores, knots, strict=True):
        widths = np.maximum(np.diff(quantiles), 0.01)
        starts = ops.array(quantiles[:-1], dtype=score.dtype)
        rises = ops.array(np.diff(heights), dtype=score.dtype)
        steps = (ops.expand_dims(score, 1) - starts) / ops.array(widths, dtype=score.dtype)
        climbed = ops.sum(ops.clip(steps, 0, 1) * rises, axis=1)
        slope = float((heights[-1] - heights[-3]) / widths[-2:].sum())
        total = total + climbed + slope * ops.maximum(score - float(quantiles[-1]), 0)
    return total
