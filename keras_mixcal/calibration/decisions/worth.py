"""How many independent rows the answers above each confidence are worth."""

import numpy as np

from keras_mixcal.calibration.design_effect import design_effect, earlier_in_group, typical_size


def answers_in_effect(
    confidence: np.ndarray,
    correct: np.ndarray,
    groups: np.ndarray | None,
    weights: np.ndarray | None,
    is_assured: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the answers, the mistakes and the groups at each distinct confidence or above.

    The first two are divided by their design effect, which allows for one more group than was
    seen. Its rows go wrong together as far as rows do at any confidence. Under an assurance, a
    group of the mean size may also be wrong as a whole, whatever was seen.
    """
    order, rows = np.argsort(-confidence, kind="stable"), np.arange(1, len(confidence) + 1)
    ids = rows if groups is None else groups[order]
    counted = np.ones(len(order)) if weights is None else weights[order]
    wrong = np.where(correct[order], 0, counted)

    def products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Σ over the groups of (Σ a)(Σ b), as the rows come in."""
        return np.cumsum(a * earlier_in_group(b, ids) + b * earlier_in_group(a, ids) + a * b)

    answered, squares = np.cumsum(counted), products(counted, counted)
    rate, seen = np.cumsum(wrong) / answered, np.cumsum(earlier_in_group(counted, ids) == 0)
    spread = products(wrong, wrong) - 2 * rate * products(wrong, counted) + rate**2 * squares
    unseen = np.cumsum(counted**2) / answered
    if is_assured:
        unseen = np.maximum(unseen, answered / seen)
    unseen += _correlation(correct - confidence, groups) * (squares / answered - unseen)
    effect = (spread + unseen**2) / (answered * rate * (1 - rate) + unseen)
    worth = np.minimum(answered / effect, rows)
    last_of_ties = np.append(np.diff(confidence[order]) != 0, True)
    return worth[last_of_ties], (worth * rate)[last_of_ties], seen[last_of_ties]


def _correlation(residuals: np.ndarray, groups: np.ndarray | None) -> float:
    if groups is None or (size := typical_size(groups)) == 1:
        return 0.0
    return min((design_effect(residuals - residuals.mean(), groups) - 1) / (size - 1), 1)
