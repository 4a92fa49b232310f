"""Reads logits or probabilities, and their labels, from a CSV file."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data import by_column, declared_groups, label_columns, part_columns, words
from keras_mixcal.data.cells import as_number, key_of
from keras_mixcal.data.columns import Columns
from keras_mixcal.data.csv_table import open_table
from keras_mixcal.data.part_names import part_named
from keras_mixcal.data.predictions.confidence import take_as_grades
from keras_mixcal.data.predictions.meaning import interpret, require_single_labels
from keras_mixcal.data.predictions.outputs import NAME_THE_OUTPUTS, choose_outputs, parse_heading
from keras_mixcal.data.predictions.rows import PredictionFile, Rows, Stated
from keras_mixcal.data.words import heading_key
from keras_mixcal.errors import InputError, listed

_SAMPLED = 200  # rows, by which the outputs are chosen
_ONLY_HELD_OUT = "Leave out the rows that the model was trained on."


class Roles:
    """Takes the columns of every role but the labels, and reads them.

    A heading that is one of the `classes`, or of their other `spellings`, names no rows or groups.
    `group` is a column that the user named, and that has been taken already.
    """

    def __init__(
        self,
        columns: Columns,
        stated: Stated,
        group: int | None,
        classes: Sequence[str],
        spellings: Sequence[str] = (),
    ) -> None:
        self._columns = columns
        self._stated = stated
        self._classes = classes
        # Beside stated labels, a column such as `label` holds the predicted class.
        other_keys = () if stated.label_column is None else ("label", "class")
        self.predicted = columns.take_first(without_outputs(columns, words.PREDICTED + other_keys))
        # Under any other heading, a split is known by its cells.
        by_cells = [at for at in columns.free if _holds_parts(columns, at)]
        self.split = columns.take_first(without_outputs(columns, words.SPLIT) + by_cells)
        class_keys = set(map(heading_key, [*classes, *spellings]))
        name_keys = [key for key in words.ROW_NAME if key not in class_keys]
        self.row_name = columns.take_first(without_outputs(columns, name_keys))
        groups = columns.named(key for key in words.GROUP if key not in class_keys)
        groups = [at for at in groups if not _may_be_outputs(columns, at)]
        is_open = group is None and stated.group_by == "auto"
        self.group = columns.take_first(groups) if is_open else group

        early_rows = columns.early_rows(_SAMPLED)
        sample = np.array([list(map(as_number, row)) for row in early_rows], float)
        sample[np.isinf(sample)] = np.nan
        for at in columns.named([heading_key(stated.by)] if stated.by else []):
            if parse_heading(heading := columns.header[at])[1] in ("", *classes):
                raise InputError(
                    f"{heading!r} holds the model's output. Set `by` to another column."
                )
            columns.free.remove(at)
        headings = {at: columns.header[at] for at in columns.free if at not in groups}
        self.outputs, self.kind = choose_outputs(headings, sample, classes, stated)
        columns.free = [at for at in columns.free if at not in self.outputs]
        _require_classes_not_ranks(columns, self.outputs, sample)

    def rows(self) -> Rows:
        """Return the rows that the columns now hold."""
        columns = self._columns
        headings = list(map(columns.title, self.outputs))
        names = list(self.outputs.values())
        rows = Rows(self._stated, self._finite_outputs(), headings, names, self.kind, columns.place)
        if self.predicted is not None:
            rows.predicted = columns.text(self.predicted)
            rows.predicted_heading = columns.title(self.predicted)
        if self.row_name is None:
            rows.row_names = [f"line {line}" for line in columns.lines]
        else:
            rows.row_names = columns.text(self.row_name)
        if self.group is not None:
            rows.groups = np.array(declared_groups.names_of_cells(columns.text(self.group)), object)
        elif self._stated.group_by == "folder":
            folders = declared_groups.names_of_paths(_paths(columns), self._classes, columns.path)
            rows.groups = np.array(folders, object)
            rows.reading["Groups"] = "the folders"
        topics = {"Split": self.split, "Row names": self.row_name, "Groups": self.group}
        for topic, at in topics.items():
            if at is not None:
                rows.reading[topic] = f"the column {columns.title(at)}"
        rows.left_out = list(map(columns.title, columns.free))
        return rows

    def _finite_outputs(self) -> np.ndarray:
        columns = self._columns
        numbers = np.stack([columns.numbers(at) for at in self.outputs], axis=1)
        if not np.isfinite(numbers).all():
            row, output = np.argwhere(~np.isfinite(numbers))[0]
            at = list(self.outputs)[output]
            cell = columns.text(at)[row]
            fault = f"has {cell[:50]!r}, which is not a finite number," if cell else "has nothing"
            raise InputError(
                f"{columns.place(row)} {fault} in the column {columns.title(at)}. Correct or "
                f"remove the row. {'' if self.kind else NAME_THE_OUTPUTS}".rstrip()
            )
        return numbers


def read_prediction_csv(stated: Stated) -> PredictionFile:
    """Read a table with a label column, the model's outputs, and perhaps a `split` column."""
    label_column = stated.label_column
    label_keys = words.TRUE_LABEL if label_column is None else [heading_key(label_column)]
    wanted = f"column named {label_column or 'label'!r}"
    name_it = "Name the one with the labels by `label_column`."
    table = open_table(
        stated.path,
        lambda heading: heading_key(heading) in label_keys,
        f"{wanted}. {name_it}",
        # The labels may be grades, or have a column for each class.
        or_else=lambda heading: parse_heading(heading)[0] is not None,
    )
    columns = Columns(table)
    label = label_columns.take_label_column(columns, without_outputs(columns, label_keys))
    group = declared_groups.take_stated_column(columns, stated.group_by)
    if label is None and label_column is None:
        label = take_grades(columns)
    if label is not None:
        labels, of_labels = columns.text(label), f"the column {columns.title(label)}"
    elif label_column is None and len(classes := _class_columns(columns)) > 1:
        labels, of_labels = label_columns.take_one_hot_labels(columns, classes)
    else:
        raise InputError(
            f"{stated.path} has no {wanted} of names or whole numbers. {name_it} "
            f"It has {listed(columns.header)}."
        )
    if "" in labels:
        blank = columns.place(labels.index(""))
        raise InputError(f"{blank} has no label. Correct or remove the row.")

    roles = Roles(columns, stated, group, list(dict.fromkeys(labels)))
    _require_no_training_rows(columns)
    rows = roles.rows()
    rows.labels = labels
    rows.segments = by_column.cells_of(columns, stated.by)
    rows.reading["Labels"] = of_labels
    may_offer = stated.group_by == "auto" and rows.groups is None
    if may_offer and (offer := declared_groups.offer(columns, columns.free, labels)):
        rows.reading["Groups"] = f"none. {offer}"
    if roles.split is not None:
        rows.is_validation = _is_validation(columns, roles.split)
    if table.rows_above:
        rows.left_out.append(f"the rows above the header ({table.rows_above})")
    require_single_labels(rows)
    if label is not None and columns.keys[label] in words.GRADE:
        take_as_grades(rows)
    content = interpret(rows)
    has_mistakes = any(part.mistakes for part in content.parts)
    if label is not None and label_column is None and not has_mistakes:
        _require_true_labels(columns, label)
    return content


def without_outputs(columns: Columns, keys: Iterable[str]) -> list[int]:
    """Return the columns of these `keys`. Fractions are outputs, even of a class called `set`."""
    named = columns.named(keys)
    return [at for at in named if columns.keys[at] in ("label", "id") or _is_whole(columns, at)]


def take_grades(columns: Columns) -> int | None:
    """Take a column that says whether each answer was right."""
    return columns.take_first(list(filter(columns.holds_truths, columns.named(words.GRADE))))


def _class_columns(columns: Columns) -> list[int]:
    marking = label_columns.class_columns(columns, (*words.GRADE, *words.PREDICTED, *words.GROUP))
    return [at for at in marking if parse_heading(columns.header[at])[0] is None]


def _is_whole(columns: Columns, at: int) -> bool:
    values = columns.numbers(at)
    return not (values[np.isfinite(values)] % 1).any()


def _may_be_outputs(columns: Columns, at: int) -> bool:
    """Groups such as 12.1 and 12.2 are no probabilities, and logits have both signs."""
    values = columns.numbers(at)
    return not _is_whole(columns, at) and (np.nanmin(values) < 0 or np.nanmax(values) <= 1)


def _holds_parts(columns: Columns, at: int) -> bool:
    def is_part(cell: str) -> bool:
        return cell.casefold() in words.PARTS or part_named(cell) is not None

    first = columns.early_rows(1)[0][at]
    cells = set(columns.text(at)) if is_part(first) or is_missing(first) else set()
    named = {cell for cell in cells if not is_missing(cell)}
    # Among blanks, a lone `test` is a note. Beside `val`, the blanks are a split's gaps.
    fewest = 1 if named == cells else 2
    return fewest <= len(named) < 10 and all(map(is_part, named))


def _paths(columns: Columns) -> list[str]:
    for at, key in enumerate(columns.keys):
        may_be_paths = re.search("path|file|image|^id$", key)
        if may_be_paths and re.search(r"[\\/]", "".join(columns.text(at))):
            return columns.text(at)
    raise InputError(
        f"{columns.path} has no paths with folders to take the groups from. Set `group_by` to one "
        f"of {listed(map(repr, columns.header))}, or leave it out."
    )


def _is_validation(columns: Columns, split: int) -> np.ndarray:
    way_out = f"A split is `val` or `test`. {_ONLY_HELD_OUT}"
    parts = part_columns.parts_of_cells(columns, split, ("validation", "test"), way_out)
    return np.array([parts[cell] == "validation" for cell in columns.text(split)])


def _require_no_training_rows(columns: Columns) -> None:
    for at in columns.free:
        if re.fullmatch(r"(is|in|for)_?train(ing)?(_.*)?", columns.keys[at]):
            marks = part_columns.truths_of(columns, at)
            if any(marks):
                marked = columns.place(marks.index(True))
                raise InputError(f"{marked} is marked {columns.title(at)}. {_ONLY_HELD_OUT}")
            if any(cell.casefold() in words.TRUTH for cell in columns.text(at)):
                part_columns.require_truths(columns, at)


def _require_classes_not_ranks(
    columns: Columns, outputs: dict[int, str], sample: np.ndarray
) -> None:
    """`prob_2` beside `class_2` is for the second likeliest class, if every row falls."""
    ranks = {name for name in outputs.values() if name.isdecimal()}
    keys = (columns.keys[at] for at in columns.free)  # pandas calls its index `Unnamed: 0`
    beside = {re.sub(r"\D", "", key) for key in keys if not key.startswith("unnamed")}
    are_falling = not (np.diff(sample[:, list(outputs)]) > 0).any()
    if len(outputs) > 1 and len(ranks & beside) >= len(outputs) - 1 and are_falling:
        raise InputError(
            f"{listed(map(columns.title, outputs))} seem to be for the likeliest classes in turn. "
            "Keep only the first, as `confidence`, with its class as `predicted`."
        )


def _require_true_labels(columns: Columns, label: int) -> None:
    """Labels that are all right are likely the predictions, if another column mostly has them."""
    labels = np.array(list(map(key_of, columns.text(label))), object)
    for other in columns.free:
        cells = np.array(list(map(key_of, columns.text(other))), object)
        if 0.5 < np.mean(cells == labels) < 1 and len(set(cells)) > 1:
            label_columns.require_one_truth(
                {columns.title(at): columns.text(at) for at in (label, other)}
            )
