"""Reads the rows that a trained classifier is evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.data.dataset import Split
from keras_mixcal.data.npz_arrays import numbered, stated_class_names
from keras_mixcal.data.npz_source import labelled_part, read_parts
from keras_mixcal.data.pixel_cache import ShapeRule
from keras_mixcal.data.sources import kind_of, read_source
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.summary import unreadable_files
from keras_mixcal.errors import InputError

_OTHER_DATA = "Choose the data that the model was made for."


@dataclass(frozen=True)
class HeldOut:
    """The `test` part, and a `val` part only where the data brings its own.

    Rows cut from a training part would not do: somebody else's model may have trained on them.

    Attributes:
        parts: Their labels are unchecked until `for_classes`.
        class_names: None if the data does not state them.
        unsplit: What was taken because the data has no test part: `"a fixed fifth"`, which is the
            one that `fit` holds out, or `"all"` of a set of image files.
        train_images: Inputs that are not held out, if the data has any.
        model_ids: After `for_classes`, the model's output for each of the data's own class ids.
        notes: On files that were left out.
    """

    parts: dict[str, Split]
    class_names: Sequence[str] | None
    unsplit: str | None = None
    train_images: Any = None
    model_ids: np.ndarray = field(default_factory=lambda: np.arange(0))
    notes: Sequence[str] = ()

    def for_classes(self, num_classes: int, class_names: Sequence[str] | None) -> Self:
        """Number the labels as a model's outputs: by name if both have names, else by position."""
        ours = tuple(class_names or numbered(num_classes))
        theirs = tuple(self.class_names or ours)
        if ours == numbered(num_classes) or theirs == numbered(len(theirs)):
            if len(theirs) != num_classes:
                raise InputError(
                    f"The model has {num_classes} classes, and the data {len(theirs)}. "
                    f"{_OTHER_DATA}"
                )
            names, ids = theirs if ours == numbered(num_classes) else ours, np.arange(num_classes)
        elif unknown := [name for name in theirs if name not in ours]:
            raise InputError(f"The model has no class {unknown[0]!r}. {_OTHER_DATA}")
        else:
            names, ids = ours, np.array([ours.index(name) for name in theirs])
        parts = {
            part: replace(
                rows, labels=ids[labelled_part(rows.images, rows.labels, part, theirs).labels]
            )
            for part, rows in self.parts.items()
        }
        return replace(self, parts=parts, class_names=names, model_ids=ids)


def load_held_out(data: str, rule: ShapeRule, with_train: bool = False) -> HeldOut:
    """Read DATA. An `.npz` needs only `x_test`, numbers of any shape, and `y_test`.

    `rule` is for image files and TFDS. An `.npz`'s training part is read on request.
    """
    if data.lower().endswith(".npz"):
        arrays = read_parts(Path(data), ("train", "val", "test")[not with_train :], needed=None)
        if "x_test" in arrays:
            parts = {part: _part(arrays, part) for part in ("test", "val") if f"x_{part}" in arrays}
            return HeldOut(parts, stated_class_names(arrays), train_images=arrays.get("x_train"))
    kind = kind_of(data)
    source = read_source(data, ShapeRule() if kind == "arrays" else rule, to_train_on=False)
    train, validation, test, unsplit = source.train, source.validation, source.test, None
    if test is None and kind != "files":
        split = complete_splits(source, None, None)
        train, test, unsplit = split.train, split.test, "a fixed fifth"
    elif test is None and validation:
        validation, test = None, validation
    elif test is None:
        test, unsplit = train, "all"
    assert test is not None
    parts = {"test": test.in_memory()} | ({"val": validation.in_memory()} if validation else {})
    pool = train.images if train and train is not test else None
    notes = [*unreadable_files(source.unreadable), *source.notes]
    return HeldOut(parts, source.class_names, unsplit, pool, notes=notes)


def _part(arrays: dict[str, np.ndarray], part: str) -> Split:
    x = arrays[f"x_{part}"]
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"x_{part} must hold rows of numbers. Received: {x.dtype}, {x.shape}")
    return Split(x, arrays[f"y_{part}"])
