"""Compares a stream of unlabelled rows with the known data, and estimates its accuracy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from keras_mixcal.calibration.measures import of_label
from keras_mixcal.calibration.shift.class_shares import adapted, estimated_shares, held_to_shares
from keras_mixcal.calibration.shift.distance import MAX_ROWS
from keras_mixcal.calibration.shift.known_columns import KnownColumn
from keras_mixcal.calibration.shift.known_data import ROUNDING, KnownData
from keras_mixcal.calibration.shift.luck import companions, correlation, group_directions
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.calibration.shift.sample import Sample
from keras_mixcal.errors import InputError

# All batches meet the same held-out rows, whose own luck must not carry false alarms past 5%.
LEVEL = 0.01
FEWEST_ROWS = 20
_TAILS = np.array([0.05, 0.01])  # few groups show only in the far one
_KEPT_VALUES = 5_000_000
_BURST = 20
_FOREIGN_TAIL = 0.05
_FEW_ROWS = 10
_LOOKS_DIFFERENT = 0.1  # in standard deviations of the strangeness within a class


class _Design:
    """How a batch is grouped beside the held-out rows, given the `groups` of a sample of it.

    Unless groups are `declared`, the batch is grouped at least as the held-out rows were. A batch
    that has collapsed into a cluster has drifted, so a found group is ignored if it is far larger
    than any known one, and than a burst, and holds over a fifth of the rows.
    """

    def __init__(
        self, known: KnownData, rows: int, groups: np.ndarray | None, declared: bool
    ) -> None:
        if groups is not None and not declared:
            largest = 1 if known.groups is None else np.bincount(known.groups).max()
            sizes = np.bincount(groups)[groups] * rows / len(groups)
            is_collapsed = sizes > max(2 * largest, rows / 5, min(_BURST, rows / 2))
            alone = groups.max() + 1 + np.arange(len(groups))
            groups = np.unique(np.where(is_collapsed, alone, groups), return_inverse=True)[1]
        self.rows = rows
        self._known = known
        self._groups = groups
        # A row's companions among the held-out rows, at least in the batch, and by its groups.
        self._held = companions(known.groups)
        self._assumed = 0.0 if declared else min(self._held, rows - 1)
        self._observed = (
            0.0 if groups is None else companions(groups) * (rows - 1) / (len(groups) - 1)
        )

    def effective_rows(self, sampled: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Return how many independent rows the batch and the held-out rows are each worth."""
        shared = correlation(held, self._known.groups)
        batch = self.worth(sampled, shared, held.var(axis=0).sum())
        return np.array([batch, len(held) / (1 + self._held * shared)])

    def worth(self, sampled: np.ndarray, shared: float, variance: float) -> float:
        """Return the batch's effective rows, where known groups share this part of a variance."""
        observed = self._observed * correlation(sampled, self._groups, variance)
        return self.rows / (1 + max(observed, self._assumed * shared))

    def variances_of_gap(self, sampled: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Return the variances of the gap between the mean vectors, given the held-out rows'.

        The widest directions of each part are taken to coincide, which is the cautious case.
        """
        known = self._known
        variances = np.sort(variances)[::-1]
        shared = (
            np.zeros_like(variances) if known.shared_variances is None else known.shared_variances
        )
        added = self._assumed * shared
        total = variances.sum()
        observed = self._observed * correlation(sampled, self._groups, total) * total
        if self._groups is not None and observed > added.sum():
            added = observed * group_directions(sampled, self._groups, variances)
        of_held_out = (variances + self._held * shared) / len(known.strangeness)
        return (variances + added) / self.rows + of_held_out


class Watch:
    """Sums up batches in fixed memory.

    A cross-fitted model's held-out scores come from other heads than its own, which are surer or
    less sure, and break near-ties otherwise. So its rows are ranked by their distance alone, and
    its classes are counted by their probabilities.

    Attributes:
        sample_size: The size of the `Sample` of rows whose groups `result` takes.
    """

    def __init__(
        self, known: KnownData, unknown_rate: float, columns: Sequence[KnownColumn] = ()
    ) -> None:
        self._known = known
        self._columns = columns
        self._rate = unknown_rate
        self._classes = len(known.class_shares)
        self._held_out = known.strangeness if known.distances is None else known.distances
        self._sorted = np.sort(self._held_out)
        width = 0 if known.variances is None else len(known.variances)
        self.sample_size = min(MAX_ROWS, _KEPT_VALUES // (self._classes + width))
        self._answers = Sample(_KEPT_VALUES // self._classes)
        self._signs = Sample(self.sample_size)
        self._bins = Sample(self.sample_size)
        self._sums: dict[str, Any] = {}

    def add(self, rows: ModelOutputs, bins: np.ndarray | None = None) -> None:
        """Count some more rows. Those of a table come with their `bins` in its known columns."""
        if bins is not None:
            self._bins.add(bins.astype(np.uint8))
        known = self._known
        ranked = rows.strangeness
        probs = np.where(np.isfinite(rows.calibrated), rows.calibrated, 1 / self._classes)
        predicted = probs.argmax(axis=1)
        features = np.empty((len(probs), 0), np.float32)
        if known.distance is not None:
            features = known.within_reach(rows.features)
            if known.distances is not None:
                with np.errstate(all="ignore"):
                    ranked = known.distance(rows.features)
        ranks, in_tails = self._ranks(ranked)
        sums = {
            "ranks": ranks.sum(),
            "in_tails": in_tails.sum(axis=0),
            "unknown": np.sum(known.familiarity(rows.strangeness) <= self._rate + 1e-12),
            "confidence": probs.max(axis=1).sum(),
            "predicted": np.bincount(predicted, minlength=self._classes),
            "probabilities": probs.sum(axis=0, dtype=float),
            "features": features.sum(axis=0, dtype=float),
        }
        self._sums = {key: self._sums.get(key, 0) + value for key, value in sums.items()}
        self._answers.add(np.column_stack([rows.strangeness, probs]))
        signs = np.column_stack([ranks, in_tails[:, 0], predicted, features])
        self._signs.add(signs.astype(np.float32))

    def result(self, groups: np.ndarray | None = None, declared: bool = False) -> dict[str, Any]:
        """Return the figures. `p_value` allows for the number of tests.

        Args:
            groups: A number from 0 for each row of a `Sample` of `sample_size` of the same stream.
            declared: Whether the user gave them. Found ones may be too few, or drift itself.
        """
        rows = self._answers.seen
        if rows < FEWEST_ROWS:
            raise InputError(
                f"Only {rows} rows can be read, and it takes {FEWEST_ROWS} to compare a batch with "
                "the known data. Collect more. For single inputs, `predict` gives the familiarity."
            )
        signs = self._signs.taken()[1]
        design = _Design(self._known, rows, groups, declared)
        held_ranks, held_in_tails = self._ranks(self._held_out)
        by_rank = design.effective_rows(signs[:, 0], held_ranks)
        # So few rows lie in the tail that their own correlation is often missed.
        by_tail = np.minimum(by_rank, design.effective_rows(signs[:, 1], held_in_tails[:, 0]))
        tests = {
            **self._rank_tests(rows, by_rank, held_ranks),
            "predicted_classes": self._class_test(design, signs[:, 2].astype(int)),
            **self._tail_test(rows, *by_tail),
            **self._feature_test(design, signs[:, 3:]),
        }
        columns = self._column_tests(design)
        if columns:
            tests["columns"] = columns[0]["p_value"]
        p_value = min(len(tests) * min(tests.values()), 1.0)
        answers = self._answers.taken()[1]
        luck = np.sum(1 / by_rank)
        # A customer of a new kind still leaves or stays, so a table of two classes has no third.
        is_closed = bool(self._columns) and self._classes == 2
        foreign = 0.0 if is_closed else _foreign_share(self._known, answers[:, 0], luck)
        return {
            "rows": rows,
            "drift": bool(p_value < LEVEL),
            "p_value": p_value,
            "tests": tests,
            "moved_columns": [test for test in columns if len(tests) * test["p_value"] < LEVEL],
            "unknown_share": float(self._sums["unknown"] / rows),
            "unknown_rate": self._rate,
            "mean_confidence": float(self._sums["confidence"] / rows),
            "effective_rows": round(by_rank[0]),
            **_estimates(self._known, answers[:, 1:], answers[:, 0], luck, foreign),
        }

    def _column_tests(self, design: _Design) -> list[dict[str, Any]]:
        """Return each column's test, the lowest p-value first. That allows for their number."""
        if not self._columns:
            return []
        tests = []
        for column, bins in zip(self._columns, self._bins.taken()[1].T, strict=True):
            marks = column.marks(bins)
            worth = design.worth(marks, column.shared, 1 - np.sum(np.square(column.shares)))
            test = column.compared(marks.mean(axis=0, dtype=float), min(worth, len(bins)))
            tests.append({**test, "p_value": min(len(self._columns) * test["p_value"], 1.0)})
        return sorted(tests, key=lambda test: test["p_value"])

    def _ranks(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the share of held-out rows below each score, and whether it is in each tail."""
        held = len(self._sorted)
        below, up_to = (np.searchsorted(self._sorted, scores + by) for by in (-ROUNDING, ROUNDING))
        in_tails = 1 - below[:, None] / (held + 1) <= _TAILS + 1e-12
        return (below + up_to) / (2 * held), in_tails.astype(float)

    def _rank_tests(self, rows: int, effective: np.ndarray, held: np.ndarray) -> dict[str, float]:
        rise = (self._sums["ranks"] / rows - 0.5) / np.sqrt(np.sum(1 / effective))
        tests = {"familiarity": float(scipy.special.ndtr(-rise * np.sqrt(12)))}
        if self._known.distance is None and self._known.layer is None:
            # No features show a change that makes the model surer. Ties narrow the ranks.
            tests["confidence"] = float(scipy.special.ndtr(rise / max(held.std(), 0.1)))
        return tests

    def _tail_test(self, rows: int, new: float, old: float) -> dict[str, float]:
        held = len(self._held_out)
        trials = round(new)
        shares = np.floor(_TAILS * (held + 1) + 1e-9) / (held + 1)
        if not shares.any():
            return {}
        shares, hits = shares[shares > 0], self._sums["in_tails"][shares > 0]
        chance = scipy.stats.betabinom(trials, shares * (old + 1), (1 - shares) * (old + 1))
        p_values = chance.sf(np.round(hits / rows * trials) - 1)
        return {"least_familiar": min(len(shares) * float(p_values.min()), 1.0)}

    def _class_test(self, design: _Design, predicted: np.ndarray) -> float:
        """Pearson's test. Classes too small for it count as one, and are each tested for a rise."""
        known = self._known
        one_hot = np.eye(self._classes, dtype=np.float32)
        counts = self._sums["predicted"], np.bincount(known.predicted, minlength=self._classes)
        if known.layer is not None or known.distances is not None:
            counts = self._sums["probabilities"], known.mean_probabilities
        effective = design.effective_rows(one_hot[predicted], one_hot[known.predicted])
        table = np.array([side / side.sum() for side in counts]) * effective[:, None]
        is_small = table.sum(axis=0) * effective.min() / table.sum() < 5
        pooled = np.column_stack([table[:, ~is_small], table[:, is_small].sum(axis=1)])
        p_value = float(scipy.stats.chi2_contingency(pooled[:, pooled.any(axis=0)]).pvalue)
        if is_small.sum() < 2:
            return p_value
        new, old = table[:, is_small]
        rises = scipy.stats.betabinom(round(effective[0]), old + 1, effective[1] - old + 1)
        return min(2 * p_value, 2 * len(new) * float(rises.sf(np.floor(new) - 1).min()), 1.0)

    def _feature_test(self, design: _Design, features: np.ndarray) -> dict[str, float]:
        known = self._known
        if known.variances is None or not known.variances.any():
            return {}
        variances = design.variances_of_gap(features, known.variances)
        gap = max(np.linalg.norm(self._sums["features"]) / design.rows - known.offset, 0)
        # A sum of weighted chi-squares, as one chi-square with its first three moments.
        first, second, third = (np.sum(variances**power) for power in (1, 2, 3))
        freedom = second**3 / third**2
        value = max(freedom + (gap**2 - first) * second / third, 0)
        return {"features": float(scipy.special.chdtrc(freedom, value))}


def _estimates(
    known: KnownData, probs: np.ndarray, strangeness: np.ndarray, luck: float, foreign: float
) -> dict[str, Any]:
    """Return the estimates. `luck` is the variance of a gap in means, over that of one row.

    The `foreign` share of the rows, of no known class, are mistakes, and have no part in the rest.
    """
    native = np.argsort(strangeness)[: max(round((1 - foreign) * len(probs)), _FEW_ROWS)]
    probs = probs[native]
    predicted = probs.argmax(axis=1)
    shares = estimated_shares(probs, known.mean_probabilities, known.class_shares)
    # Damaged inputs often pour into a few classes, with confidence. So where inputs look
    # different, the shares are taken to be the known ones, and not the estimated ones.
    if _looks_different(known, predicted, strangeness[native], luck):
        allowed = held_to_shares(probs, known.mean_probabilities)
    else:
        allowed = adapted(probs, shares / np.maximum(known.class_shares, 1e-12))
    accuracy = np.clip(of_label(predicted, allowed).mean() - known.overconfidence, 0, 1)
    return {
        "estimated_accuracy": float((1 - foreign) * accuracy),
        "foreign_share": foreign,
        "class_shares": shares.tolist(),
    }


def _foreign_share(known: KnownData, strangeness: np.ndarray, luck: float) -> float:
    """Return the share of the rows that seem to be of no known class.

    Those are the very unfamiliar rows, beyond the usual number. Damage such as blur makes rows
    unfamiliar too, and leaves many right. But it moves all of them, so that the others are no
    longer as familiar as usual. Where hardly any others are left, nothing speaks for damage.
    """
    familiarity = known.familiarity(strangeness)
    tail = max(_FOREIGN_TAIL, 1 / (len(known.strangeness) + 1)) + 1e-12
    excess = (np.mean(familiarity <= tail) - tail) / (1 - tail)
    if excess < min(2 * np.sqrt(tail * luck), 0.5):
        return 0.0
    usual = np.mean(known.familiarity(known.strangeness) > 0.5)
    others = (1 - excess) * len(strangeness)
    ordinary = (np.sum(familiarity > 0.5) / usual + _FEW_ROWS) / (others + _FEW_ROWS)
    return float(excess * np.interp(ordinary, [0.5, 0.8], [0, 1]))


def _looks_different(
    known: KnownData, predicted: np.ndarray, strangeness: np.ndarray, luck: float
) -> bool:
    """Say whether rows are stranger than is usual for the class that they are given."""
    classes = len(known.class_shares)
    held = np.minimum(known.strangeness, np.quantile(known.strangeness, 0.99, method="lower"))
    totals = np.bincount(known.predicted, held, classes)
    usual = (totals + held.mean()) / (np.bincount(known.predicted, minlength=classes) + 1)
    spread = np.std(held - usual[known.predicted])
    rise = np.mean(np.minimum(strangeness, held.max()) - usual[predicted])
    return bool(rise > spread * (_LOOKS_DIFFERENT + np.sqrt(luck)))
