"""What `predict` is asked, and the record that it gives for each row, from any source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import HeldOutScores, Policy
from keras_mixcal.calibration.decisions.rule import Rule
from keras_mixcal.calibration.decisions.unknown import too_few_for
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.csv_table import write_csv
from keras_mixcal.errors import advice, no_calibration_warnings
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
    unknown_rate: float | None = None
    class_shares: str | Path | None = None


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


class Predictor:
    """Turns probabilities into records.

    Attributes:
        least_confidence: That below which it abstains, if it is asked to.
        reading: Sentences on how the inputs and the outputs are understood.
    """

    def __init__(self, held_out: HeldOutScores, policy: Policy, top_k: int, reading: str) -> None:
        self.class_names, self.held_out, self.known = held_out.class_names, held_out, held_out.known
        self._policy, self._top_k, self.reading = policy, top_k, reading
        self._estimates_shares = isinstance(policy.class_shares, str)
        if self._estimates_shares:  # the rule that counts is fitted once the shares are known
            with no_calibration_warnings():
                rule = Rule.fit(held_out, replace(policy, class_shares=None))
        else:
            rule = Rule.fit(held_out, policy)
        self._rule = rule.flagging(self.known)
        self.least_confidence = getattr(rule.decisions.get("abstain"), "threshold", None)
        if self._estimates_shares and policy.max_error:
            self.least_confidence = None
        if self.least_confidence and self.least_confidence <= 1:
            self.reading += f" It abstains below a confidence of {self.least_confidence:.2%}."
        if self.known and not policy.unknown_rate:
            self.reading = advice(f"{self.reading} {too_few_for(self.known, UNKNOWN_RATE)}".strip())

    def batches(self, paths: Sequence[str]) -> Iterator[Batch]:
        """Yield the rows of the files, in order."""
        raise NotImplementedError

    def predict(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield a record for each row, in order. That of an unreadable one has only an `error`."""
        batches: Iterable[Batch] = self.batches(paths)
        rule = self._rule
        if self._estimates_shares:
            batches = [replace(batch, inputs=None) for batch in batches]
            parts = [batch.scored.calibrated for batch in batches if batch.scored]
            new = np.concatenate(parts or [[]])
            rule = Rule.fit(self.held_out, self._policy, new).flagging(self.known)
        for batch in batches:
            records = self._records(rule, batch)
            for at, name in enumerate(batch.ids):
                yield {
                    "path": name,
                    **({"error": batch.errors[at]} if at in batch.errors else next(records)),
                }

    def write(self, out: Path, records: Iterable[dict[str, Any]]) -> None:
        """Write the records as a CSV file."""
        ranks = range(2, min(self._top_k, len(self.class_names)) + 1)
        header = ["path", "class", "confidence"]
        header += [f"{column}_{rank}" for rank in ranks for column in ("class", "confidence")]
        header += [*self._rule.decisions, *["familiarity"] * bool(self.known), "error"]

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

    def _records(self, rule: Rule, batch: Batch) -> Iterator[dict[str, Any]]:
        assert batch.scored is not None
        answers, predicted = rule(batch.scored), batch.predicted
        if self.known:
            answers["familiarity"] = self.known.familiarity(batch.scored.strangeness).round(6)
        for row, after in enumerate(answers.pop("probabilities")):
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
                    record[output] = names[own] if own.dtype.kind == "i" else own.item()
            yield record
