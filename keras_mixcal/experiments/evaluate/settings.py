"""What a user asks of `mixcal-cli evaluate`, and whether it makes sense."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from keras_mixcal.calibration.inputs import COVERAGE, NUM_BINS
from keras_mixcal.errors import InputError
from keras_mixcal.experiments import provenance, store
from keras_mixcal.experiments.decision_settings import DecisionSettings

GENERATED = "generated"
READING_OPTIONS = ("class_level", "label_column", "bit_depth", "group_by")
ATTACK_OPTIONS = ("eps", "norm", "steps", "step_size", "restarts", "queries")


@dataclass(frozen=True)
class EvaluationSettings(DecisionSettings):
    """Each field is a flag of the command; None leaves it open.

    Attributes:
        targets: Folders that `fit` or `calibrate` wrote, and `.keras` files.
        data: What to run the models on. Without it, the folders' saved predictions are scored, or
            where a model has to run, the data that it was fitted on is read again.
        value_range: The lowest and highest value that the data can have, before `input_range`.
        corruptions: `"generated"`, `"cifar10_corrupted"`, or a folder.
        inference: Each gives an entry to every model that it suits.
        limit: The test rows that attacks, corruptions and the λ sweep use.
        unknown: Inputs of other kinds than the model's, to see how many of them it flags.
    """

    targets: Sequence[Path]
    data: str | None = None
    input_range: tuple[float, float] | None = None
    from_logits: bool | None = None
    num_bins: int = NUM_BINS
    coverage: float = field(default=COVERAGE, kw_only=True)
    value_range: tuple[float, float] | None = None
    attack: str | None = None
    eps: Sequence[float] | None = None
    norm: str | None = None
    steps: int | None = None
    step_size: float | None = None
    restarts: int | None = None
    queries: int | None = None
    corruptions: str | None = None
    inference: Sequence[str] = ()
    limit: int | None = None
    seed: int | None = None
    class_order: Sequence[str] | None = None
    class_level: int | None = None
    label_column: str | None = None
    bit_depth: int | None = None
    unknown: str | None = None
    group_by: str | None = None
    by: str | None = None
    class_shares: ClassVar[None] = None  # type: ignore[misc]  # test rows have their own shares

    @property
    def tests_robustness(self) -> bool:
        """Whether anything but the plain calibration is asked for."""
        return bool(self.attack or self.corruptions or self.inference)

    @property
    def runs_models(self) -> bool:
        """Whether the models must run, since saved predictions will not do."""
        return self.data is not None or self.tests_robustness

    def decisions(self, class_names: Sequence[str]) -> dict[str, Any]:
        """Return the arguments of `mixcal.evaluate`. The rate is for the `unknown` inputs alone."""
        return super().decisions(class_names) | {"unknown_rate": None}

    def command(self) -> str:
        """Return the command line that repeats the evaluation."""
        flags = asdict(self)
        del flags["targets"]
        flags |= {name: list(flags[name] or ()) for name in ("class_order", "eps", "inference")}
        return provenance.command_line("evaluate", self.targets, flags)

    def check(self) -> None:
        """Raise on whatever can be told before a model or data is read."""
        if not self.targets:
            raise InputError("There is nothing to evaluate. Name a run's folder or a .keras file.")
        if len({target.resolve() for target in self.targets}) < len(self.targets):
            raise InputError("A run or file is named twice. Name each once.")
        for target in self.targets:
            self._check_target(target)
        self._require_use(("input_range", "from_logits", "class_order"), self.runs_models, "`data`")
        self._require_use(READING_OPTIONS, self.data is not None, "`data`")
        self._require_use(ATTACK_OPTIONS, bool(self.attack), "`attack`")
        changes_inputs = bool(self.attack or self.corruptions)
        self._require_use(("value_range", "seed"), changes_inputs, "`attack` or `corruptions`")
        anything = "`attack`, `corruptions`, `inference` or `unknown`"
        self._require_use(("limit",), self.tests_robustness or bool(self.unknown), anything)
        self._require_use(("unknown_rate",), bool(self.unknown), "`unknown`")
        replace(self, costs=None).policy(())
        low, high = self.input_range or (0, 1)
        if not -math.inf < low < high < math.inf:
            raise InputError(f"`input_range` needs a low and a higher end. Received: {low} {high}")

    def _check_target(self, target: Path) -> None:
        if not target.exists():
            raise InputError(f"There is no {target}. Name a run's folder or a .keras file.")
        if target.is_dir():
            store.evidence.read_metrics(target)
            if self.runs_models and not store.model.file_in(target).exists():
                raise InputError(
                    f"{target} holds predictions but no model, so it can only be scored as it is. "
                    "Leave out `data`, `attack`, `corruptions` and `inference`."
                )
        elif target.suffix != ".keras":
            raise InputError(
                f"{target} is neither a run's folder nor a .keras file. For a file of logits or "
                "probabilities, use `mixcal-cli calibrate`."
            )
        elif self.data is None:
            raise InputError(f"{target} holds no test rows. Pass `data`, or name a run's folder.")

    def _require_use(self, names: Sequence[str], is_used: bool, needed: str) -> None:
        given = [name for name in names if getattr(self, name) is not None]
        if given and not is_used:
            raise InputError(f"`{given[0]}` does nothing by itself. Pass {needed} too.")
