"""Holds a table's cells, and tells which columns hold the labels, the split and the rows' names."""

import contextlib
import functools
import itertools
import math
from collections.abc import Collection, Sequence

import numpy as np

from keras_mixcal.calibration.label_text import is_missing
from keras_mixcal.data import declared_groups, one_hot
from keras_mixcal.data.csv_table import TRUTH, Table, as_number, heading_key
from keras_mixcal.data.part_names import SPLIT_HEADINGS, part_named
from keras_mixcal.data.predictions import prediction_file as words
from keras_mixcal.data.predictions.outputs import parse_heading
from keras_mixcal.data.predictions.text_labels import require_one_truth
from keras_mixcal.errors import InputError

_NAME_HEADINGS = ("id", "path", "file", "filename", "file_name", "image", "image_id", "sample_id")
_EARLY_ROWS = 200
_CHUNK = 1000


class Columns:
    """A table's cells by column. Each `take_` method gives a role to one that is still `free`."""

    def __init__(self, table: Table, most_rows: int | None = None) -> None:
        self.header, self.keys = table.header, list(map(heading_key, table.header))
        self.lines: list[int] = []
        chunks = []  # NumPy's strings take a quarter of the memory of Python's
        taken = itertools.islice(table.rows, most_rows)
        while rows := list(itertools.islice(taken, _CHUNK)):
            self.lines += [line for line, _ in rows]
            chunks.append(np.array([cells for _, cells in rows], np.dtypes.StringDType()))
        if not chunks:
            raise InputError("There are no rows under the header.")
        self._chunks = chunks
        self.free = [at for at, heading in enumerate(self.header) if heading or any(self.text(at))]

    def text(self, at: int) -> list[str]:
        """Return a column's cells."""
        return [cell for chunk in self._chunks for cell in chunk[:, at].tolist()]

    def numbers(self, at: int) -> np.ndarray:
        """Return a column's numbers, with NaN for any other cell."""
        with contextlib.suppress(ValueError):  # the quick way, for plain numbers
            return np.concatenate([chunk[:, at].astype(np.float64) for chunk in self._chunks])
        return np.array(list(map(_number, self.text(at))))

    def sample(self, places: Sequence[int]) -> np.ndarray:
        """Return the `numbers` of the early rows of some columns."""
        return self._early[:, list(places)]

    def title(self, at: int) -> str:
        """Return what to call a column."""
        return repr(self.header[at]) if self.header[at] else f"column {at + 1} (no heading)"

    def take_labels(self, stated: str | None) -> int | None:
        """Refuse where two columns could hold the true labels, and they differ."""
        found = self._named([heading_key(stated)] if stated else words.LABEL_WORDS)
        if not found:
            return None
        for other in found[1:]:
            if self.keys[other] == self.keys[found[0]]:
                raise InputError(f"Two columns are named {self.title(other)}. Keep one.")
            require_one_truth({self.title(at): self.text(at) for at in (found[0], other)})
        return self._take(found[0])

    def take_grades(self) -> int | None:
        """Take a column that says whether each answer was right."""
        found = (at for at in self._named(words.GRADE_WORDS) if self._holds_truths(at))
        return next(map(self._take, found), None)

    def take_one_hot_labels(self) -> list[int]:
        """Take the columns that each mark a class, if there are several."""
        roles = (*words.GRADE_WORDS, *words.PREDICTED_WORDS, *declared_groups.GROUP_WORDS)
        found = [
            at
            for at in self.free
            if self.keys[at] not in roles
            and parse_heading(self.header[at])[0] is None
            and one_hot.marks_a_class(self.header[at], self.text(at))
        ]
        return list(map(self._take, found)) if found[1:] else []

    def take_any_labels(self, classes: Collection[str]) -> None:
        """Set labels aside, where a file needs none. A heading may be one of the `classes`."""
        for at in self._named([key for key in words.LABEL_WORDS if key not in classes]):
            self._take(at)

    def take_predicted(self, label_was_stated: bool) -> int | None:
        """Beside stated labels, a column such as `label` holds the predicted class."""
        known = (*words.PREDICTED_WORDS, *(("label", "class") if label_was_stated else ()))
        return next(map(self._take, self._named(known)), None)

    def take_split(self) -> int | None:
        """Under any other heading, a split is known by its cells."""
        by_cells = (at for at in self.free if self._holds_parts(at))
        return next(map(self._take, itertools.chain(self._named(SPLIT_HEADINGS), by_cells)), None)

    def take_row_names(self, classes: Collection[str]) -> int | None:
        """A heading that is one of the `classes` names no rows."""
        found = self._named([key for key in _NAME_HEADINGS if key not in classes])
        return next(map(self._take, found), None)

    def take_stated_groups(self, group_by: str) -> int | None:
        """Take the column that `group_by` names, if it names one, whatever it holds."""
        if group_by in ("auto", "none", "folder"):
            return None
        found = [at for at in self.free if self.keys[at] == heading_key(group_by)]
        if not found:
            others = (self.header[at] for at in self.free)
            raise declared_groups.absent(group_by, "The table", "spare column", others)
        if found[1:]:
            raise InputError(f"Two columns are named {self.title(found[0])}. Keep one.")
        return self._take(found[0])

    def take_groups(self, classes: Collection[str]) -> list[int]:
        """Take every column called `group` or the like, unless it holds a class's outputs."""
        keys = [key for key in declared_groups.GROUP_WORDS if key not in classes]
        found = [at for key in keys for at in self.free if self.keys[at] == key]
        return [self._take(at) for at in found if not self._may_be_outputs(at)]

    def _may_be_outputs(self, at: int) -> bool:
        """Groups such as 12.1 and 12.2 are no probabilities, and logits have both signs."""
        values = self.numbers(at)
        return not self._is_whole(at) and (np.nanmin(values) < 0 or np.nanmax(values) <= 1)

    @functools.cached_property
    def _early(self) -> np.ndarray:
        rows = self._chunks[0][:_EARLY_ROWS].tolist()
        numbers = np.array([list(map(_number, row)) for row in rows])
        return np.where(np.isinf(numbers), np.nan, numbers)

    def _named(self, keys: Sequence[str]) -> list[int]:
        """A column of fractions holds outputs, even if its class is called `target` or `set`."""
        found = [at for key in keys for at in self.free if self.keys[at] == key]
        return [at for at in found if self.keys[at] in ("label", "id") or self._is_whole(at)]

    def _is_whole(self, at: int) -> bool:
        values = self.numbers(at)
        return not (values[np.isfinite(values)] % 1).any()

    def _holds_parts(self, at: int) -> bool:
        def is_part(cell: str) -> bool:
            return cell.casefold() in words.PART_WORDS or part_named(cell) is not None

        first = self._chunks[0][0, at]
        cells = set(self.text(at)) if is_part(first) or is_missing(first) else set()
        named = set(itertools.filterfalse(is_missing, cells))
        # Among blanks, a lone `test` is a note. Beside `val`, the blanks are a split's gaps.
        fewest = 1 if named == cells else 2
        return fewest <= len(named) < 10 and all(map(is_part, named))

    def _holds_truths(self, at: int) -> bool:
        return all(cell.casefold() in TRUTH or is_missing(cell) for cell in set(self.text(at)))

    def _take(self, at: int) -> int:
        self.free.remove(at)
        return at


def _number(cell: str) -> float:
    try:
        return as_number(cell)
    except ValueError:
        return math.nan
