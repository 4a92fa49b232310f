"""Takes new inputs through a scorer, batch by batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_mixcal.calibration.decisions.decision import Policy
from keras_mixcal.calibration.decisions.rule import Decisions, Rule
from keras_mixcal.calibration.decisions.scorer import Scorer
from keras_mixcal.calibration.decisions.unknown import too_few_for
from keras_mixcal.calibration.shift.known_data import UNKNOWN_RATE
from keras_mixcal.calibration.shift.model_outputs import ModelOutputs
from keras_mixcal.data.kinds.base import InputKind
from keras_mixcal.data.kinds.table import NO_KIND
from keras_mixcal.errors import advice, no_calibration_warnings
from keras_mixcal.experiments.apply.records import (
    Batch,
    PredictionSettings,
    records_of,
    write_records,
)


class Predictor:
    """Reads new inputs for a scorer. Making one raises if the settings cannot be met.

    Attributes:
        kind: The kind of input that a model takes. Scores have none.
        reading: Sentences on how the inputs and the outputs are understood.
    """

    kind: InputKind = NO_KIND

    def __init__(self, scorer: Scorer, settings: PredictionSettings, reading: str) -> None:
        self.scorer = scorer
        self.settings = settings
        self.class_names = scorer.class_names
        self._policy = policy = settings.policy(self.class_names)
        scorer = self.scorer_for(policy)
        if policy.estimates_shares:  # the rule that counts is fitted once the shares are known
            with no_calibration_warnings():
                rule = Rule.fit(scorer.held_out(policy), replace(policy, class_shares=None))
        else:
            rule = scorer.rule(policy)
        self._outputs = list(rule.flagging(scorer.known).decisions)
        least = getattr(rule.decisions.get("abstain"), "least_confidence", None)
        if least and not (policy.estimates_shares and policy.max_error):
            reading += f" It abstains below a confidence of {least:.2%}."
        if scorer.known and not policy.unknown_rate:
            reading += f" {too_few_for(scorer.known, UNKNOWN_RATE)}"
        self.reading = advice(reading.strip())

    def files_in(self, places: Sequence[Path]) -> list[str]:
        """Return the files that some paths stand for, or raise if they cannot be inputs."""
        return list(map(str, places))

    def batches(self, inputs: Any) -> Iterator[Batch]:
        """Yield the scored rows of files, or of inputs in memory, in order."""
        raise NotImplementedError

    def scorer_for(self, policy: Policy) -> Scorer:
        """Return the scorer, with all that a policy needs of the held-out rows."""
        return self.scorer

    def decide(self, inputs: Any, policy: Policy) -> Decisions:
        """Return the answers for all the inputs, under any policy."""
        scorer = self.scorer_for(policy)
        if not policy.estimates_shares:
            scorer.rule(policy)  # raises before the slow work
        return _decided(scorer, self.batches(inputs), policy)

    def predict(self, paths: Any) -> Iterator[dict[str, Any]]:
        """Yield a record for each row, in order. An unreadable row's has only an `error`."""
        batches = self.batches(paths)
        # Shares are estimated from all the rows. Other policies answer each batch as it comes.
        parts = [batches] if self._policy.estimates_shares else ([batch] for batch in batches)
        for part in parts:
            decisions = _decided(self.scorer, part, self._policy)
            yield from records_of(decisions, self.class_names, self._outputs, self.settings.top_k)

    def write(self, out: Path, records: Iterable[dict[str, Any]]) -> None:
        """Write the records as a CSV file."""
        write_records(out, records, self._outputs, min(self.settings.top_k, len(self.class_names)))


def _decided(scorer: Scorer, batches: Iterable[Batch], policy: Policy) -> Decisions:
    """A row that cannot be read keeps its place, so that no answer moves to another input."""
    ids: list[str] = []
    errors: dict[int, str] = {}
    scored, predicted = [], []
    for batch in batches:
        errors |= {len(ids) + at: cause for at, cause in batch.errors.items()}
        ids += batch.ids
        if batch.scored is not None:
            scored.append(replace(batch.scored, features=None))
        if batch.predicted is not None:
            predicted.append(batch.predicted)
    if not scored:
        no_rows = np.empty((0, len(scorer.class_names)))
        scored.append(ModelOutputs(no_rows, no_rows, np.empty(0)))
    is_read = np.isin(np.arange(len(ids)), list(errors), invert=True)
    decisions = scorer.decide(ModelOutputs.joined(scored, is_read), policy)
    if predicted:
        labels = np.concatenate(predicted)
        decisions = replace(decisions, labels=labels, classes=scorer.names_of(labels))
    return replace(decisions, ids=np.array(ids, object), errors=errors)
