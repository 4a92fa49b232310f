"""One model as a report shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from keras_mixcal.calibration import Evaluation
from keras_mixcal.robustness import Findings


@dataclass(frozen=True)
class Entry:
    """An evaluation with its name, and what is known of how it came about.

    Attributes:
        history: Each key's value in each epoch, as in `History.history`.
        commands: The command lines that repeat the evaluation.
        facts: Data, versions and the like, by heading.
        notes: Shown beside the verdict's cautions.
        findings: What `evaluate_attacks`, `evaluate_corruptions` and `sweep_lambda` returned.
        paired: On the second of two entries, that key of `metrics.json`.
        changed_rows: Some of the rows that it has `fixed` and `broken`.
    """

    name: str
    evaluation: Evaluation
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)
    commands: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    findings: Sequence[Findings] = ()
    paired: Mapping[str, Any] | None = None
    changed_rows: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        return {**self.evaluation.metrics, **{part.kind: part.metrics for part in self.findings}}

    def found(self, kind: str) -> Findings | None:
        """Return the findings of one kind."""
        return next((part for part in self.findings if part.kind == kind), None)

    @property
    def remarks(self) -> list[str]:
        """The notes, and the warnings of the findings."""
        return [*self.notes, *(warning for part in self.findings for warning in part.warnings)]
