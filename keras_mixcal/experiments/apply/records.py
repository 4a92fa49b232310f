"""What `predict` is asked, the batches that it reads, and the record that it gives for a row."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mixcal.calibration.decisions.rule import DECISIONS, Decisions
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.errors import InputError
from keras_mixcal.experiments.decision_settings import DecisionSettings
from keras_mixcal.files import written_whole


@dataclass(frozen=True)
class PredictionSettings(DecisionSettings):
    """What a user asks for. Each field is a flag of `mixcal-cli predict`."""

    target: Path
    top_k: int = 1
    image_size: int | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    class_order: Sequence[str] | None = None
    bit_depth: int | None = None

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise InputError(f"`top_k` must be at least 1. Received: top_k={self.top_k}")

    def without_decisions(self) -> Self:
        """Return the settings that say how to read the inputs and the outputs."""
        order = None if self.class_order is None else tuple(self.class_order)
        return replace(self, top_k=1, class_order=order, **asdict(DecisionSettings()))


@dataclass(frozen=True)
class Batch:
    """Some rows of the input.

    Attributes:
        errors: Why a row cannot be read, by its place among the `ids`. The other fields lack it.
        predicted: The class, where `scored` has only its confidence.
        inputs: What the model was given, before any scaling.
        groups: The name of each row's group, where the file declares groups.
    """

    ids: Sequence[str]
    scored: ModelOutputs | None
    errors: Mapping[int, str] = field(default_factory=dict)
    predicted: np.ndarray | None = None
    inputs: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def readable(self) -> list[str]:
        """The ids of the rows of `scored`."""
        return [name for at, name in enumerate(self.ids) if at not in self.errors]


def records_of(
    decisions: Decisions, class_names: Sequence[str], outputs: Sequence[str], top_k: int
) -> Iterator[dict[str, Any]]:
    """Yield each row's `top_k` classes, and the answers of the decisions that `outputs` names."""
    answers = {output: getattr(decisions, DECISIONS[output].field) for output in outputs}
    if decisions.familiarity is not None:
        answers["familiarity"] = decisions.familiarity.round(6)
    for row, (path, probs) in enumerate(zip(decisions.ids, decisions.probabilities, strict=True)):
        if row in decisions.errors:
            yield {"path": path, "error": decisions.errors[row]}
            continue
        # One probability is the confidence of the predicted class, where no other is known.
        names = class_names if len(probs) > 1 else [decisions.classes[row]]
        order = np.argsort(-probs, kind="stable")
        top = [{"class": names[k], "confidence": round(float(probs[k]), 6)} for k in order[:top_k]]
        record: dict[str, Any] = {"path": path, **top[0], "top": top}
        for output, by_row in answers.items():
            answer = by_row[row]
            if answer.ndim:  # whether each class is in
                record[output] = [names[k] for k in order[answer[order]]]
            elif answer.dtype.kind == "i":
                record[output] = names[answer]
            else:
                record[output] = answer.item()
        yield record


def write_records(
    out: Path, records: Iterable[dict[str, Any]], outputs: Sequence[str], top_k: int
) -> None:
    """Write a CSV file with a column for each of the `top_k` classes and of the `outputs`."""
    header = ["path", "class", "confidence"]
    for rank in range(2, top_k + 1):
        header += [f"class_{rank}", f"confidence_{rank}"]
    header += outputs
    if "unknown" in outputs:
        header.append("familiarity")
    header.append("error")
    out.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(out) as partial:
        write_csv(partial, header, (list(map(_cells(record).get, header)) for record in records))


def _cells(record: dict[str, Any]) -> dict[str, Any]:
    cells = dict(record)
    for rank, entry in enumerate(cells.pop("top", ()), 1):
        cells |= {f"{key}_{rank}": value for key, value in entry.items()}
    return {
        key: " | ".join(cell) if isinstance(cell, list) else cell for key, cell in cells.items()
    }
