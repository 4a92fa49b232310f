"""Reads the rows that a trained classifier is evaluated on, and numbers them as its outputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_mixcal.data.dataset import Dataset
from keras_mixcal.data.grouping import grouped
from keras_mixcal.data.images.npz import labelled_part, read_held_out_npz
from keras_mixcal.data.npz_arrays import numbered
from keras_mixcal.data.readers import READERS, checked_reader, reader_for
from keras_mixcal.data.request import Request
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.summary import contradictions, unreadable_files
from keras_mixcal.errors import InputError, some_of

_SHOWN_CLASSES = 24
_OTHER_DATA = "Choose the data that the model was made for."


def load_held_out(request: Request, with_train: bool = False) -> tuple[Dataset, str | None]:
    """Return the data, and what was taken to test on if it has no test part.

    That is `"a fixed fifth"`, the one that `fit` holds out, or `"all"` of a set of image files,
    of texts or of a table.
    No validation rows are cut from a training part: somebody else's model may have trained on them.
    An `.npz` may name no classes, and its training part is read only on request.
    """
    if not reader_for(request.name).resizes:
        request = replace(request, image_size=None)
    reader = checked_reader(request)
    if reader is READERS["npz"] and (arrays := read_held_out_npz(request, with_train)):
        return arrays, None
    data, taken = reader.read(request), None
    if not (data.test or reader.reads_files or reader is READERS["written"]):
        split = complete_splits(grouped(data, request.group_by))
        taken = "a fixed fifth"
        data = replace(data, train=split.train, test=split.test)
    elif not data.test and data.validation:
        reading = [*data.reading, "There is no test part, so the validation part is scored."]
        data = replace(data, validation=data.test, test=data.validation, reading=reading)
    elif not data.test:
        data, taken = replace(data, train=data.test, test=data.train), "all"
    return replace(data, notes=[*unreadable_files(data.unreadable), *data.notes]), taken


def for_classes(
    data: Dataset, num_classes: int, class_names: Sequence[str] | None
) -> tuple[Dataset, np.ndarray]:
    """Number the held-out labels as a model's outputs, and return the output of each class id.

    They are matched by name if both have names, and else by position.
    """
    ours = tuple(class_names or numbered(num_classes))
    theirs = tuple(data.class_names or ours)
    # In any letter case, unless that is all that tells two classes apart.
    key = str.casefold if len({name.casefold() for name in ours}) == len(ours) else str
    outputs = {key(name): index for index, name in enumerate(ours)}
    unknown = [name for name in theirs if key(name) not in outputs]
    has_other_numbers = bool(class_names) and "".join([*ours, *theirs]).isdecimal()
    if class_names and not unknown:
        names, ids = ours, np.array([outputs[key(name)] for name in theirs])
        how = "by name" if data.class_names else "in the order of the labels' numbers"
    elif not has_other_numbers and (
        ours == numbered(num_classes) or theirs == numbered(len(theirs))
    ):
        if len(theirs) != num_classes:
            raise InputError(
                f"The model has {num_classes} classes, and the data {len(theirs)}. "
                f"{_OTHER_DATA} If the data lacks some, name all by `class_order`."
            )
        names, ids = theirs if ours == numbered(num_classes) else ours, np.arange(num_classes)
        how = "by position"
    else:
        raise InputError(
            f"The model has no class {unknown[0]!r}, only {some_of(ours, _SHOWN_CLASSES)}. "
            f"{_OTHER_DATA} If it only calls them otherwise, rename them by `class_order`."
        )
    matched = f"The outputs are {some_of(names, _SHOWN_CLASSES)}: matched to the data {how}."
    parts = {}
    for part, rows in (("test", data.test.in_memory()), ("val", data.validation.in_memory())):
        labels = labelled_part(rows.inputs, rows.labels, part, theirs).labels
        parts[part] = replace(rows, labels=ids[labels])
    data = data.with_parts([data.train, parts["val"], parts["test"]])
    notes = [*data.notes, *contradictions(parts, names)]
    return replace(data, class_names=names, notes=notes, reading=[*data.reading, matched]), ids
