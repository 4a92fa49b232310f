"""Works out what files of labels add to some rows, and which rows they correct or drop."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from keras_mixcal.calibration.label_text import require_one_class_each
from keras_mixcal.data.label_columns import class_key
from keras_mixcal.data.label_files import SUSPECT, UNSURE, Answer, read_answers
from keras_mixcal.errors import InputError, count_of, some_of


@dataclass
class Row:
    """A row of the data, or one that is `added_by` an answer. A dropped row's `label` is None.

    Attributes:
        key: What the row is known by, which its exact copies may share.
        only_trains: Whether it was picked for being hard.
    """

    name: str
    key: Hashable
    label: str | None
    only_trains: bool = False
    added_by: Answer | None = None


class Relabelling:
    """Applies one file after another to `rows`, in which the added ones come last.

    Args:
        key_of: Returns the key of an answer's row, or None if only its name can tell.

    Attributes:
        reading: A sentence on what each file has done.
    """

    def __init__(self, rows: list[Row], key_of: Callable[[Answer], Hashable]) -> None:
        self.rows = rows
        self.reading: list[str] = []
        self._key_of = key_of
        self._by_name = {row.name: row for row in rows}
        self._by_key = defaultdict(list)
        for row in rows:
            self._by_key[row.key].append(row)
        self._old_classes = list(dict.fromkeys(row.label for row in rows if row.label))
        self._spellings = {class_key(name): name for name in self._old_classes}
        self._dropped_suspects = 0

    def apply(self, files: Sequence[str], column_names: Sequence[str] = ()) -> None:
        """A later file overrules an earlier one."""
        for file in files:
            done = Counter[str]()
            earlier: dict[int, Answer] = {}
            for answer in self._checked(read_answers(Path(file), column_names)):
                for row in self._rows_of(answer):
                    first = earlier.setdefault(id(row), answer)
                    if first.label != answer.label:
                        raise InputError(
                            f"{answer.where} contradicts {first.where}, which has the same input. "
                            "Keep one."
                        )
                    done[self._changed(row, answer)] += 1
            self.reading.append(
                f"{file} adds {count_of(done['added'], 'row')}, corrects {done['corrected']:,} and "
                f"drops {done['dropped']:,}."
            )
        if hard := sum(row.only_trains for row in self.rows if row.label):
            self.reading.append(
                f"Picked for being hard, and so only trained on: {count_of(hard, 'row')}. "
                "The figures rest on the others, and tend to be too low."
            )

    def notes(self) -> Iterator[str]:
        """Name what may be a slip of the hand, and what the figures no longer speak of."""
        counts = Counter(row.label for row in self.rows if row.label)
        for name in (name for name in counts if name not in self._old_classes):
            like = difflib.get_close_matches(name, self._old_classes, 1, 0.8)
            doubt = f" If it stands for {like[0]!r}, spell it so." if like else ""
            yield f"{name!r} is a new class, of {count_of(counts[name], 'row')}.{doubt}"
        counted = {row.label for row in self.rows if not row.only_trains}
        if unseen := [repr(name) for name in counts if name not in counted]:
            yield (
                f"Every row of {some_of(unseen)} was picked for being hard, so the figures say "
                "nothing of such inputs, and they may be flagged as unknown. Label more at random."
            )
        if dropped := self._dropped_suspects:
            yield (
                f"The model got the {count_of(dropped, 'dropped suspect')} wrong. If such inputs "
                f"will come again, expect up to {100 * dropped / (counts.total() + dropped):.1f} "
                "points less accuracy than is claimed."
            )

    def _checked(self, answers: Iterable[Answer]) -> list[Answer]:
        """Spell each label as its class is spelled already, and refuse what is no class."""
        spelled, blame = [], dict[str, str]()
        for answer in answers:
            if (label := answer.label) and label not in self._old_classes:
                label = self._spellings.setdefault(class_key(label), label)
                answer = replace(answer, label=label)
                blame.setdefault(label, f"{answer.where} has the label {label[:50]!r}")
            spelled.append(answer)
        require_one_class_each([*self._old_classes, *blame], blame.__getitem__, self._old_classes)
        return spelled

    def _rows_of(self, answer: Answer) -> list[Row]:
        key = self._key_of(answer)
        if key in self._by_key:
            return self._by_key[key]
        if key is None or answer.chosen == SUSPECT:
            row = self._by_name.get(answer.path)
            # Where lines have moved, a name such as `data.csv:12` is another row's.
            labels = (answer.labelled, answer.label, None)
            is_of_the_data = answer.chosen in ("", SUSPECT)
            if row and is_of_the_data and (not answer.labelled or row.label in labels):
                return self._by_key[row.key]
            if answer.label is not None or answer.chosen == SUSPECT:
                raise InputError(
                    f"{answer.where} names {answer.path!r}, which is neither a new input that can "
                    "be found nor, as it stands there, a row of the data. Correct or remove the "
                    "line, or name the file of labels that added the row before this one."
                )
        if answer.label is None:
            return []
        name = answer.path if answer.path and answer.path not in self._by_name else answer.where
        self._by_name[name] = row = Row(name, key, None, added_by=answer)
        self._by_key[key].append(row)
        self.rows.append(row)
        return [row]

    def _changed(self, row: Row, answer: Answer) -> str:
        before, row.label = row.label, answer.label
        row.only_trains |= answer.chosen == UNSURE
        if before == row.label:
            return "kept"
        if row.label is None:
            self._dropped_suspects += answer.chosen == SUSPECT
            return "dropped"
        return "added" if before is None else "corrected"
