"""Decides what a file's outputs stand for: logits or probabilities, and of which classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data.predictions import text_labels
from keras_mixcal.data.predictions.confidence import (
    class_of_lone_column,
    is_graded,
    is_unrelated,
    top_label_file,
)
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.predictions.rows import Rows, as_file, probabilities_of
from keras_mixcal.errors import InputError, advice, listed

_VARIED = 10  # more different values than this show a pattern by more than chance


def interpret(rows: Rows, from_logits: bool | None, order: Sequence[str] | None) -> PredictionFile:
    """Tie the outputs to classes, or refuse where that can be done in two ways."""
    labels = list(dict.fromkeys(rows.labels))
    lone = rows.outputs.shape[1] == 1
    are_logits, why = _are_logits(rows, from_logits)
    # A lone probability that names no class may be the confidence of the predicted one.
    is_open = lone and not (are_logits or text_labels.names_a_class(labels, rows.names[0]))
    classes = rows.classes
    if is_open and rows.predicted is not None and is_graded(rows):
        return top_label_file(rows, rows.predicted, order)
    if is_open and rows.predicted is not None and not is_unrelated(rows, rows.predicted):
        if (favoured := class_of_lone_column(rows, rows.predicted, order)) is None:
            return top_label_file(rows, rows.predicted, order)
        if order is None:
            classes = text_labels.match_lone_column(labels, favoured, None, rows.blame)
            classes = replace(classes, basis=f"as {rows.predicted_heading} shows")
    if lone:
        classes = classes or text_labels.match_lone_column(labels, rows.names[0], order, rows.blame)
        other, favoured = classes.names
        tied = f"{rows.headings[0]} is for {favoured}, {classes.basis}; the other class is {other}"
    else:
        classes = classes or text_labels.match_columns(labels, rows.names, order, rows.blame)
        pairs = map("{} is {}".format, rows.headings, classes.spellings)
        tied = f"{classes.basis}: {listed(pairs)}"

    ids = np.array([classes.ids[label] for label in rows.labels], np.int64)
    outputs = inputs.as_logits(rows.outputs) if are_logits else probabilities_of(rows)
    if is_open and rows.predicted is None and order is None:
        _require_class_probability(rows, ids)
    reading = {"Outputs": f"{'logits' if are_logits else 'probabilities'}, {why}", "Classes": tied}
    if absent := set(range(len(classes.names))) - set(classes.ids.values()):
        reading["Classes"] += f". No row has {listed(classes.names[k] for k in sorted(absent))}"
    if rows.predicted is not None:
        said = np.array([classes.ids.get(label, -1) for label in rows.predicted])
        differ = np.sum((said >= 0) & (said != outputs.argmax(axis=1)))
        remark = f" (in {differ:,} rows it is not the likeliest class)" if differ else ""
        rows = replace(rows, left_out=[rows.predicted_heading + remark, *rows.left_out])
    doubts = doubts_of_logits(rows.outputs, why) if are_logits and from_logits is None else []
    if are_logits and not rows.kind and classes.by_position and _has_idle_column(rows, ids):
        doubts.append(
            f"One of {listed(rows.headings)} follows the labels better than both together. If only "
            "that one is the model's output, name it `logit` or `prob`."
        )
    content = as_file(
        rows,
        classes,
        reading,
        lambda at, names: Predictions(ids[at], outputs[at], are_logits, names),
    )
    return replace(content, doubts=[*doubts, *content.doubts])


def _are_logits(rows: Rows, stated: bool | None) -> tuple[bool, str]:
    outputs = rows.outputs
    if stated is not None:
        return stated, advice("by `from_logits`")
    in_range = mostly_in_range(outputs)
    if not in_range and rows.kind != "logits":
        require_no_percentages(outputs, f"The outputs ({listed(rows.headings)})")
    if rows.kind:
        return rows.kind == "logits", f"by {rows.source}"
    if in_range:
        return False, "because they lie in [0, 1]"
    lacks_a_sign = outputs.shape[1] == 1 and not outputs.min() < 0 < outputs.max()
    if lacks_a_sign or (outputs.min() >= 0 and len(np.unique(outputs[:1000])) > _VARIED):
        raise neither_kind(outputs, f"The outputs ({listed(rows.headings)})")
    return True, "because they do not lie in [0, 1]"


def require_no_percentages(outputs: np.ndarray, subject: str) -> None:
    """Raise if outputs that are no probabilities may be percentages. `subject` names them."""
    if _may_be_percentages(outputs):
        sign = f"reach {outputs.max():g}" if outputs.shape[1] == 1 else "sum to 100"
        raise InputError(
            f"{subject} {sign}. If these are percentages, divide them by 100, or give each a "
            "percent sign. If they are logits, pass `from_logits=True`."
        )


def neither_kind(outputs: np.ndarray, subject: str) -> InputError:
    """Return the error for outputs of one sign that are no probabilities."""
    return InputError(
        f"{subject} run from {outputs.min():g} to {outputs.max():g}. They are no probabilities, "
        "and logits have both signs. Turn them into probabilities, or pass `from_logits=True` if "
        "they are logits after all."
    )


def mostly_in_range(outputs: np.ndarray) -> bool:
    """Whether most rows lie in [0, 1]. One faulty probability is refused, and makes no logits."""
    return bool(np.mean(((outputs >= 0) & (outputs <= 1)).all(axis=1)) > 0.5)


def doubts_of_logits(logits: np.ndarray, why: str) -> list[str]:
    """Return the signs that outputs which were taken for logits are something else."""
    taken = f"The outputs were taken for logits, {why}, but"
    if inputs.look_like_probabilities(logits):
        way_out = advice("If they are probabilities, pass `from_logits=False`.")
        return [f"{taken} all lie in [0, 1]. {way_out}"]
    if _may_be_percentages(logits) and np.allclose(logits.sum(axis=1), 100, atol=2):
        return [f"{taken} sum to 100. If they are percentages, divide them by 100."]
    return []


def _has_idle_column(rows: Rows, ids: np.ndarray) -> bool:
    """Two bare columns may be two classes' logits, or one output beside something else."""
    if rows.outputs.shape[1] != 2 or len(ids) < 30:
        return False
    with np.errstate(invalid="ignore"):  # a constant column has no correlation
        correlations = np.corrcoef([ids, *rows.outputs.T, *np.diff(rows.outputs).T])
    first, second, both = np.abs(correlations[0, 1:])
    return bool(max(first, second) > both + 0.1 and min(first, second) < max(first, second) / 2)


def _may_be_percentages(outputs: np.ndarray) -> bool:
    """Whether the outputs lie in [0, 100] and, if a row has several, sum to 100."""
    if outputs.min() < 0 or outputs.max() > 100:
        return False
    misses = np.abs(outputs.sum(axis=1) / 100 - 1)
    return outputs.shape[1] == 1 or bool(np.median(misses) <= inputs.sum_allowance(outputs / 100))


def _require_class_probability(rows: Rows, ids: np.ndarray) -> None:
    """Without the predicted class, its confidence is easily taken for one class's probability."""
    values = rows.outputs[:, 0]
    too_high = len(set(values)) > _VARIED and values.mean() - ids.mean() > 0.1
    if values.min() >= 0.5 and (too_high or rows.kind == "confidence"):
        raise InputError(
            f"{rows.headings[0]} is never below 0.5, like the confidence of the predicted class. "
            "If it is that, add the class as `predicted`, or name the true labels by "
            "`label_column`. If it is the probability of one class, name that by `class_order`."
        )
