"""Scores a pool of unlabelled inputs, and tells which of them are labelled already."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keras_mixcal.data import Split
from keras_mixcal.data.added_rows import key_of_cells
from keras_mixcal.data.digests import row_digests
from keras_mixcal.data.file_tree import as_text
from keras_mixcal.data.kinds.base import InputKind, is_npz
from keras_mixcal.data.kinds.written import Written
from keras_mixcal.data.label_files import Answer
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.apply.predictor import Predictor


@dataclass(frozen=True)
class Pool:
    """The readable rows of a pool. Each array has an entry for every one.

    Attributes:
        paths: What `labels.csv` calls a row, by which `fit` finds it from any folder.
        inputs: The rows, unless they are image files, which would not all fit in memory.
        digests: Those by which a model knows its training rows again.
    """

    kind: InputKind
    paths: np.ndarray
    probs: np.ndarray
    features: np.ndarray
    groups: np.ndarray
    digests: np.ndarray
    sketches: np.ndarray
    inputs: np.ndarray | None

    @classmethod
    def scored(cls, predictor: Predictor, files: Sequence[str], tell: Callable[[str], Any]) -> Self:
        """Run the model on the files. `tell` is told of each row that cannot be read."""
        kind, known = predictor.kind, predictor.scorer.known
        keeps_inputs = isinstance(kind, Written) or all(map(is_npz, files))
        paths, parts, inputs = [], [], []
        for batch in predictor.batches(files):
            for at, cause in batch.errors.items():
                tell(f"{batch.ids[at]} cannot be read: {cause}.")
            if batch.scored is None or batch.inputs is None:
                continue
            probs = features = batch.scored.calibrated.astype(np.float32)
            if known and known.distance and batch.scored.features is not None:
                features = known.within_reach(batch.scored.features).astype(np.float32)
            groups = np.full(len(probs), "", object) if batch.groups is None else batch.groups
            paths += batch.readable
            x = batch.inputs
            parts.append((probs, features, groups, kind.digests(x), kind.sketches(x)))
            if keeps_inputs:
                inputs.append(x)
        if not paths:
            raise InputError("The pool has no input that can be read.")
        if isinstance(kind, Written):  # as `fit` calls the lines of its data
            for file in map(as_text, files):
                paths = [path.replace(file, os.path.basename(file), 1) for path in paths]
        else:
            paths = list(map(os.path.abspath, paths))
        probs, features, groups, digests, sketches = map(np.concatenate, zip(*parts, strict=True))
        rows = np.concatenate(inputs) if keeps_inputs else None
        return cls(kind, np.array(paths, object), probs, features, groups, digests, sketches, rows)

    def cells_of(self, row: int) -> tuple[str, ...]:
        """Return a row's text or cells, and nothing for other kinds of input."""
        if self.inputs is None or not isinstance(self.kind, Written):
            return ()
        return tuple(self.inputs[row : row + 1].flat)

    def unlabelled(
        self, labelled: Split | None, trained_on: np.ndarray | None, answers: Iterable[Answer]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one of each set of copies that has no label yet, and a lot for each, as in `pick`.

        Args:
            labelled: The run's data, if it can still be read.
            trained_on: The model's fingerprints, which show exact copies without that data.
            answers: The lines of files of labels, the dropped ones too.
        """
        if labelled is not None:
            by_chance = labelled.repeats_are_chance
        else:
            by_chance = self.inputs is not None and self.kind.repeats_are_chance(self.inputs)
        is_labelled = self._is_named(labelled, answers, by_chance)
        if by_chance:  # equal rows are no copies, so only its name tells a row
            rows = np.flatnonzero(~is_labelled)
            return rows, row_digests(
                np.array(list(map(os.path.basename, self.paths[rows])), object)
            )
        is_labelled |= np.isin(self.digests, () if trained_on is None else trained_on)
        sketches = [self.sketches]
        for of_labelled in map(self.kind.sketches, labelled.chunks() if labelled else ()):
            if of_labelled.shape[1:] == self.sketches.shape[1:]:
                sketches.append(of_labelled)
        ids, labelled_ids = np.split(
            self.kind.search(np.concatenate(sketches)).copies(), [len(self.paths)]
        )
        rows = np.flatnonzero(~np.isin(ids, np.append(labelled_ids, ids[is_labelled])))
        rows = np.sort(rows[np.unique(ids[rows], return_index=True)[1]])
        return rows, self.digests[rows]

    def _is_named(
        self, labelled: Split | None, answers: Iterable[Answer], by_chance: bool
    ) -> np.ndarray:
        if not isinstance(self.kind, Written):
            files = {answer.file for answer in answers}
            return np.array([os.path.realpath(path) in files for path in self.paths])
        named = [(answer.path, answer.cells or ()) for answer in answers]
        if labelled is not None and labelled.names is not None:
            cells = map(tuple, labelled.inputs.reshape(len(labelled), -1))
            named += zip(labelled.names, cells, strict=True)
        keys = {key_of_cells(*row, by_chance) for row in named}
        ours = (key_of_cells(p, self.cells_of(row), by_chance) for row, p in enumerate(self.paths))
        return np.array([key in keys for key in ours])
