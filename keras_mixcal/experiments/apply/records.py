"""What `predict` is asked, and the record that it gives for each row, from any source."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.experiments.decision_settings import DecisionSettings
from keras_mixcal.files import written_whole


@dataclass(frozen=True)
class PredictionSettings(DecisionSettings):
    """What a user asks for. Each field is a flag of `mixcal-cli predict`."""

    target: Path
    top_k: int = 1
    coverage: float | None = None
    max_error: float | None = None
    image_size: int | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    class_order: Sequence[str] | None = None
    bit_depth: int | None = None


class Predictor:
    """Turns probabilities into records.

    Attributes:
        least_confidence: That below which it abstains, if it is asked to.
        reading: Sentences on how the inputs and the outputs are understood.
    """

    def __init__(self, class_names: Sequence[str], rule: Rule, top_k: int, reading: str) -> None:
        self.class_names, self._rule, self._top_k = class_names, rule, top_k
        self.least_confidence = getattr(rule.decisions.get("abstain"), "threshold", None)
        self.reading = reading
        if self.least_confidence and self.least_confidence <= 1:
            self.reading += f" It abstains below a confidence of {self.least_confidence:.2%}."

    def predict(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield a record for each row of the files, in order."""
        raise NotImplementedError

    def write(self, out: Path, records: Iterable[dict[str, Any]]) -> None:
        """Write the records as a CSV file."""
        ranks = range(2, min(self._top_k, len(self.class_names)) + 1)
        header = ["path", "class", "confidence"]
        header += [f"{column}_{rank}" for rank in ranks for column in ("class", "confidence")]
        header += [*self._rule.decisions, "error"]

        def cells(record: dict[str, Any]) -> list[Any]:
            flat = {
                k: " | ".join(v) if k != "top" and isinstance(v, list) else v
                for k, v in record.items()
            }
            for rank, entry in enumerate(record.get("top", ()), 1):
                flat |= {f"{key}_{rank}": value for key, value in entry.items()}
            return [flat.get(column) for column in header]

        out.parent.mkdir(parents=True, exist_ok=True)
        with written_whole(out) as partial:
            write_csv(partial, header, map(cells, records))

    def _records(
        self, raw: np.ndarray, calibrated: np.ndarray, predicted: np.ndarray | None = None
    ) -> Iterator[dict[str, Any]]:
        """With `predicted`, the one column of `calibrated` is the confidence of that class."""
        answers = self._rule(raw, calibrated)
        for row, after in enumerate(calibrated):
            names = self.class_names if predicted is None else [self.class_names[predicted[row]]]
            order = np.argsort(-after, kind="stable")
            top = [
                {"class": names[k], "confidence": round(float(after[k]), 6)}
                for k in order[: self._top_k]
            ]
            record: dict[str, Any] = {**top[0], "top": top}
            for output, by_row in answers.items():
                if (own := by_row[row]).ndim:  # whether each class is in
                    record[output] = [names[k] for k in order[own[order]]]
                else:
                    record[output] = own.item() if own.dtype == bool else names[own]
            yield record
