"""Tells from a table's header which columns hold the label, the split and the model's outputs."""

import re
from dataclasses import dataclass

from keras_mixcal.data import prediction_file as words
from keras_mixcal.data.csv_table import Table, heading_key
from keras_mixcal.errors import InputError

LABEL_HEADINGS = (*words.LABEL_WORDS, "truth", "ground_truth", "actual", "class")
_SPLIT_HEADINGS = ("split", "set", "subset", "part", "partition")
_NAME_HEADINGS = ("id", "path", "file", "filename", "file_name", "image", "image_id", "sample_id")
_OTHER_HEADINGS = (
    *("", "unnamed_0", "index", "idx", "row"),
    *("pred", "prediction", "predicted", "y_pred", "predicted_label", "predicted_class"),
    *("confidence", "correct", "prediction_set"),
)
# Such as `logit_cat`, `prob 3`, `logit3`, `P(cat)` or a lone `probability`, but not `proboscis`.
_OUTPUT_HEADING = re.compile(
    rf"(?:y[_ ])?(?:(?P<logit>{'|'.join(words.LOGIT_WORDS)})"
    rf"|{'|'.join(words.PROBABILITY_WORDS)}|p(?=.))"
    r"(?:\s*[(\[](?P<bracketed>.+)[)\]]|(?:[_ .:-]|(?=\d))(?P<name>.+))?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Columns:
    """Positions in the header.

    Attributes:
        class_names: The name that each output's heading gives its class; "" for a lone `prob`.
        from_logits: What the headings say the outputs are, or None.
    """

    label: int
    split: int | None
    row_name: int | None
    outputs: list[int]
    class_names: list[str]
    from_logits: bool | None


def find_columns(table: Table, label_headings: tuple[str, ...]) -> Columns:
    """Take the columns named like `logit_cat` or `prob_cat`, or else all other numbers."""
    header, keys = table.header, list(map(heading_key, table.header))
    label, split, row_name = (
        next((keys.index(key) for key in known if key in keys), None)
        for known in (label_headings, _SPLIT_HEADINGS, _NAME_HEADINGS)
    )
    assert label is not None  # the header was found by it
    if keys.count(keys[label]) > 1:
        raise InputError(f"Two columns are named {header[label]!r}. Keep one.")
    free = [index for index in range(len(header)) if index not in (label, split, row_name)]
    matches = {index: m for index in free if (m := _OUTPUT_HEADING.fullmatch(header[index]))}
    # Where a file has both kinds, the logits have lost less to rounding.
    marked = {index: match for index, match in matches.items() if match["logit"]} or matches
    if marked:
        names = {index: (m["bracketed"] or m["name"] or "").strip() for index, m in marked.items()}
    else:
        ignored = {*_OTHER_HEADINGS, *_NAME_HEADINGS}
        unknown = [i for i in free if keys[i] not in ignored or (header[i] and not keys[i])]
        names = {i: header[i] for i in unknown if i not in table.text_columns}
    if not names:
        raise InputError(
            f"No column holds logits or probabilities; there are only {', '.join(header)}. "
            "Add one for each class, named like `logit_cat` or `prob_cat`."
        )
    class_names = list(names.values())
    if len(set(class_names)) < len(class_names):
        twice = next(name for name in class_names if class_names.count(name) > 1)
        raise InputError(f"Two columns are for the class {twice!r}. Keep one.")
    from_logits = any(match["logit"] for match in marked.values()) if marked else None
    return Columns(label, split, row_name, list(names), class_names, from_logits)
