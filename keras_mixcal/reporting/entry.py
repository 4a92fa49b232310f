"""One model as a report shows it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from keras_mixcal.calibration import Evaluation


@dataclass(frozen=True)
class Entry:
    """An evaluation with its name, and what is known of how it came about.

    Attributes:
        history: Each key's value in each epoch, as in `History.history`.
        commands: The command lines that repeat it.
        facts: Data, versions and the like, by heading.
        notes: Shown beside the verdict's cautions.
    """

    name: str
    evaluation: Evaluation
    history: Mapping[str, Sequence[float]] = field(default_factory=dict)
    commands: Sequence[str] = ()
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()

    @property
    def cautions(self) -> list[str]:
        """The verdict's cautions and the notes."""
        return [*self.evaluation.verdict.cautions, *self.notes]
