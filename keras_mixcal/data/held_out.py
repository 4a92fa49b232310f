"""Reads the rows that a trained classifier is evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.data.dataset import Split
from keras_mixcal.data.images.file_tree import some_of
from keras_mixcal.data.images.listing import Layout
from keras_mixcal.data.images.pixel_cache import ShapeRule
from keras_mixcal.data.npz_arrays import numbered, stated_class_names
from keras_mixcal.data.npz_source import labelled_part, read_parts
from keras_mixcal.data.sources import check_layout, kind_of, read_source
from keras_mixcal.data.splitting import complete_splits
from keras_mixcal.data.summary import contradictions, unreadable_files
from keras_mixcal.errors import InputError

_SHOWN_CLASSES = 24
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
        notes: On what was left out.
        reading: On how the data was understood.
        trained_rows: How many rows were left out because the model was trained on them.
    """

    parts: dict[str, Split]
    class_names: Sequence[str] | None
    unsplit: str | None = None
    train_images: Any = None
    model_ids: np.ndarray = field(default_factory=lambda: np.arange(0))
    notes: Sequence[str] = ()
    reading: Sequence[str] = ()
    trained_rows: int = 0

    def for_classes(self, num_classes: int, class_names: Sequence[str] | None) -> Self:
        """Number the labels as a model's outputs: by name if both have names, else by position."""
        ours = tuple(class_names or numbered(num_classes))
        theirs = tuple(self.class_names or ours)
        # In any letter case, unless that is all that tells two classes apart.
        key = str.casefold if len({name.casefold() for name in ours}) == len(ours) else str
        outputs = {key(name): index for index, name in enumerate(ours)}
        unknown = [name for name in theirs if key(name) not in outputs]
        has_other_numbers = bool(class_names) and "".join([*ours, *theirs]).isdecimal()
        if class_names and not unknown:
            names, ids = ours, np.array([outputs[key(name)] for name in theirs])
            how = "by name" if self.class_names else "in the order of the labels' numbers"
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
        parts = {
            part: replace(
                rows, labels=ids[labelled_part(rows.images, rows.labels, part, theirs).labels]
            )
            for part, rows in self.parts.items()
        }
        return replace(
            self,
            parts=parts,
            class_names=names,
            model_ids=ids,
            notes=[*self.notes, *contradictions(parts, names)],
            reading=[*self.reading, matched],
        )

    def without(self, trained_on: np.ndarray | None) -> Self:
        """Leave out, and count, the images that a model has these fingerprints of."""
        seen = {part: rows.is_among(trained_on) for part, rows in self.parts.items()}
        if not (count := int(sum(map(np.sum, seen.values())))):
            return self
        if (~seen["test"]).sum() < 2:
            raise InputError(
                f"The model was trained on {seen['test'].sum():,} of these {len(seen['test']):,} "
                "images, which leaves too few to score it on. Pass images that it has not seen."
            )
        parts = {p: rows.take(~seen[p]) for p, rows in self.parts.items() if not seen[p].all()}
        note = f"Left out, because the model was trained on them: {count:,} images."
        return replace(self, parts=parts, notes=[*self.notes, note], trained_rows=count)


def load_held_out(data: str, rule: ShapeRule, layout: Layout, with_train: bool = False) -> HeldOut:
    """Read DATA. An `.npz` needs only `x_test`, numbers of any shape, and `y_test`.

    `rule` is for image files and TFDS. An `.npz`'s training part is read on request.
    """
    if data.lower().endswith(".npz"):
        check_layout(data, layout)
        arrays, notes = read_parts(
            Path(data), ("train", "val", "test")[not with_train :], needed=None
        )
        if "x_test" in arrays:
            parts = {part: _part(arrays, part) for part in ("test", "val") if f"x_{part}" in arrays}
            pool = arrays.get("x_train")
            return HeldOut(parts, stated_class_names(arrays), train_images=pool, notes=notes)
    kind = kind_of(data)
    source = read_source(data, ShapeRule() if kind == "arrays" else rule, layout, to_train_on=False)
    train, validation, test, unsplit = source.train, source.validation, source.test, None
    reading = list(source.reading)
    if test is None and kind != "files":
        split = complete_splits(source, None, None)
        train, test, unsplit = split.train, split.test, "a fixed fifth"
    elif test is None and validation:
        validation, test = None, validation
        reading.append("There is no test part, so the validation part is scored.")
    elif test is None:
        test, unsplit = train, "all"
    assert test is not None
    parts = {"test": test.in_memory()} | ({"val": validation.in_memory()} if validation else {})
    pool = train.images if train and train is not test else None
    notes = [*unreadable_files(source.unreadable), *source.notes]
    return HeldOut(parts, source.class_names, unsplit, pool, notes=notes, reading=reading)


def _part(arrays: dict[str, np.ndarray], part: str) -> Split:
    x = arrays[f"x_{part}"]
    if x.dtype.kind not in "biuf" or x.ndim == 0 or x.size == 0:
        raise InputError(f"x_{part} must hold rows of numbers. Received: {x.dtype}, {x.shape}")
    return Split(x, arrays[f"y_{part}"])
