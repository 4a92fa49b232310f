"""Notices labels that are numbered otherwise than a model's outputs."""

import math
from collections.abc import Sequence

import numpy as np
import scipy

from keras_mixcal.errors import InputError

FALSE_ALARMS = 1e-3
LEAST_GAIN = 0.25  # in the accuracy on the classes that would move
_SHOWN_CLASSES = 30


def better_order(labels: np.ndarray, scores: np.ndarray) -> np.ndarray | None:
    """Return the label that each column seems to stand for, if that is far from the given order.

    The other order must be right far more often, and more often than the best of all orders would
    be by luck. So a weak model passes, and so does one that never predicts some class.

    Args:
        labels: Class ids, `(rows,)`.
        scores: Logits or probabilities, `(rows, classes)`.
    """
    classes = scores.shape[1]
    predicted = scores.argmax(axis=1)
    given = np.arange(classes)
    if classes == 2:
        return given[::-1] if _ranks_backwards(labels, scores, predicted) else None
    counts = np.bincount(predicted * classes + labels, minlength=classes**2).reshape(classes, -1)
    # Half a row keeps a class in its place wherever there is a tie.
    _, order = scipy.optimize.linear_sum_assignment(counts + np.eye(classes) / 2, maximize=True)
    # One pair may be swapped among much noise; or many cycles each prove little, and together much.
    suspects = [*_cycles(order), given[order != given]]
    is_off = any(moved.size and _is_beyond_luck(counts, moved, order[moved]) for moved in suspects)
    return order if is_off else None


def require_plausible_order(
    labels: np.ndarray,
    scores: np.ndarray,
    class_names: Sequence[str],
    subject: str,
    rival: np.ndarray | None = None,
) -> None:
    """Raise, naming both orders, if the outputs of `subject` have a `better_order`.

    A `rival` is an order that is as likely as the given one, so it need only be right more often.
    """
    predicted = scores.argmax(axis=1)
    wins = rival is not None and np.sum(rival[predicted] == labels) > np.sum(predicted == labels)
    if (order := rival if wins else better_order(labels, scores)) is None:
        return
    taken, better = _spelled(class_names), _spelled([class_names[k] for k in order])
    raise InputError(
        f"The classes of {subject} seem to be in another order. Taken as {taken}, "
        f"{np.mean(predicted == labels):.1%} of the rows are right; taken as {better}, "
        f"{np.mean(order[predicted] == labels):.1%} are. Pass `class_order` with the true order, "
        "whichever it is."
    )


def require_forward_ranks(
    labels: np.ndarray, scores: np.ndarray, class_names: Sequence[str], subject: str
) -> None:
    """Where only their order ties two headings to labels, a few rows are enough to doubt it."""
    for_one = scores[:, 1] - scores[:, 0]
    ones, zeros = for_one[labels == 1], for_one[labels == 0]
    if len(class_names) == 2 and ones.size and zeros.size and ones.mean() < zeros.mean():
        require_plausible_order(labels, scores, class_names, subject, np.array([1, 0]))


def _spelled(names: Sequence[str]) -> str:
    return ",".join(names if len(names) <= _SHOWN_CLASSES else [*names[:_SHOWN_CLASSES], "…"])


def _ranks_backwards(labels: np.ndarray, scores: np.ndarray, predicted: np.ndarray) -> bool:
    """Ranks tell even where the rarer of two classes is never the likelier."""
    if 1 - 2 * np.mean(predicted == labels) < LEAST_GAIN or len(np.unique(labels)) < 2:
        return False
    for_one = scores[:, 1] - scores[:, 0]
    test = scipy.stats.mannwhitneyu(for_one[labels == 1], for_one[labels == 0], alternative="less")
    return bool(test.pvalue < FALSE_ALARMS)


def _is_beyond_luck(counts: np.ndarray, columns: np.ndarray, labels: np.ndarray) -> bool:
    """`counts` has a row for each predicted column, and a column for each label."""
    table = counts[:, labels]
    rows = table.sum()
    hits = counts[columns, labels].sum()
    if hits - counts[columns, columns].sum() < LEAST_GAIN * rows:
        return False
    by_luck = table[columns].sum(axis=1) @ table.sum(axis=0) / rows**2
    log_orders = math.log(math.perm(len(counts), len(columns)))
    # Chernoff's bound on the binomial tail, which does not underflow.
    share = hits / rows
    log_tail = -rows * (
        scipy.special.rel_entr(share, by_luck) + scipy.special.rel_entr(1 - share, 1 - by_luck)
    )
    return bool(share > by_luck and log_tail + log_orders < math.log(FALSE_ALARMS))


def _cycles(order: np.ndarray) -> list[np.ndarray]:
    cycles = scipy.cluster.hierarchy.DisjointSet(range(len(order)))
    for column, label in enumerate(order.tolist()):
        cycles.merge(column, label)
    return [np.array(list(cycle)) for cycle in cycles.subsets() if len(cycle) > 1]


def stated_order(stated: Sequence[str], num_classes: int) -> tuple[str, ...]:
    """Return the names of `class_order`, checked: one for each output, and none twice."""
    names = tuple(name.strip() for name in stated)
    if len(names) != num_classes or len(set(names) - {""}) != num_classes:
        raise InputError(
            f"`class_order` needs {num_classes} different names, one for each output, with commas "
            f"between them. Received: {','.join(names)[:200]}"
        )
    return names
