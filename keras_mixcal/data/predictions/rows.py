"""What a reader found in a CSV or `.npz` file of predictions, before it is given a meaning."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from keras_mixcal.calibration import inputs
from keras_mixcal.calibration.groups import group_ids
from keras_mixcal.calibration.label_text import is_missing, require_one_class_each
from keras_mixcal.calibration.predictions import Predictions
from keras_mixcal.data import declared_groups
from keras_mixcal.data.cells import key_of
from keras_mixcal.data.predictions.prediction_file import PredictionFile
from keras_mixcal.data.predictions.text_labels import Blame, Classes
from keras_mixcal.errors import InputError, advice, listed, some_of

_FEW_GROUPS = 10  # so few may be sexes or age bands, and they determine little


@dataclass(frozen=True)
class Rows:
    """What a reader found in a file. New scores have nothing from `labels` on.

    Attributes:
        outputs: Finite numbers, `(rows, columns)`.
        headings: What to call each of those columns.
        names: The class that each heading names; "" for a lone `prob`.
        kind: What the headings call the outputs: "logits", "probs", "confidence", or "".
        source: The words for those headings, such as "the headings".
        place: Says where a row is.
        predicted: The class that the model named in each row, under `predicted_heading`.
        groups: The name of each row's group, or "". `reading` says where they stand.
        is_validation: For each row, if the file has parts.
        blame: Says where the file first has a label.
        reading: What the reader has to say of the labels, the split and the rows' names.
        classes: The classes, where the file itself ties them to the labels.
    """

    outputs: np.ndarray
    headings: Sequence[str]
    names: Sequence[str]
    kind: str
    source: str
    place: Callable[[int], str]
    predicted: list[str] | None
    predicted_heading: str
    groups: np.ndarray | None
    row_names: Sequence[str] = ()
    labels: Sequence[str] = ()
    is_validation: np.ndarray | None = None
    blame: Blame = "The file has the label {!r}".format
    reading: dict[str, str] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    classes: Classes | None = None


def require_single_labels(rows: Rows, classes: Sequence[str]) -> None:
    """Refuse a label that is missing or a list. An output or a prediction shows a class."""
    outputs = set(map(key_of, [*rows.names, *classes])) - {""}
    labels, said = set(rows.labels), set(rows.predicted or ())
    known = {label for label in labels | said if key_of(label) in outputs}
    known |= {label for label in labels & said if is_missing(label)}
    # Beside every class's output, the predictions are not used.
    used = (rows.predicted or []) if rows.outputs.shape[1] == 1 else []

    def blame(label: str) -> str:
        if label in labels:
            return rows.blame(label)
        return f"{rows.place(used.index(label))} has {label[:50]!r} under {rows.predicted_heading}"

    require_one_class_each([*rows.labels, *(c for c in used if not is_missing(c))], blame, known)


def as_file(
    rows: Rows,
    classes: Classes,
    reading: dict[str, str],
    part: Callable[[np.ndarray, list[str] | None], Predictions],
) -> PredictionFile:
    """Split the rows, making each `part` from its mask and its rows' names."""
    groups = rows.groups
    in_validation = (
        np.zeros(len(rows.labels), bool) if rows.is_validation is None else rows.is_validation
    )
    parts = []
    for mask in filter(np.any, (in_validation, ~in_validation)):
        names = list(itertools.compress(rows.row_names, mask)) or None
        ids = None if groups is None else group_ids(groups[mask], int(mask.sum()))
        parts.append(replace(part(mask, names), groups=ids))
    reading = {"Labels": "", **reading, **rows.reading}
    doubts = []
    if groups is not None:
        reading["Groups"] += f": {declared_groups.counted(groups)}"
        if len(set(groups)) < _FEW_GROUPS:
            reading["Groups"] += advice(". If new rows come from these too, pass `group_by='none'`")
        if shared := {*groups[in_validation]} & {*groups[~in_validation]} - {""}:
            doubts.append(
                f"The validation and test rows share the groups {some_of(sorted(shared))}. That "
                "flatters the figures: give each group one part."
            )
    reading["Left out"] = ", ".join(rows.left_out) or "nothing"
    return PredictionFile(
        parts[-1],
        parts[0] if len(parts) > 1 else None,
        classes.names,
        reading,
        doubts,
        class_order=classes.spellings,
        by_position=classes.by_position and any(rows.names),
        headings=list(rows.names),
    )


def probabilities_of(rows: Rows) -> np.ndarray:
    """Return the outputs as checked probabilities, with a column for each class."""
    outputs = rows.outputs
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs, outputs])
    if fault := inputs.find_non_distribution(outputs, outputs.min()):
        row, cause = fault
        if rows.outputs.shape[1] == 1:
            cause = f"holds {rows.outputs[row, 0]:.6g}"
        raise InputError(
            f"{rows.place(row)} {cause}, but probabilities lie in [0, 1] and sum to 1. Check that "
            f"the outputs ({listed(rows.headings)}) are one model's, with one for each class. If "
            "they are logits, pass `from_logits=True`."
        )
    return outputs.clip(0, 1)
