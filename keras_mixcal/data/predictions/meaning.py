"""Decides what a file's outputs stand for: logits or probabilities, and of which classes."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.class_order import require_forward_ranks
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.label_text import is_missing, require_one_class_each
from keras_mixcal.calibration.predictions import Predictions, TopPredictions
from keras_mixcal.data import declared_groups
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.npz_arrays import numbered
from keras_mixcal.data.predictions import confidence, text_labels
from keras_mixcal.data.predictions.rows import PredictionFile, Rows
from keras_mixcal.data.predictions.text_labels import Classes
from keras_mixcal.errors import InputError, advice, listed, some_of

_VARIED = 10  # more different values than this show a pattern by more than chance
_FEW_GROUPS = 10  # so few may be sexes or age bands, and they determine little
_TOPICS = ("Labels", "Outputs", "Classes", "Split", "Row names", "Groups")


def require_single_labels(rows: Rows, classes: Sequence[str] = ()) -> None:
    """Refuse a label that is missing or a list. An output or a prediction shows a class."""
    outputs = set(map(key_of, [*rows.names, *classes, *(rows.stated.order or ())])) - {""}
    labels, said = set(rows.labels), set(rows.predicted)
    known = {label for label in labels | said if key_of(label) in outputs}
    known |= set(filter(is_missing, labels & said))
    # Beside every class's output, the predictions are not used.
    used = [label for label in rows.predicted if rows.is_lone and not is_missing(label)]
    require_one_class_each([*rows.labels, *used], rows.blame, known)


def interpret(rows: Rows) -> PredictionFile:
    """Tie the outputs to classes, or refuse where that can be done in two ways."""
    labels, order = list(dict.fromkeys(rows.labels)), rows.stated.order
    are_logits, why = _are_logits(rows)
    # A lone probability that names no class may be the confidence of the predicted one.
    is_open = rows.is_lone and not (are_logits or text_labels.names_a_class(labels, rows.names[0]))
    if is_open and rows.predicted and not confidence.is_unrelated(rows):
        if (favoured := confidence.class_of_lone_column(rows)) is None:
            return _as_file(rows, *confidence.top_labels(rows))
        if order is None:
            classes = text_labels.match_lone_column(labels, favoured, None, rows.blame)
            rows.classes = replace(classes, basis=f"as {rows.predicted_heading} shows")
    classes = _classes(rows, labels)
    ids = np.array([classes.ids[label] for label in rows.labels], np.int64)
    outputs = inputs.as_logits(rows.outputs) if are_logits else rows.probabilities()
    if is_open and not rows.predicted and order is None:
        _require_class_probability(rows, ids)
    if classes.by_position and any(rows.names) and not rows.stated.is_stored:
        require_forward_ranks(ids, outputs, classes.spellings, str(rows.stated.path))
    rows.reading["Outputs"] = f"{'logits' if are_logits else 'probabilities'}, {why}"
    if rows.predicted:
        said = np.array([classes.ids.get(label, -1) for label in rows.predicted])
        differ = np.sum((said >= 0) & (said != outputs.argmax(axis=1)))
        remark = f" (in {differ:,} rows it is not the likeliest class)" if differ else ""
        rows.left_out.insert(0, rows.predicted_heading + remark)
    if are_logits and rows.stated.from_logits is None:
        rows.doubts += doubts_of_logits(rows.outputs, why)
    if are_logits and not rows.kind and classes.by_position and _has_idle_column(rows, ids):
        rows.doubts.append(
            f"One of {listed(rows.headings)} follows the labels better than both together. If only "
            "that one is the model's output, name it `logit` or `prob`."
        )
    return _as_file(rows, classes, Predictions(ids, outputs, are_logits))


def _classes(rows: Rows, labels: Sequence[str]) -> Classes:
    """Match the distinct labels to the outputs, and note in the reading how that was done."""
    order, classes = rows.stated.order, rows.classes
    if rows.is_lone:
        classes = classes or text_labels.match_lone_column(labels, rows.names[0], order, rows.blame)
        other, favoured = classes.names
        tied = f"{rows.headings[0]} is for {favoured}, {classes.basis}; the other class is {other}"
    else:
        classes = classes or text_labels.match_columns(labels, rows.names, order, rows.blame)
        pairs = map("{} is {}".format, rows.headings, classes.spellings)
        tied = f"{classes.basis}: {listed(pairs)}"
    rows.reading["Classes"] = tied + classes.absent("No row has", classes.ids.values())
    return classes


def _as_file(rows: Rows, classes: Classes, whole: Predictions) -> PredictionFile:
    """Split the `whole` into the validation and the test rows."""
    groups, is_validation = rows.groups, np.broadcast_to(rows.is_validation, len(whole))
    parts = []
    for mask in filter(np.any, (is_validation, ~is_validation)):
        names = list(itertools.compress(rows.row_names, mask)) or None
        ids = None if groups is None else group_ids(groups[mask], int(mask.sum()))
        part = replace(whole, labels=whole.labels[mask], outputs=whole.outputs[mask])
        if isinstance(part, TopPredictions):
            part = replace(part, predicted=part.predicted[mask])
        parts.append(replace(part, row_names=names, groups=ids))
    reading = {topic: rows.reading[topic] for topic in _TOPICS if topic in rows.reading}
    reading["Left out"] = ", ".join(rows.left_out) or "nothing"
    if groups is not None:
        reading["Groups"] += f": {declared_groups.counted(groups)}"
        if len(set(groups)) < _FEW_GROUPS:
            reading["Groups"] += advice(". If new rows come from these too, pass `group_by='none'`")
        if shared := {*groups[is_validation]} & {*groups[~is_validation]} - {""}:
            rows.doubts.append(
                f"The validation and test rows share the groups {some_of(sorted(shared))}. That "
                "flatters the figures: give each group one part."
            )
    # Only predicted numbers can be in another order than the labels.
    is_numbered = tuple(classes.names) == numbered(len(classes.names))
    order = classes.spellings if is_numbered or not isinstance(whole, TopPredictions) else ()
    validation = parts[0] if len(parts) > 1 else None
    segments = None if rows.segments is None else rows.segments[mask]
    return PredictionFile(
        parts[-1], validation, classes.names, reading, rows.doubts, order, [*rows.names], segments
    )


def _are_logits(rows: Rows) -> tuple[bool, str]:
    outputs, subject = rows.outputs, f"The outputs ({listed(rows.headings)})"
    if rows.stated.from_logits is not None:
        return rows.stated.from_logits, advice("by `from_logits`")
    if rows.kind != "logits":
        require_no_percentages(outputs, subject)
    if rows.kind:
        return rows.kind == "logits", f"by {rows.source}"
    if mostly_in_range(outputs):
        return False, "because they lie in [0, 1]"
    lacks_a_sign = rows.is_lone and not outputs.min() < 0 < outputs.max()
    if lacks_a_sign or (outputs.min() >= 0 and len(np.unique(outputs[:1000])) > _VARIED):
        raise neither_kind(outputs, subject)
    return True, "because they do not lie in [0, 1]"


def mostly_in_range(outputs: np.ndarray) -> bool:
    """Whether most rows lie in [0, 1]. One faulty probability is refused, and makes no logits."""
    return bool(np.mean(((outputs >= 0) & (outputs <= 1)).all(axis=1)) > 0.5)


def require_no_percentages(outputs: np.ndarray, subject: str) -> None:
    """Raise if the outputs are no probabilities, but may be percentages. `subject` names them."""
    if not mostly_in_range(outputs) and _may_be_percentages(outputs):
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


def doubts_of_logits(logits: np.ndarray, why: str) -> list[str]:
    """Return the signs that outputs which were taken for logits are something else."""
    taken = f"The outputs were taken for logits, {why}, but"
    if inputs.look_like_probabilities(logits):
        way_out = advice("If they are probabilities, pass `from_logits=False`.")
        return [f"{taken} all lie in [0, 1]. {way_out}"]
    if _may_be_percentages(logits) and np.allclose(logits.sum(axis=1), 100, atol=2):
        return [f"{taken} sum to 100. If they are percentages, divide them by 100."]
    return []


def _may_be_percentages(outputs: np.ndarray) -> bool:
    """Whether the outputs lie in [0, 100] and, if a row has several, sum to 100."""
    if outputs.min() < 0 or outputs.max() > 100:
        return False
    misses = np.abs(outputs.sum(axis=1) / 100 - 1)
    return outputs.shape[1] == 1 or bool(np.median(misses) <= inputs.sum_allowance(outputs / 100))


def _has_idle_column(rows: Rows, ids: np.ndarray) -> bool:
    """Two bare columns may be two classes' logits, or one output beside something else."""
    if rows.outputs.shape[1] != 2 or len(ids) < 30:
        return False
    with np.errstate(invalid="ignore"):  # a constant column has no correlation
        correlations = np.corrcoef([ids, *rows.outputs.T, *np.diff(rows.outputs).T])
    first, second, both = np.abs(correlations[0, 1:])
    return bool(max(first, second) > both + 0.1 and min(first, second) < max(first, second) / 2)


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
